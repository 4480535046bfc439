// A work item's buttons, and the dialogs that confirm them.

import { GitMerge, GitPullRequest, Play, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { Button, WritableOnly } from "../../components/buttons.tsx";
import { openDialog, openFormDialog } from "../../components/dialogs.tsx";
import type { GetDiffResponse, WorkRow } from "../../feed/api.ts";
import { formatCount } from "../../lib/format.ts";
import {
  type MergeOptions,
  mergeWork,
  type Operation,
  openPullRequest,
  pendingOperations,
  removeWork,
  runCheck,
} from "./operations.ts";
import { Checkbox, SubmitForm } from "./parts.tsx";
import { getComments } from "./review-draft.ts";

const MERGE_OPTION_TEXTS: Record<keyof MergeOptions, [label: string, help: string]> = {
  squash: ["Squash", "Merge the branch as one commit."],
  resolve: ["Resolve", "Send a conflict or a failed check to the agent, and merge its fix without a review."],
  keep: ["Keep", "Keep the agent, its worktree and its branch."],
};

/** `diff` is the one on the screen. */
export function WorkActions({ row, diff }: { row: WorkRow; diff: GetDiffResponse | null }) {
  const pendingOperation = pendingOperations.value[row.key];
  const getButtonState = (operation: Operation, isAvailable = true) => ({
    isBusy: pendingOperation === operation,
    isDisabled: Boolean(pendingOperation) || row.quiet || !isAvailable,
  });
  const confirmMerge = () =>
    diff &&
    openDialog(`Merge ${row.name} into ${diff.base}?`, (close) => (
      <MergeForm row={row} diff={diff} close={close} />
    ));
  const confirmRemoval = () =>
    openDialog(`Remove ${row.name}?`, (close) => <RemovalForm row={row} close={close} />);
  const confirmPullRequest = () =>
    openFormDialog({
      title: `${row.pullRequest ? "Update the" : "Open a"} pull request?`,
      help: `This pushes \`${row.branch}\` to the remote of its base.`,
      confirmLabel: "Push",
      onSubmit: async () => void openPullRequest(row),
    });
  return (
    <WritableOnly>
      <Button {...getButtonState("check", !row.running)} onClick={() => runCheck(row)}>
        <Play /> Run check
      </Button>
      {row.worktree && (
        <>
          <Button {...getButtonState("publish")} onClick={confirmPullRequest}>
            <GitPullRequest /> Pull request
          </Button>
          <Button {...getButtonState("remove")} onClick={confirmRemoval}>
            <Trash2 /> Remove
          </Button>
          <Button variant="primary" {...getButtonState("merge", diff !== null)} onClick={confirmMerge}>
            <GitMerge /> Merge
          </Button>
        </>
      )}
    </WritableOnly>
  );
}

type FormProps = { row: WorkRow; close: () => void };

function MergeForm({ row, diff, close }: FormProps & { diff: GetDiffResponse }) {
  const [options, setOptions] = useState<MergeOptions>({ squash: false, resolve: false, keep: false });
  const commentCount = getComments(row.key).value.filter((comment) => comment.text.trim()).length;
  function submitMerge() {
    close();
    mergeWork(row, diff.digest ?? "", options);
  }
  return (
    <SubmitForm onSubmit={submitMerge}>
      <p>
        Oko rebases the diff that is shown ({formatCount(diff.files.length, "file")}), checks it, and merges
        it. If the diff has changed since, it refuses.{" "}
        {!options.keep && "It then ends the agent and removes the worktree."}
      </p>
      {diff.truncated && <p class="read-errors">Some files were over the size limit, and were not shown.</p>}
      {commentCount > 0 && <p class="read-errors">You have {formatCount(commentCount, "unsent comment")}.</p>}
      {Object.entries(MERGE_OPTION_TEXTS).map(([name, [label, help]]) => (
        <Checkbox
          key={name}
          label={label}
          help={help}
          isChecked={options[name as keyof MergeOptions]}
          onToggle={(isChecked) => setOptions({ ...options, [name]: isChecked })}
        />
      ))}
      <div class="actions end">
        <Button onClick={close}>Cancel</Button>
        <button type="submit" class="button primary">
          Merge
        </button>
      </div>
    </SubmitForm>
  );
}

function RemovalForm({ row, close }: FormProps) {
  const [shouldDiscard, setShouldDiscard] = useState(false);
  const unmergedWork = [row.ahead && formatCount(row.ahead, "commit"), row.dirty && "uncommitted changes"]
    .filter(Boolean)
    .join(" and ");
  function submitRemoval() {
    close();
    removeWork(row, shouldDiscard);
  }
  return (
    <SubmitForm onSubmit={submitRemoval}>
      <p class="prose">
        This ends its agent, and removes its worktree and the branch <code>{row.branch}</code>.
        {unmergedWork && ` It has ${unmergedWork} that ${row.base ?? "its base"} lacks.`}
      </p>
      <Checkbox
        label="Discard unmerged work"
        help="It is saved under a git ref first. Otherwise such work refuses the removal."
        isChecked={shouldDiscard}
        onToggle={setShouldDiscard}
      />
      <div class="actions end">
        <Button onClick={close}>Cancel</Button>
        <button type="submit" class="button danger">
          {shouldDiscard ? "Discard and remove" : "Remove"}
        </button>
      </div>
    </SubmitForm>
  );
}
