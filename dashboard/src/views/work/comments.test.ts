import assert from "node:assert/strict";
import { test } from "node:test";
import type { DiffLine } from "../../components/diff-line.tsx";
import { createComment, findCommentLine, formatReview, locateComments } from "./comments.ts";
import type { DiffFile } from "./patch.ts";

function createFile(texts: string, path = "a.py"): DiffFile {
  const lines = texts
    .split(" ")
    .map((text, index): DiffLine => ({ kind: "added", text, newNumber: index + 1 }));
  return { path, notes: [], lines, lineCount: lines.length, addedCount: lines.length, removedCount: 0 };
}

const commentOnLine = (file: DiffFile, number: number, text = "") => ({
  ...createComment(file, file.lines[number - 1] as DiffLine),
  text,
});

test("a comment follows its line, and never moves to an equal line elsewhere", () => {
  const comment = commentOnLine(createFile("f } g }"), 4);
  const findNumber = (texts: string) => findCommentLine([createFile(texts)], comment)?.newNumber;

  assert.equal(findNumber("f } g }"), 4);
  assert.equal(findNumber("e } f } g }"), 6);
  assert.equal(findNumber("f } h }"), undefined);
  assert.equal(findNumber("f } g"), undefined);
  assert.equal(findCommentLine([createFile("f } g }", "b.py")], comment), undefined);
});

test("a comment on a unique line survives a change of the previous line", () => {
  const comment = commentOnLine(createFile("a b"), 2);

  assert.equal(findCommentLine([createFile("x y b")], comment)?.newNumber, 3);
});

test("the message has each written comment in order, with its quoted line", () => {
  const file = createFile("one two\x1b three", "a\nb");
  const comments = [
    commentOnLine(file, 3, "Why?"),
    commentOnLine(file, 1, " "),
    commentOnLine(file, 2, "No.\n"),
  ];

  const message = formatReview("Close.", locateComments([createFile("zero one three", "a\nb")], comments));

  assert.equal(
    message,
    "Review of your changes:\n\nClose.\n\n" +
      "a\\nb:2 (this line has changed since)\n> two<U+001B>\nNo.\n\na\\nb:3\n> three\nWhy?",
  );
});
