// One work item: its state, its last command's output, and its diff.

import { useEffect, useState } from "preact/hooks";
import { ErrorMessage, Page } from "../../components/layout.tsx";
import type { GetDiffResponse, WorkRow } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { formatDuration } from "../../lib/format.ts";
import { WorkActions } from "./actions.tsx";
import { CommandLog, useCommandLog } from "./command-log.tsx";
import { DiffView } from "./diff-view.tsx";
import { findWorkAgent, getWorkTitle, WorkFacts } from "./facts.tsx";
import { pendingOperations } from "./operations.ts";
import { OutcomeNotice } from "./outcome.tsx";
import { StatusPills } from "./parts.tsx";

const MAX_PATCH_LENGTH = 4_000_000;
const MIN_DIFF_INTERVAL_MS = 1000;
const RUN_LABELS = {
  setup: "Set-up",
  verify: "Check",
  merge: "Check after the rebase",
  teardown: "Teardown",
};

export function WorkDetail({ row }: { row: WorkRow }) {
  if (row.owner || row.worktree) return <WorkWithCheckout row={row} />;
  return (
    <Page title={getWorkTitle(row)}>
      <WorkSummary row={row} />
      <p class="muted">No single agent owns this item, so it has no diff and no check.</p>
    </Page>
  );
}

function WorkSummary({ row }: { row: WorkRow }) {
  return (
    <div class="work-summary">
      <div class="record-head">
        <StatusPills row={row} />
      </div>
      <WorkFacts row={row} />
    </div>
  );
}

function WorkWithCheckout({ row }: { row: WorkRow }) {
  const { diff, error, onUpdate } = useShownDiff(row);
  return (
    <Page title={getWorkTitle(row)} actions={<WorkActions row={row} diff={diff} />}>
      <WorkSummary row={row} />
      <OutcomeNotice workKey={row.key} />
      <ErrorMessage text={row.failure} />
      <LastRun row={row} />
      <ErrorMessage text={error} />
      {diff ? (
        <DiffView row={row} diff={diff} onUpdate={onUpdate} />
      ) : (
        !error && <p class="loading">Loading…</p>
      )}
    </Page>
  );
}

/** Calls `refresh` when `state` changes, but not at the first render. */
function useRefreshOnChange(refresh: () => void, state: unknown[]) {
  const serializedState = JSON.stringify(state);
  const [lastState, setLastState] = useState(serializedState);
  useEffect(() => {
    if (serializedState !== lastState) refresh();
    setLastState(serializedState);
  }, [refresh, serializedState, lastState]);
}

/** A newer diff replaces the one on the screen only at `onUpdate`, so that no unread change passes for read. */
function useShownDiff(row: WorkRow) {
  const query = useQuery(
    "work.diff",
    { id: row.key, limit: MAX_PATCH_LENGTH },
    { delayMs: MIN_DIFF_INTERVAL_MS },
  );
  const [pinnedDiff, setPinnedDiff] = useState<GetDiffResponse | null>(null);
  const pendingOperation = pendingOperations.value[row.key];
  // During a merge or a removal the worktree is in an intermediate state.
  const isSettled = pendingOperation !== "merge" && pendingOperation !== "remove" && row.merge !== "rebasing";
  useRefreshOnChange(
    () => isSettled && query.refresh(),
    [isSettled, row.diff, row.ahead, row.dirty, row.verification, row.quiet, findWorkAgent(row)?.state],
  );
  const latestDiff = query.value;
  if (!pinnedDiff && latestDiff?.files.length) setPinnedDiff(latestDiff);
  const isOutdated = pinnedDiff && latestDiff && pinnedDiff.digest !== latestDiff.digest;
  return {
    diff: pinnedDiff ?? latestDiff,
    error: isSettled ? query.error : null,
    onUpdate: isOutdated ? () => setPinnedDiff(latestDiff) : null,
  };
}

/** It opens by itself only for the reader's own operation, so that an agent's check does not move the diff. */
function LastRun({ row }: { row: WorkRow }) {
  const pendingOperation = pendingOperations.value[row.key];
  const query = useCommandLog(row.key, row.host, row.running !== null);
  useRefreshOnChange(query.refresh, [row.verification, pendingOperation]);
  const [isOpen, setIsOpen] = useState(row.running !== null || row.verification.state === "failed");
  useEffect(() => {
    if (pendingOperation === "check" || pendingOperation === "merge") setIsOpen(true);
  }, [pendingOperation]);
  const log = query.value;
  if (!log?.run) return null;
  const { kind, startedAt, endedAt, failure } = log.run;
  return (
    <details class="card last-run" open={isOpen} onToggle={(event) => setIsOpen(event.currentTarget.open)}>
      <summary>
        {RUN_LABELS[kind]}{" "}
        <span class="muted">
          {endedAt === null
            ? "is running"
            : `${failure ?? "succeeded"} after ${formatDuration(endedAt - startedAt)}`}
        </span>
      </summary>
      {isOpen && <CommandLog log={log} />}
    </details>
  );
}
