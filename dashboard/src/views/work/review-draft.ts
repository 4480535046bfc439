// The unsent review of one work item, and its delivery.

import { signal } from "@preact/signals";
import type { DiffLine } from "../../components/diff-line.tsx";
import type { WorkRow } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import {
  createComment,
  findCommentLine,
  formatReview,
  type LineComment,
  locateComments,
} from "./comments.ts";
import type { DiffFile } from "./patch.ts";

const NO_COMMENTS: LineComment[] = [];

/** The comment whose editor takes the focus once it is rendered. */
export const commentToFocus = signal<string | null>(null);

const sendingKeys = new Set<string>();

export const getComments = (key: string) => getStoredSignal(`work-comments:${key}`, NO_COMMENTS);

export const getSummary = (key: string) => getStoredSignal(`work-summary:${key}`, "");

/** Focuses the line's comment, which it creates if there is none. Other blank comments are deleted. */
export function openComment(key: string, file: DiffFile, line: DiffLine) {
  const comments = getComments(key).value.filter((comment) => comment.text.trim());
  const existing = comments.find((comment) => findCommentLine([file], comment) === line);
  const comment = existing ?? createComment(file, line);
  commentToFocus.value = comment.id;
  getComments(key).value = existing ? comments : [...comments, comment];
}

export function updateComment(key: string, id: string, text: string) {
  const comments = getComments(key);
  comments.value = comments.value.map((comment) => (comment.id === id ? { ...comment, text } : comment));
}

export function deleteComment(key: string, id: string) {
  getComments(key).value = getComments(key).value.filter((comment) => comment.id !== id);
}

/** After a failure the draft is unchanged. So is any part of it that was edited during the call. */
export async function sendReview(row: WorkRow, files: DiffFile[]) {
  if (sendingKeys.has(row.key)) throw new Error("This review is still being sent.");
  const [comments, summary] = [getComments(row.key), getSummary(row.key)];
  const [sentComments, sentSummary] = [comments.value, summary.value];
  const text = formatReview(sentSummary, locateComments(files, sentComments));
  sendingKeys.add(row.key);
  const report = await callMethod("sessions.send_each", {
    ids: [row.owner ?? row.name ?? row.key],
    text,
  }).finally(() => sendingKeys.delete(row.key));
  const [message] = report.sent;
  if (!message) throw new Error(report.failed[0]?.cause ?? "Its host reported no result.");
  comments.value = comments.value.filter((comment) => !sentComments.includes(comment));
  if (summary.value === sentSummary) summary.value = "";
  return `The review is ${message.delivery}${message.note ? `: ${message.note}` : "."}`;
}
