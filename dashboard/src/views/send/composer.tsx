// The message box for one agent.

import { useLayoutEffect } from "preact/hooks";
import type { Agent } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { getAgentName } from "../../feed/names.ts";
import { findAgent, getAgentKey, runsInTerminal } from "../../feed/store.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { confirmDelivery } from "./deliveries.tsx";
import { type Draft, getDraftState, getTimingParams, moveDraft, NEW_DEFECT } from "./draft.ts";
import { MessageForm } from "./message-form.tsx";
import { findDefaultDefect, useDeliveries, useOpenDefects } from "./records.ts";

type AgentComposerProps = { agent: Agent; onSent?: () => void };

export function AgentComposer({ agent, onSent }: AgentComposerProps) {
  const draftKey = useDraftKey(agent);

  async function sendDraft({ text, timing, defect }: Draft) {
    const id = getAgentKey(agent);
    const { now, intervention } = getTimingParams(timing);
    // As `oko send` does, `send_each` reopens the agent's work item. It takes no redirect.
    const report = await (intervention === "redirect"
      ? callMethod("sessions.send", { id, text, defect, intervention, submit: true })
      : callMethod("sessions.send_each", { ids: [id], text, defect, now }));
    const { draft } = getDraftState(draftKey);
    // A failed message has recorded its defect too, and the next attempt must not record another.
    if (defect === NEW_DEFECT && report.defect) draft.value = { ...draft.value, defect: report.defect };
    confirmDelivery(report);
    onSent?.();
  }

  const formProps = { draftKey, label: `Message to ${getAgentName(agent)}`, submitLabel: "Send", sendDraft };
  return agent.supervisor ? (
    <ExecutorForm key={draftKey} agent={agent} {...formProps} />
  ) : (
    <MessageForm {...formProps} />
  );
}

/** A terminal outlives a `/clear`. A resumed or restarted agent has another, which takes over the draft. */
function useDraftKey(agent: Agent) {
  const draftKey = agent.terminal ?? getAgentKey(agent);
  const lastKey = getStoredSignal(`draft key ${agent.session ?? agent.name}`, "");
  useLayoutEffect(() => {
    const lastOwner = findAgent(lastKey.value);
    if (lastKey.value && !(lastOwner && runsInTerminal(lastOwner))) moveDraft(lastKey.value, draftKey);
    lastKey.value = draftKey;
  }, [lastKey, draftKey]);
  return draftKey;
}

function ExecutorForm({ agent, ...formProps }: { agent: Agent } & Parameters<typeof MessageForm>[0]) {
  const openDefects = useOpenDefects();
  const deliveries = useDeliveries([getAgentKey(agent)]);
  if (!openDefects || !deliveries) return null;
  const latestDefect = findDefaultDefect(deliveries, openDefects);
  const defaultId = latestDefect === NEW_DEFECT ? (agent.work ?? NEW_DEFECT) : latestDefect;
  return <MessageForm {...formProps} defects={{ open: openDefects, defaultId }} />;
}
