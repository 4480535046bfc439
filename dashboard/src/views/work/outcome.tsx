// The result of the last operation on a work item.

import { Check, TriangleAlert, X } from "lucide-preact";
import { CopyableCommand } from "../../components/buttons.tsx";
import { CodeSpans } from "../../components/text.tsx";
import type { Verification } from "../../feed/api.ts";
import { workRows } from "../../feed/store.ts";
import { buildHref } from "../../lib/routes.ts";
import { dismissOutcome, outcomes } from "./operations.ts";

export function OutcomeNotice({ workKey }: { workKey: string }) {
  const outcome = outcomes.value[workKey];
  const verification = workRows.value.get(workKey)?.verification;
  const isCurrent = ({ state, commit }: Verification) =>
    state === verification?.state && commit === verification.commit;
  if (!outcome || (outcome.verification && !isCurrent(outcome.verification))) return null;
  return (
    <div
      class={`work-outcome ${outcome.isFailure ? "bad" : "good"}`}
      role={outcome.isFailure ? "alert" : "status"}
    >
      {outcome.isFailure ? <TriangleAlert /> : <Check />}
      <div>
        {outcome.lines.map((line) => (
          <p key={line} class="prose">
            <CodeSpans text={line} />
          </p>
        ))}
        {outcome.recoveryCommand && <CopyableCommand command={outcome.recoveryCommand} />}
        {outcome.otherAttempts?.map((name) => (
          <p key={name}>
            Another attempt remains: <a href={buildHref(["work", name])}>{name}</a>
          </p>
        ))}
      </div>
      <button type="button" class="icon-button" aria-label="Dismiss" onClick={() => dismissOutcome(workKey)}>
        <X />
      </button>
    </div>
  );
}
