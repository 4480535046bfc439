// Comments on the lines of a diff: where each belongs after the diff changes, and the message that sends them.

import type { DiffLine } from "../../components/diff-line.tsx";
import { revealControls } from "../../lib/controls.ts";
import { truncateText } from "../../lib/format.ts";
import type { DiffFile } from "./patch.ts";

const MAX_QUOTE_LENGTH = 300;

/** `line` is as it was when the comment was written. `previousText` tells equal lines apart. */
export type LineComment = {
  id: string;
  path: string;
  line: DiffLine;
  previousText: string;
  isUnique: boolean;
  text: string;
};

/** `line` is undefined if the diff no longer has it. */
export type LocatedComment = { comment: LineComment; line: DiffLine | undefined };

export const getLineNumber = (line: DiffLine) => line.newNumber ?? line.oldNumber ?? 0;

/** Unlike a line of text, a path shows its line breaks and tabs. */
export const formatPath = (path: string) =>
  revealControls(path).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

export function createComment(file: DiffFile, line: DiffLine): LineComment {
  const previousText = getPreviousText(file.lines, file.lines.indexOf(line));
  const isUnique = file.lines.every((other) => other === line || !isSameLine(other, line));
  return { id: crypto.randomUUID(), path: file.path, line, previousText, isUnique, text: "" };
}

const isSameLine = (other: DiffLine, line: DiffLine) =>
  other.text === line.text &&
  other.kind !== "header" &&
  (other.kind === "removed") === (line.kind === "removed");

function getPreviousText(lines: DiffLine[], index: number) {
  const previous = lines[index - 1];
  return previous && previous.kind !== "header" ? previous.text : "";
}

/** Returns the nearest line with the same text and previous line. A unique text needs no such context. */
export function findCommentLine(files: DiffFile[], { path, line, previousText, isUnique }: LineComment) {
  const lines = files.find((file) => file.path === path)?.lines ?? [];
  const getDistance = (other: DiffLine) => Math.abs(getLineNumber(other) - getLineNumber(line));
  const [nearest] = lines
    .filter((other, index) => isSameLine(other, line) && getPreviousText(lines, index) === previousText)
    .sort((left, right) => getDistance(left) - getDistance(right));
  if (nearest) return nearest;
  const candidates = lines.filter((other) => isSameLine(other, line));
  return isUnique && candidates.length === 1 ? candidates[0] : undefined;
}

export const locateComments = (files: DiffFile[], comments: LineComment[]): LocatedComment[] =>
  comments.map((comment) => ({ comment, line: findCommentLine(files, comment) }));

export function formatLocation({ comment, line }: LocatedComment) {
  const remark = !line ? " (this line has changed since)" : line.kind === "removed" ? " (removed line)" : "";
  return `${formatPath(comment.path)}:${getLineNumber(line ?? comment.line)}${remark}`;
}

export const formatQuote = ({ line }: LineComment) =>
  truncateText(revealControls(line.text.trim()), MAX_QUOTE_LENGTH).toWellFormed();

/** Omits the blank comments, and sorts the others by file and line. */
export const listWrittenComments = (comments: LocatedComment[]) =>
  comments
    .filter(({ comment }) => comment.text.trim())
    .sort(
      (left, right) =>
        left.comment.path.localeCompare(right.comment.path) ||
        getLineNumber(left.line ?? left.comment.line) - getLineNumber(right.line ?? right.comment.line),
    );

export function formatReview(summary: string, comments: LocatedComment[]) {
  const paragraphs = listWrittenComments(comments).map(
    (located) =>
      `${formatLocation(located)}\n> ${formatQuote(located.comment)}\n${located.comment.text.trim()}`,
  );
  return ["Review of your changes:", summary.trim(), ...paragraphs].filter(Boolean).join("\n\n");
}
