// Resolves the id in a route to an agent, and follows that agent to its next session or process.

import { useComputed } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { agents, findAgent, getAgentKey, type LiveAgent } from "../../feed/store.ts";
import { buildHref } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";

/** Its terminal is kept, since the frame that unbinds a session may precede the one that binds the next. */
type Identity = { key: string; terminal: string | null; name: string | null; hasSession: boolean };

function findSuccessor({ key, terminal, name, hasSession }: Identity) {
  const agent = agents.value.get(key);
  if (agent?.terminal && agent.state !== "ended") return undefined;
  // A restarted plain program has another terminal, and the same name.
  const isSuccessor = (other: LiveAgent) =>
    (terminal !== null && other.terminal === terminal) ||
    (!hasSession && other.name === name && other.state !== "ended");
  return agents.value.values().find((other) => other !== agent && isSuccessor(other));
}

const findEndedAgent = (id: string) =>
  [...agents.value.values()]
    .filter((agent) => agent.name === id || agent.terminal === id)
    .sort((left, right) => right.lastActiveAt - left.lastActiveAt)[0];

/** Undefined for a session that is too old for the feed. A later name leads to the same agent. */
export function useFollowedAgent(id: string, tab: string | undefined) {
  const identity = useRef<Identity | null>(null);
  const agent = useComputed(() => {
    const previous = identity.current;
    const agent = previous
      ? (findSuccessor(previous) ?? agents.value.get(previous.key))
      : (findAgent(id) ?? findEndedAgent(id));
    if (!agent) return undefined;
    const terminal = agent.terminal ?? previous?.terminal ?? null;
    identity.current = {
      key: getAgentKey(agent),
      terminal,
      name: agent.name,
      hasSession: agent.session !== null,
    };
    return agent;
  }).value;
  const currentId =
    agent && ![agent.session, agent.terminal, agent.name].includes(id) ? getAgentKey(agent) : id;
  useLayoutEffect(() => {
    if (currentId !== id) replaceRoute(buildHref(["agent", currentId], { tab }));
  }, [currentId, id, tab]);
  return agent;
}
