// Sent messages, their delivery states, and the actions on them.

import { ActionButton } from "../../components/buttons.tsx";
import { ClampedText } from "../../components/clamped-text.tsx";
import { MoveGuard } from "../../components/guard.tsx";
import { AgentLink, CodeSpans, DefectLink, Pill, Timestamp } from "../../components/text.tsx";
import { showToast } from "../../components/toasts.tsx";
import type { DeliveryRecord, SendReport } from "../../feed/api.ts";
import { callMethod, queryMethod } from "../../feed/connection.ts";
import { getNameById } from "../../feed/names.ts";
import { capitalizeText } from "../../lib/format.ts";
import { getTarget } from "./records.ts";

/** Returns the sender's text, without the opening that Oko prepended. */
export const stripOpening = ({ text, opening }: { text: string; opening: string }) =>
  text.startsWith(opening) ? text.slice(opening.length) : text;

/** A message is stored as `unknown` while it is typed, since that is what a crash would leave. */
export const getDeliveryLabel = (record: DeliveryRecord) =>
  record.stage === "typing" ? "sending" : record.delivery;

/** As `DeliveryStatus.is_retryable` in oko/core/delivery/state.py. */
const isRetryable = ({ delivery }: DeliveryRecord) => delivery === "refused" || delivery === "typed";

/** Takes the report of a send to one agent. Throws if it failed. */
export function confirmDelivery({ sent: [sent], failed: [failed] }: SendReport) {
  if (failed) throw new Error(`${capitalizeText(failed.delivery)}: ${failed.cause}`);
  if (!sent) return;
  const name = sent.name ?? getNameById(sent.target);
  showToast(`${capitalizeText(sent.delivery)} to ${name}${sent.note ? `: ${sent.note}` : "."}`);
}

/** The service refuses it if another retry has delivered the text meanwhile. */
async function retryDelivery(message: string) {
  const { record } = await queryMethod("sessions.delivery", { message });
  if (!isRetryable(record))
    throw new Error(`${message} is ${record.delivery} by now, so it was not sent again.`);
  const { defect, intervention } = record;
  confirmDelivery(
    await callMethod("sessions.send", {
      id: getTarget(record),
      textOf: message,
      defect,
      intervention,
      submit: true,
    }),
  );
}

/** The cause of a message's state, and what can be done about it. */
export function DeliveryDetail({ record, canRetry }: { record: DeliveryRecord; canRetry: boolean }) {
  const cancelMessage = async () => {
    await callMethod("sessions.cancel", { message: record.id });
    return "Taken back; no key was pressed.";
  };
  const isHeld = record.stage === "held" && record.delivery === "queued";
  if (!record.cause && !isHeld) return null;
  return (
    <div class="inline-row">
      <p class="note">
        <CodeSpans text={capitalizeText(record.cause ?? "")} />
      </p>
      {isHeld && (
        <ActionButton variant="small" action={cancelMessage}>
          Take back
        </ActionButton>
      )}
      {canRetry && isRetryable(record) && (
        <ActionButton variant="small" action={() => retryDelivery(record.id)}>
          Try again
        </ActionButton>
      )}
    </div>
  );
}

/** Only the latest copy of a text to one target offers a retry. */
export function DeliveryList({ records }: { records: DeliveryRecord[] }) {
  const copiesByText = Map.groupBy(records, (record) => `${getTarget(record)} ${stripOpening(record)}`);
  const getLatest = (copies: DeliveryRecord[]) =>
    copies.reduce((latest, copy) => (copy.at > latest.at ? copy : latest));
  const latestCopies = new Set(copiesByText.values().map(getLatest));
  return (
    <MoveGuard signature={records.map(({ id }) => id).join()}>
      <ul class="card records">
        {records.map((record) => (
          <li key={record.id}>
            <div class="record-head">
              <Pill status={getDeliveryLabel(record)} />
              <span>
                <AgentLink id={record.sender} /> → <AgentLink id={getTarget(record)} />
              </span>
              {record.defect && <DefectLink id={record.defect} />}
              {record.intervention !== "message" && <Pill status={record.intervention} />}
              <Timestamp at={record.at} />
            </div>
            <ClampedText text={stripOpening(record)} />
            <DeliveryDetail record={record} canRetry={latestCopies.has(record)} />
          </li>
        ))}
      </ul>
    </MoveGuard>
  );
}
