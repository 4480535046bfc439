// Small components that the views and dialogs of work share.

import type { ComponentChildren } from "preact";
import { Pill } from "../../components/text.tsx";
import type { WorkRow } from "../../feed/api.ts";
import { formatNumber } from "../../lib/format.ts";
import { handleSubmitKey } from "../../lib/keys.ts";
import "./work.css";

/** A dialog's form, which Ctrl+Enter also submits. */
export function SubmitForm({ onSubmit, children }: { onSubmit: () => void; children: ComponentChildren }) {
  return (
    <form
      class="stack work-form"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit();
      }}
      onKeyDown={handleSubmitKey}
    >
      {children}
    </form>
  );
}

type CheckboxProps = {
  label: string;
  help?: string;
  isChecked: boolean;
  onToggle: (isChecked: boolean) => void;
};

export function Checkbox({ label, help, isChecked, onToggle }: CheckboxProps) {
  return (
    <label class="work-checkbox">
      <input
        type="checkbox"
        checked={isChecked}
        onChange={(event) => onToggle(event.currentTarget.checked)}
      />
      <span>
        {label} {help && <span class="note">{help}</span>}
      </span>
    </label>
  );
}

export function LineCounts({ added, removed }: { added: number; removed: number }) {
  return (
    <span class="line-counts">
      {added > 0 && <ins>+{formatNumber(added)}</ins>} {removed > 0 && <del>−{formatNumber(removed)}</del>}
    </span>
  );
}

const CHECK_TONES = { none: "plain", running: "info", passed: "good", failed: "bad", stale: "warn" } as const;
const MERGE_LABELS = {
  queued: "merge queued",
  rebasing: "merging",
  landed: "merged",
  resolving: "resolving",
};

export function StatusPills({ row }: { row: WorkRow }) {
  const { state } = row.verification;
  return (
    <>
      {row.state && <Pill status={row.state} tone={row.state === "repaired" ? "good" : "plain"} />}
      {state !== "none" && <Pill status={`check ${state}`} tone={CHECK_TONES[state]} />}
      {(row.running === "setup" || row.running === "teardown") && (
        <Pill status={`${row.running} running`} tone="info" />
      )}
      {row.merge && <Pill status={MERGE_LABELS[row.merge]} tone="info" />}
      {row.dirty && <Pill status="uncommitted" tone="warn" />}
      {row.quiet && <Pill status="host unreachable" tone="warn" />}
    </>
  );
}
