// What can be done about a sign: its call, its command, and a snooze.

import { Moon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { ActionButton, Button, CopyableCommand, runAction, WritableOnly } from "../../components/buttons.tsx";
import { openFormDialog } from "../../components/dialogs.tsx";
import { MenuButton } from "../../components/menu.tsx";
import { CodeSpans } from "../../components/text.tsx";
import type { MethodCall, Sign } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, ranking, updateRanking } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { capitalizeText } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { type AgentReference, ResumeButton } from "../agent/resume.tsx";
import { runCall } from "./calls.ts";
import { TerminalLink } from "./dialog.tsx";

export const DIALOG_SIGN = "waiting on a dialog";

const EVIDENCE_REFRESH_MS = 10_000;
const IRREVERSIBLE_METHODS = ["work.merge", "work.remove"];
const SNOOZE_SECONDS = { "15 minutes": 900, "an hour": 3600, "a day": 86400 };

const CALL_LABELS: Record<string, [label: string, pastTenseVerb: string]> = {
  "sessions.interrupt": ["Interrupt", "Interrupted"],
  "waits.interrupt": ["Interrupt the wait", "Interrupted the wait"],
  "sessions.send": ["Send this", "Sent"],
  "sessions.resume": ["Resume", "Resumed"],
  "sessions.restart": ["Restart", "Restarted"],
  "sessions.discard": ["Discard the draft", "Discarded the draft"],
  "work.done": ["Verify it", "Checked"],
  "work.merge": ["Merge", "Merged"],
  "work.remove": ["Remove the worktree", "Removed"],
  "work.budget": ["Raise the budget", "Raised the budget"],
};

export type SignRemedy = Pick<Sign, "sign" | "action" | "command" | "call" | "snoozedUntil">;

type SignProps = { agent: AgentReference; sign: SignRemedy };

/** The feed reports a change in the signs, but not in the durations that their evidence quotes. */
export function useEvidenceRefresh() {
  const hasSigns = Boolean(ranking.value?.agents.length);
  const latestRanking = useQuery("sessions.attention", hasSigns ? {} : null, {
    intervalMs: EVIDENCE_REFRESH_MS,
  }).value;
  useEffect(() => {
    if (latestRanking) updateRanking(latestRanking);
  }, [latestRanking]);
}

/** In a dialog's evidence a backtick is the shell's, and stays visible. */
export function SignEvidence({ sign, text }: { sign: string | null; text: string }) {
  const visibleText = revealControls(capitalizeText(text));
  return (
    <p class="prose evidence">{sign === DIALOG_SIGN ? visibleText : <CodeSpans text={visibleText} />}</p>
  );
}

export function SignActions({ agent, sign, children }: SignProps & { children?: ComponentChildren }) {
  const resumesAgent = ["sessions.resume", "sessions.restart"].includes(sign.call?.method ?? "");
  return (
    <>
      <div class="advice">
        <p>
          <CodeSpans text={sign.action.replace(`: ${sign.command}`, "")} />:
        </p>
        <CopyableCommand command={revealControls(sign.command)} />
      </div>
      <div class="actions">
        <CallButton key={sign.command} agent={agent} sign={sign} />
        {!resumesAgent && <ResumeButton agent={agent} />}
        {children}
        <SnoozeMenu agent={agent} sign={sign} />
      </div>
    </>
  );
}

/** A call that only reads is a link. An answer is never offered here, where the request may be incomplete. */
function CallButton({ agent, sign: { call, command } }: SignProps) {
  const key = getAgentKey(agent);
  if (!call || ["sessions.screen", "sessions.answer"].includes(call.method))
    return agent.terminal ? <TerminalLink agentKey={key} /> : null;
  const link = findLink(call, key);
  if (link)
    return (
      <a class="button" href={buildHref(link.path)}>
        {link.label}
      </a>
    );
  const [label, pastTenseVerb] = CALL_LABELS[call.method] ?? ["Run this", "Done"];
  const action = () => runCall(call, pastTenseVerb, getAgentName(agent));
  if (!IRREVERSIBLE_METHODS.includes(call.method))
    return (
      <ActionButton variant="primary" action={action}>
        {label}
      </ActionButton>
    );
  const [worktreeName = ""] = call.params.ids as string[];
  const confirmCall = () =>
    openFormDialog({
      title: `${label}: ${worktreeName}?`,
      help: `This runs \`${command}\`, and does not show its diff first.`,
      confirmLabel: label,
      isDestructive: true,
      onSubmit: async () => void runAction(action),
    });
  return (
    <>
      <a class="button primary" href={buildHref(["work", worktreeName])}>
        Review the work
      </a>
      <WritableOnly>
        <Button onClick={confirmCall}>{label}…</Button>
      </WritableOnly>
    </>
  );
}

function findLink({ method, params }: MethodCall, agentKey: string) {
  if (method === "sessions.messages") return { label: "Read it", path: ["agent", agentKey] };
  if (method === "defects.show") return { label: `Show ${params.id}`, path: ["defects", String(params.id)] };
  if (method !== "work.diff" && method !== "work.list") return null;
  return { label: "Review the work", path: params.id ? ["work", String(params.id)] : ["work"] };
}

export function SnoozeMenu({ agent, sign: { sign, snoozedUntil } }: SignProps) {
  const buildItem = (label: string, seconds: number) => ({
    label,
    onSelect: () => runAction(() => callMethod("sessions.snooze", { id: getAgentKey(agent), sign, seconds })),
  });
  const listItems = () => [
    ...Object.entries(SNOOZE_SECONDS).map(([duration, seconds]) =>
      buildItem(`Snooze for ${duration}`, seconds),
    ),
    ...(snoozedUntil ? [buildItem("End the snooze", 0)] : []),
  ];
  return (
    <WritableOnly>
      <MenuButton label={`Snooze: ${sign}`} class="button" shortcut="Z" listItems={listItems}>
        <Moon />
        Snooze
      </MenuButton>
    </WritableOnly>
  );
}
