// Inline elements: statuses, links, times, and Oko's own messages.

import type { Agent } from "../feed/api.ts";
import { getNameById, nameAgentsInMessage } from "../feed/names.ts";
import { clock } from "../feed/store.ts";
import { revealControls } from "../lib/controls.ts";
import { formatDuration, formatTime } from "../lib/format.ts";
import { buildHref } from "../lib/routes.ts";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

const STATUSES_BY_TONE = {
  good: ["working", "submitted", "acted", "repaired", "passed"],
  warn: ["dialog", "open", "typed", "unknown", "stale"],
  bad: ["refused", "ignored", "failed"],
  info: ["queued", "pending", "drafted", "sending", "unconfirmed", "running"],
};
export const NON_AGENT_SENDERS = ["operator", "oko", "model", "program"];

const getTone = (status: string) =>
  Object.entries(STATUSES_BY_TONE).find(([, statuses]) => statuses.includes(status))?.[0] ?? "plain";

export function Pill({ status, tone }: { status: string; tone?: Tone }) {
  return <span class={`pill ${tone ?? getTone(status)}`}>{status}</span>;
}

export function StateLabel({ state }: { state: string }) {
  return <span class={`state ${getTone(state)} ${state}`}>{state}</span>;
}

/** The state of an agent whose host is not connected is unknown. */
export function AgentState({ agent }: { agent: Agent }) {
  return <StateLabel state={agent.quiet ? "quiet" : agent.state} />;
}

export function AgentLink({ id, name }: { id: string; name?: string | null }) {
  if (NON_AGENT_SENDERS.includes(id)) return <span>{id}</span>;
  return (
    <a class="agent-link" href={buildHref(["agent", id])}>
      {name ? revealControls(name) : getNameById(id)}
    </a>
  );
}

export function DefectLink({ id }: { id: string }) {
  return (
    <a class="tag" href={buildHref(["defects", id])}>
      {id}
    </a>
  );
}

export function Timestamp({ at }: { at: string | null }) {
  return at ? (
    <time dateTime={at} title={at}>
      {formatTime(at)}
    </time>
  ) : null;
}

/** The time since `since`, in milliseconds on the browser's clock. Only this element renders each second. */
export function ElapsedTime({ since }: { since: number }) {
  return <>{formatDuration((clock.value - since) / 1000)}</>;
}

/** For Oko's own messages, which quote commands in backticks. Not for an agent's text. */
export function CodeSpans({ text }: { text: string }) {
  return (
    <>
      {revealControls(nameAgentsInMessage(text))
        .split(/`([^`\n]+)`/)
        .map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </>
  );
}
