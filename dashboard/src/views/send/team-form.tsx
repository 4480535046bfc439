// The instruction to one team, and the latest message to each of its executors.

import { Send } from "lucide-preact";
import { type Column, EmptyState, Section, Table } from "../../components/layout.tsx";
import { AgentLink, AgentState, Pill } from "../../components/text.tsx";
import { showToast } from "../../components/toasts.tsx";
import type { Agent, DeliveryRecord } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, listExecutors } from "../../feed/store.ts";
import { formatCount } from "../../lib/format.ts";
import { DeliveryDetail, getDeliveryLabel } from "./deliveries.tsx";
import { type Draft, getTimingParams } from "./draft.ts";
import { MessageForm } from "./message-form.tsx";
import { findDefaultDefect, getTarget, useDeliveries, useOpenDefects } from "./records.ts";

export const TEAM_DRAFT_KEY = "team";

type TargetRow = { agent: Agent; record: DeliveryRecord | undefined };

const COLUMNS: Column<TargetRow>[] = [
  { heading: "Executor", class: "wraps", renderCell: ({ agent }) => <AgentLink id={getAgentKey(agent)} /> },
  { heading: "State", class: "wide", renderCell: ({ agent }) => <AgentState agent={agent} /> },
  {
    heading: "Your last message",
    class: "wraps target-delivery",
    renderCell: ({ record }) =>
      record && (
        <div class="inline-row">
          <Pill status={getDeliveryLabel(record)} />
          <DeliveryDetail record={record} canRetry />
        </div>
      ),
  },
];

export function TeamForm({ supervisor, onEdit }: { supervisor: Agent | undefined; onEdit: () => void }) {
  const executors = (supervisor ? listExecutors(getAgentKey(supervisor)) : []).sort((left, right) =>
    getAgentName(left).localeCompare(getAgentName(right)),
  );
  const openDefects = useOpenDefects();
  const deliveries = useDeliveries(executors.map(getAgentKey));
  if (!openDefects || !deliveries) return <p class="loading">Loading…</p>;

  async function sendDraft({ text, defect, timing }: Draft) {
    if (!supervisor) throw new Error("Nothing was sent, since this draft has no team.");
    const executorsOf = getAgentKey(supervisor);
    const { sent, failed } = await callMethod("sessions.send", {
      executorsOf,
      text,
      defect,
      submit: true,
      ...getTimingParams(timing),
    });
    // A failure with no message, as at an unreachable host, has no record for the table to show.
    const unrecordedFailures = failed.filter(({ message }) => !message);
    const errorMessage = unrecordedFailures
      .map(({ name, target, cause }) => `Not sent to ${name ?? target}: ${cause}`)
      .join("\n");
    if (!errorMessage) return;
    if (!sent.length && unrecordedFailures.length === failed.length) throw new Error(errorMessage);
    showToast(errorMessage, "bad");
  }

  const ownDeliveries = Map.groupBy(
    deliveries.filter(({ sender }) => sender === "operator"),
    getTarget,
  );
  const rows = executors.map((agent) => ({ agent, record: ownDeliveries.get(getAgentKey(agent))?.[0] }));
  return (
    <>
      <div class="team-form">
        <MessageForm
          draftKey={TEAM_DRAFT_KEY}
          label="Instruction"
          submitLabel={`Send to ${executors.length}`}
          defects={{ open: openDefects, defaultId: findDefaultDefect(deliveries, openDefects) }}
          sendDraft={sendDraft}
          onEdit={onEdit}
        />
      </div>
      {supervisor && (
        <Section
          title="Targets"
          extras={
            <span class="muted" role="status">
              {formatSummary(rows)}
            </span>
          }
        >
          {rows.length ? (
            <Table label="Targets" columns={COLUMNS} rows={rows} getKey={({ agent }) => getAgentKey(agent)} />
          ) : (
            <div class="card">
              <EmptyState
                icon={Send}
                title={`${getAgentName(supervisor)} has no executors`}
                help="Give it some with the Role menu."
              />
            </div>
          )}
        </Section>
      )}
    </>
  );
}

function formatSummary(rows: TargetRow[]) {
  const labels = rows.flatMap(({ record }) => (record ? getDeliveryLabel(record) : []));
  const counts = [...Map.groupBy(labels, (label) => label)].map(
    ([label, group]) => `${group.length} ${label}`,
  );
  return counts.join(", ") || formatCount(rows.length, "executor");
}
