// A session's messages: the main thread, or a sub-agent's.

import { MessagesSquare } from "lucide-preact";
import { useContext, useEffect, useLayoutEffect, useMemo } from "preact/hooks";
import { EmptyState, ErrorMessage, ReadErrors } from "../../components/layout.tsx";
import { useFrames, useQuery, useSubscription } from "../../feed/hooks.ts";
import { sessionTitles } from "../../feed/names.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { createThread, type Thread, ThreadContext } from "./context.ts";
import { EntryRow, getSubAgentLabel } from "./entry.tsx";
import { EntryList } from "./list.tsx";
import { Timeline } from "./timeline.tsx";
import "./session.css";

/** In `query`: `agent` selects a sub-agent, `at` and `entry` an entry, and `terms` has a search term on each line. */
export function SessionPane({ id, query }: Pick<Route, "id" | "query">) {
  const { agent = null, at, entry, terms } = query;
  const thread = useMemo(() => {
    const around = at && !Number.isNaN(Date.parse(at)) ? at : null;
    const checksum = entry && /^\d{1,10}$/.test(entry) ? Number(entry) : null;
    const isLookup = around !== null || checksum !== null;
    return createThread(id, agent, isLookup ? { around, checksum, terms: terms?.split("\n") ?? [] } : null);
  }, [id, agent, at, entry, terms]);
  useLiveUpdates(thread);
  const { store } = thread;
  const total = store.total.value;
  return (
    <ThreadContext value={thread}>
      <div class="session">
        <div class="session-head" hidden={!agent && (total === 0 || (!total && !!store.error.value))}>
          <ThreadSelect />
          {total ? <Timeline total={total} /> : <div class="timeline" />}
        </div>
        <ErrorMessage text={store.error.value} />
        <ReadErrors errors={store.readErrors.value} />
        {total === 0 && (
          <EmptyState
            icon={MessagesSquare}
            title="No messages yet"
            help="They appear here as they are written."
          />
        )}
        {total === null ? (
          <Preview />
        ) : (
          total > 0 && <EntryList key={[id, agent, at, entry, terms].join()} total={total} />
        )}
      </div>
    </ThreadContext>
  );
}

function useLiveUpdates(thread: Thread) {
  const { id, host, store } = thread;
  const refresh = () => refreshThread(thread);
  useLayoutEffect(() => void store.refresh(), [store]);
  // A host streams no messages, and a rewrite may append none, so an `agent` frame counts too.
  useSubscription(host ? null : id, "messages", refresh);
  useFrames("messages", refresh);
  useFrames("agent", (frame) => [frame.key, "name" in frame && frame.name].includes(id) && refresh());
  useFrames("host", (frame) => frame.name === host && refresh());
  useFrames("snapshot", () => store.reload());
  useEffect(
    () =>
      store.title.subscribe((title) => {
        if (title)
          sessionTitles.value = new Map(sessionTitles.peek()).set(id, host ? `${title}@${host}` : title);
      }),
    [id, host, store],
  );
}

function refreshThread({ store, children }: Thread) {
  store.refresh();
  for (const [agent, child] of children) if (store.toggles.get(`sub-agent ${agent}`)) refreshThread(child);
}

/** The end of a long session, while the service counts its entries. */
function Preview() {
  const { previewRows, error } = useContext(ThreadContext).store;
  if (!previewRows.value.length) return error.value ? null : <p class="loading">Loading…</p>;
  return (
    <div class="thread preview" inert>
      <div>
        {previewRows.value.map((row) => (
          <EntryRow key={row.index} row={row} />
        ))}
      </div>
    </div>
  );
}

function ThreadSelect() {
  const { id, agent, store } = useContext(ThreadContext);
  // The calls that label the sub-agents are in the main thread.
  const mainOutline = useQuery("sessions.page", agent ? { id, count: 2, outline: true } : null);
  const subAgents = mainOutline.value?.subAgents ?? store.subAgents.value;
  if (!agent && !subAgents.length) return null;
  const isListed = subAgents.some((subAgent) => subAgent.id === agent);
  return (
    <select
      aria-label="Thread"
      value={agent ?? ""}
      onChange={({ currentTarget }) => replaceRoute(buildHref(["agent", id], { agent: currentTarget.value }))}
    >
      <option value="">Main thread</option>
      {subAgents.map((subAgent) => (
        <option key={subAgent.id} value={subAgent.id}>
          Sub-agent: {getSubAgentLabel(subAgent)}
        </option>
      ))}
      {agent && !isListed && <option value={agent}>Sub-agent</option>}
    </select>
  );
}
