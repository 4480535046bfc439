// An agent's instructions with their outcomes, and its messages that were not submitted.

import { ActionButton } from "../../components/buttons.tsx";
import { ClampedText } from "../../components/clamped-text.tsx";
import { MoveGuard } from "../../components/guard.tsx";
import { QueryResult, Section } from "../../components/layout.tsx";
import { CodeSpans, DefectLink, Pill, Timestamp } from "../../components/text.tsx";
import type { Instruction } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { capitalizeText, sortNewestFirst } from "../../lib/format.ts";
import { DeliveryList, stripOpening } from "./deliveries.tsx";

const MESSAGE_COUNT = 20;

export function InstructionsPane({ id }: { id: string }) {
  const instructions = useQuery("instructions.list", { session: id }, { after: ["instruction"] });
  const deliveries = useQuery("sessions.deliveries", { id, limit: MESSAGE_COUNT }, { after: ["delivery"] });
  const records = sortNewestFirst(deliveries.value?.deliveries ?? []);
  return (
    <div class="stack">
      <Section title="Instructions">
        <QueryResult query={instructions}>
          {({ instructions }) =>
            instructions.length ? (
              <MoveGuard signature={instructions.map(({ id, state }) => `${id} ${state}`).join()}>
                <ul class="card records">
                  {sortNewestFirst(instructions).map((instruction) => (
                    <InstructionItem key={instruction.id} {...instruction} />
                  ))}
                </ul>
              </MoveGuard>
            ) : (
              <p class="muted">
                None yet. Each text that is submitted to an executor is kept here, with its outcome.
              </p>
            )
          }
        </QueryResult>
      </Section>
      {records.length > 0 && (
        <Section title="Deliveries">
          <DeliveryList records={records} />
        </Section>
      )}
    </div>
  );
}

function InstructionItem({ id, state, reason, defect, at, ...message }: Instruction) {
  return (
    <li>
      <div class="record-head">
        <Pill status={state} />
        <span class="muted">{id}</span>
        <DefectLink id={defect} />
        <Timestamp at={at} />
      </div>
      <ClampedText text={stripOpening(message)} />
      {reason && (
        <p class="note">
          <CodeSpans text={capitalizeText(reason)} />
        </p>
      )}
      <div class="actions">
        {state === "pending" &&
          (["acted", "ignored"] as const).map((as) => (
            <ActionButton
              key={as}
              variant="small"
              action={() => callMethod("instructions.settle", { id, as })}
            >
              {capitalizeText(as)}
            </ActionButton>
          ))}
        {state !== "retracted" && (
          <ActionButton variant="small" action={() => callMethod("instructions.retract", { id })}>
            Retract
          </ActionButton>
        )}
      </div>
    </li>
  );
}
