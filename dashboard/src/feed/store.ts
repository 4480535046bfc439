// The feed's state, as signals. A component that reads one renders again when it changes.

import { batch, computed, type Signal, signal } from "@preact/signals";
import type { Agent, HostLink, InboxItem, Ranking, WorkRow } from "./api.ts";
import { addFrameListener, connectionStatus } from "./connection.ts";

/** `lastActiveAt` is in milliseconds, on the browser's clock. */
export type LiveAgent = Agent & { lastActiveAt: number };

type Table<Row> = Signal<ReadonlyMap<string, Row>>;
type AgentIdentity = { session: string | null; terminal?: string | null };

export const agents: Table<LiveAgent> = signal(new Map());
export const inboxItems: Table<InboxItem> = signal(new Map()); // also the read ones
export const workRows: Table<WorkRow> = signal(new Map());
export const hosts: Table<HostLink> = signal(new Map());
export const ranking = signal<Ranking | null>(null);

/** The time in milliseconds, once a second. It stops while the page is stale, since activity is then unknown. */
export const clock = signal(Date.now());

export const pendingItemCount = computed(
  () => inboxItems.value.values().filter(isPendingItem).toArray().length,
);

/** As `InboxItem.is_pending` in oko/core/inbox/items.py. */
export const isPendingItem = (item: InboxItem) =>
  !(item.read && ["died", "undelivered", "finished"].includes(item.kind));

export const getAgentKey = (agent: AgentIdentity) => agent.session ?? agent.terminal ?? "";

/** `id` is a session's, or a live agent's terminal or name. */
export function findAgent(id: string) {
  const isMatch = (agent: Agent) => (agent.terminal === id || agent.name === id) && agent.state !== "ended";
  return agents.value.get(id) ?? agents.value.values().find(isMatch);
}

export const listExecutors = (supervisor: string) =>
  [...agents.value.values()].filter((agent) => agent.supervisor === supervisor);

export const listSupervisors = () =>
  [...agents.value.values()].filter((agent) => agent.role === "supervisor");

export const runsInTerminal = (agent: Agent) => agent.terminal !== null && agent.state !== "ended";

/** A plain program has no transcript, so its token counts are unknown. */
export const isPlainProgram = (agent: Agent) => agent.tokens === null;

/** Keeps the later of the feed's ranking and a reply's. */
export function updateRanking(newRanking: Ranking) {
  if (!ranking.value || newRanking.at >= ranking.value.at) ranking.value = newRanking;
}

const addActivityTime = (agent: Agent) => ({
  ...agent,
  lastActiveAt: Date.now() - agent.silentSeconds * 1000,
});

function updateRow<Row>(table: Table<Row>, key: string, row: Row | null) {
  const rows = new Map(table.value);
  if (row) rows.set(key, row);
  else rows.delete(key);
  table.value = rows;
}

addFrameListener("snapshot", (snapshot) =>
  batch(() => {
    agents.value = new Map(snapshot.agents.map((agent) => [getAgentKey(agent), addActivityTime(agent)]));
    inboxItems.value = new Map(snapshot.inbox.map((item) => [item.id, item]));
    workRows.value = new Map(snapshot.work.map((row) => [row.key, row]));
    hosts.value = new Map(snapshot.hosts.map((host) => [host.name, host]));
    ranking.value = snapshot.attention;
    clock.value = Date.now();
  }),
);
addFrameListener("agent", (frame) =>
  updateRow(agents, frame.key, "gone" in frame ? null : addActivityTime(frame)),
);
addFrameListener("inbox", (frame) => updateRow(inboxItems, frame.id, "gone" in frame ? null : frame));
addFrameListener("work", (frame) => updateRow(workRows, frame.key, "gone" in frame ? null : frame));
addFrameListener("host", (frame) => updateRow(hosts, frame.name, "gone" in frame ? null : frame));
addFrameListener("attention", (frame) => {
  ranking.value = frame;
});

setInterval(() => {
  if (connectionStatus.value === "live" && !document.hidden) clock.value = Date.now();
}, 1000);
