// One inbox item.

import "./inbox.css";
import { Maximize2, SquareTerminal } from "lucide-preact";
import { GuardedCard } from "../../components/guard.tsx";
import { AgentLink, ElapsedTime } from "../../components/text.tsx";
import type { InboxItem } from "../../feed/api.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, isPendingItem } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { getBasename } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { DialogRequest } from "./dialog.tsx";
import { KINDS } from "./kinds.ts";
import { type ItemPlacement, Report } from "./report.tsx";

export const getHeadline = (item: InboxItem) => `${getAgentName(item)} ${KINDS[item.kind].phrase}`;

export function ItemCard({ item, placement }: { item: InboxItem; placement: ItemPlacement }) {
  const key = getAgentKey(item);
  const tone = isPendingItem(item) && !item.quiet ? KINDS[item.kind].tone : "plain";
  return (
    <GuardedCard class={`inbox-item ${item.kind}-item`} label={getHeadline(item)} signature={item.command}>
      <div class="item-head">
        <p class="item-title">
          {placement !== "agent" && <AgentLink id={key} name={getAgentName(item)} />}
          <span class={`pill ${tone}`}>{item.sign ?? item.kind}</span>
          <span class="note">
            {placement !== "agent" && item.cwd && (
              <span title={item.cwd}>{revealControls(getBasename(item.cwd))} · </span>
            )}
            <time dateTime={item.at} title={item.at}>
              <ElapsedTime since={Date.parse(item.at)} /> ago
            </time>
            {!isPendingItem(item) && " · read"}
          </span>
        </p>
        {item.dialog?.answerable && item.terminal && placement !== "agent" && (
          <a
            class="icon-button"
            href={buildHref(["agent", key], { tab: "terminal" })}
            aria-label="Show its terminal"
            title="Show its terminal"
          >
            <SquareTerminal />
          </a>
        )}
        {placement !== "page" && (
          <a
            class="icon-button"
            href={buildHref(["inbox", item.id])}
            aria-label="Open the item"
            aria-keyshortcuts="O"
            title="Open"
          >
            <Maximize2 />
          </a>
        )}
      </div>
      {item.dialog ? (
        <DialogRequest item={item} dialog={item.dialog} />
      ) : (
        <Report item={item} placement={placement} />
      )}
      {item.quiet && <p class="note">{item.host} is not connected, so this item may be out of date.</p>}
    </GuardedCard>
  );
}
