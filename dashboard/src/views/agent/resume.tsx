// The button that continues an ended agent.

import { ActionButton } from "../../components/buttons.tsx";
import type { Agent } from "../../feed/api.ts";
import { getAgentName } from "../../feed/names.ts";
import { agents, getAgentKey, isPlainProgram } from "../../feed/store.ts";
import { runCall } from "../inbox/calls.ts";

export type AgentReference = Pick<Agent, "session" | "terminal" | "name" | "title"> & {
  host?: string | null;
};

type ResumeButtonProps = { agent: AgentReference; isPrimary?: boolean; isSmall?: boolean };

/** Absent unless the agent has ended, or is too old for the feed. A plain program runs its command again. */
export function ResumeButton({ agent: reference, isPrimary, isSmall }: ResumeButtonProps) {
  const id = getAgentKey(reference);
  const agent = agents.value.get(id);
  if (agent && (agent.state !== "ended" || agent.quiet)) return null;
  if (!reference.session && !(agent && isPlainProgram(agent))) return null;
  const method = reference.session ? "sessions.resume" : "sessions.restart";
  return (
    <ActionButton
      variant={isPrimary ? "primary" : isSmall ? "small" : ""}
      action={() => runCall({ method, params: { id } }, "Resumed", getAgentName(reference))}
    >
      Resume
    </ActionButton>
  );
}
