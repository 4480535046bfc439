// What an agent is called on the page.

import { signal } from "@preact/signals";
import { replaceAgentIds } from "../lib/agent-ids.ts";
import { revealControls } from "../lib/controls.ts";
import { agents, getAgentKey } from "./store.ts";

type Named = {
  session: string | null;
  terminal?: string | null;
  name?: string | null;
  title?: string | null;
  host?: string | null;
};

/** By id: the titles of the opened sessions, which may be too old for the feed. */
export const sessionTitles = signal<ReadonlyMap<string, string>>(new Map());

export const getAgentName = (agent: Named) => revealControls(selectAgentName(agent));

/** Time-ordered ids share a prefix, so an unnamed session uses its title, or its id's suffix. */
function selectAgentName(agent: Named) {
  const key = getAgentKey(agent);
  if (agent.host) return agent.name ?? `${agent.title ?? key.slice(0, 8)}@${agent.host}`;
  return (
    agent.name ??
    agent.title ??
    sessionTitles.value.get(key) ??
    (key.length > 16 ? `…${key.slice(-12)}` : key)
  );
}

/** `id` is that of a session, a terminal, or another sender. */
export const getNameById = (id: string) => getAgentName(agents.value.get(id) ?? { session: id });

/** For Oko's messages, some of which must quote a session's id. */
export const nameAgentsInMessage = (message: string) =>
  replaceAgentIds(message, (id) => {
    const agent = agents.peek().get(id);
    if (!agent || !(agent.name ?? agent.title)) return null;
    const label = agent.name ?? `“${getAgentName(agent).replaceAll("`", "'")}”`;
    return { label, address: agent.state === "ended" ? null : agent.name };
  });
