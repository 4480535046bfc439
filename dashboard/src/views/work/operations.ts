// Checks, merges, publishes and removes work. A call names a worktree by its key, never by its name.

import { signal } from "@preact/signals";
import { showToast } from "../../components/toasts.tsx";
import type { FailedWork, Removal, Verification, WorkRow } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { quoteIdentifier } from "../../lib/format.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { route } from "../../shell/router.ts";
import { RESOLVING_NOTE } from "../inbox/calls.ts";
import { requestTrust } from "./trust.tsx";

export type Operation = "check" | "merge" | "publish" | "remove";

export type Outcome = {
  isFailure?: boolean;
  lines: string[];
  /** A check's outcome is shown only while its row has this verification. */
  verification?: Verification;
  /** Restores the work that a removal saved. */
  recoveryCommand?: string;
  /** The names of the remaining attempts at a merged task. */
  otherAttempts?: string[];
};

export type MergeOptions = { squash: boolean; resolve: boolean; keep: boolean };

const SHORT_COMMIT_LENGTH = 12;

/** By row key, while a call is in flight. */
export const pendingOperations = signal<Record<string, Operation | undefined>>({});

/** By row key. An outcome outlives its row, since it may hold the only mention of a saved ref. */
export const outcomes = getStoredSignal<Record<string, Outcome>>("work-outcomes", {});

export function dismissOutcome(key: string) {
  const { [key]: _dismissed, ...others } = outcomes.value;
  outcomes.value = others;
}

async function runOperation({ key }: WorkRow, operation: Operation, call: () => Promise<Outcome>) {
  if (pendingOperations.value[key]) return;
  pendingOperations.value = { ...pendingOperations.value, [key]: operation };
  dismissOutcome(key);
  const outcome = await call().catch((error): Outcome => ({ isFailure: true, lines: [error.message] }));
  outcomes.value = { ...outcomes.value, [key]: outcome };
  pendingOperations.value = { ...pendingOperations.value, [key]: undefined };
  if (route.value.id !== key) showToast(outcome.lines.join(" "), outcome.isFailure ? "bad" : "good");
}

export const runCheck = (row: WorkRow) =>
  runOperation(row, "check", async () => {
    await requestTrust({ id: row.key });
    const { work, failed, verification } = await callMethod("work.done", { id: row.key });
    if (failed) return { isFailure: true, lines: [`${work} is not done: ${failed}`], verification };
    const evidence =
      verification.state === "none"
        ? "unverified, since .oko.toml sets no `verify`"
        : `the check passed on ${verification.commit?.slice(0, SHORT_COMMIT_LENGTH)}`;
    return { lines: [`${work} is done: ${evidence}.`], verification };
  });

/** `digest` is that of the diff on the screen. The service refuses to merge any other. */
export const mergeWork = (row: WorkRow, digest: string, options: MergeOptions) =>
  runOperation(row, "merge", async () => {
    await requestTrust({ id: row.key });
    const { merged, failed } = await callMethod("work.merge", { ids: [row.key], digest, ...options });
    const [result] = merged;
    if (!result) return buildFailure(`${row.name} was not merged`, failed);
    const evidence = result.verified
      ? "Its check passed"
      : "It is unverified, since .oko.toml sets no `verify`";
    const commit = result.commit.slice(0, SHORT_COMMIT_LENGTH);
    const removal = result.removal && buildRemovalOutcome(row, result.removal);
    const lines = [`Merged ${row.name}: ${result.base} is at ${commit}. ${evidence}.`, result.warning ?? ""];
    return {
      ...removal,
      lines: [...lines, ...(removal?.lines ?? [])].filter(Boolean),
      otherAttempts: result.otherAttempts,
    };
  });

export const openPullRequest = (row: WorkRow) =>
  runOperation(row, "publish", async () => {
    await requestTrust({ id: row.key });
    const { branch, commit, url } = await callMethod("work.pr", { id: row.key });
    return { lines: [`Pushed ${commit.slice(0, SHORT_COMMIT_LENGTH)} to ${branch}: ${url}`] };
  });

export const removeWork = (row: WorkRow, discard: boolean) =>
  runOperation(row, "remove", async () => {
    const { removed, failed } = await callMethod("work.remove", { ids: [row.key], discard });
    return removed[0]
      ? buildRemovalOutcome(row, removed[0])
      : buildFailure(`${row.name} was not removed`, failed);
  });

function buildFailure(summary: string, [failure]: FailedWork[]): Outcome {
  const lines = [`${summary}: ${failure?.cause ?? "its host reported no result"}`];
  if (failure?.resolving) lines.push(RESOLVING_NOTE);
  return { isFailure: true, lines };
}

function buildRemovalOutcome(row: WorkRow, removal: Removal): Outcome {
  const { name, branch, savedRef, keptDirectory, warning } = removal;
  const lines = [
    removal.repositoryMissing
      ? `Removed only the record of ${name}; a moved repository keeps ${branch}.`
      : `Removed the worktree ${name} and the branch ${branch}.`,
    keptDirectory && `Its ignored files are kept for a week in ${keptDirectory}.`,
    warning,
    savedRef && `Its work is saved. To get it back${row.host ? `, on ${row.host}` : ""}:`,
  ].filter((line) => typeof line === "string");
  if (!savedRef) return { lines };
  const [repository, restoredBranch, ref] = [
    getRepository(row.worktree ?? ""),
    `${branch}-restored`,
    savedRef,
  ].map((word) => (/^[\w/][\w./-]*$/.test(word) ? word : quoteIdentifier(word)));
  return { lines, recoveryCommand: `git -C ${repository} branch ${restoredBranch} ${ref}` };
}

/** Returns the main checkout for a path in one of Oko's worktrees, and any other path as it is. */
export const getRepository = (path: string) => path.replace(/^(.*)\/\.worktrees\/.*$/s, "$1");
