import assert from "node:assert/strict";
import { test } from "node:test";
import { isReport, sanitizePaste } from "./input.ts";

test("a paste keeps its text and loses every control character but whitespace", () => {
  assert.equal(sanitizePaste("a\x1b[201~\x9b201~\x03\x7f\tżółć 👩‍💻\r\n"), "a[201~201~\tżółć 👩‍💻\r\n");
});

test("only focus and mouse sequences are reports", () => {
  assert.ok(["\x1b[I", "\x1b[O", "\x1b[<0;3;4M", "\x1b[<0;3;4m"].every(isReport));
  assert.ok(!["\x1b", "\x1b[A", "\x1bOA", "I", "\x1b[200~\x1b[I\x1b[201~"].some(isReport));
});
