// The home page: everything that needs a person, or one opened item.

import { ChevronLeft, Inbox } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { runAction, ToggleGroup } from "../../components/buttons.tsx";
import { EmptyState, Page } from "../../components/layout.tsx";
import { usePagination } from "../../components/pagination.tsx";
import { AgentLink } from "../../components/text.tsx";
import type { InboxItem } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { agents, getAgentKey, inboxItems, isPendingItem, ranking } from "../../feed/store.ts";
import { formatCount } from "../../lib/format.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { NewTaskButton } from "../work/new-task.tsx";
import { ItemCard } from "./item-card.tsx";
import { sortItems } from "./kinds.ts";
import { useEvidenceRefresh } from "./sign.tsx";
import { hasUnreadSources, SourceErrors } from "./source-errors.tsx";

const INITIAL_ITEM_COUNT = 10;
const COUNTABLE_KINDS = ["permission", "question", "plan", "sign"];

export function InboxView({ page, id, query }: Route) {
  useEvidenceRefresh();
  return page === "inbox" && id ? <OpenedItem id={id} /> : <ItemList showsRead={query.show === "all"} />;
}

function ItemList({ showsRead }: { showsRead: boolean }) {
  const allItems = sortItems(inboxItems.value.values());
  const pendingItems = allItems.filter(isPendingItem);
  const readItems = showsRead ? allItems.filter((item) => !isPendingItem(item)) : [];
  const [items, moreButton] = usePagination([...pendingItems, ...readItems], INITIAL_ITEM_COUNT);
  const counts = Map.groupBy(pendingItems, (item) => item.kind)
    .entries()
    .map(([kind, items]) =>
      formatCount(items.length, kind, COUNTABLE_KINDS.includes(kind) ? `${kind}s` : kind),
    );
  const actions = (
    <>
      <ToggleGroup
        label="Items"
        options={{ pending: "Pending", all: "All" }}
        selected={showsRead ? "all" : "pending"}
        onSelect={(show) => replaceRoute(buildHref(["inbox"], { show: show === "all" ? show : null }))}
      />
      <NewTaskButton />
    </>
  );
  return (
    <Page title="Inbox" subtitle={[...counts].join(" · ") || "0 pending"} actions={actions}>
      <SourceErrors />
      {items.length ? (
        <ol class="stack" aria-label="Inbox">
          {items.map((item) => (
            <ItemCard key={item.id} item={item} placement="list" />
          ))}
        </ol>
      ) : (
        <EmptyInbox />
      )}
      {moreButton}
    </Page>
  );
}

function EmptyInbox() {
  if (!ranking.value) return <p class="loading">Reading the transcripts…</p>;
  const workingCount = [...agents.value.values()].filter((agent) => agent.state === "working").length;
  const activity = workingCount ? `${formatCount(workingCount, "agent is", "agents are")} working. ` : "";
  return (
    <div class="card">
      <EmptyState
        icon={Inbox}
        title={hasUnreadSources.value ? "Nothing in what could be read" : "Nothing needs you"}
        help={`${activity}Requests, finished turns and failures appear here.`}
      />
    </div>
  );
}

function OpenedItem({ id }: { id: string }) {
  const item = inboxItems.value.get(id);
  const lastItem = useRef<InboxItem | undefined>(item);
  lastItem.current = item ?? lastItem.current;
  const hasArrived = lastItem.current !== undefined;
  // Only once, so that it can be marked as unread again.
  useEffect(() => {
    if (!lastItem.current) return;
    if (document.activeElement?.matches("main, body"))
      document.querySelector<HTMLElement>(".inbox-item")?.focus();
    const { read, quiet } = lastItem.current;
    if (!read && !quiet && !isReadOnly.peek()) runAction(() => callMethod("inbox.read", { ids: [id] }));
  }, [id, hasArrived]);
  const backLink = (
    <a class="button" href={buildHref(["inbox"])}>
      <ChevronLeft />
      All items
    </a>
  );
  return (
    <Page title="Inbox" actions={backLink}>
      {item ? (
        <ol>
          <ItemCard item={item} placement="page" />
        </ol>
      ) : ranking.value ? (
        <div class="card">
          <EmptyState
            icon={Inbox}
            title="This item is gone"
            help="It was answered, or its cause has cleared."
          >
            {lastItem.current && (
              <p>
                Go to <AgentLink id={getAgentKey(lastItem.current)} />
              </p>
            )}
          </EmptyState>
        </div>
      ) : (
        <p class="loading">Reading the transcripts…</p>
      )}
      {!item && <SourceErrors />}
    </Page>
  );
}
