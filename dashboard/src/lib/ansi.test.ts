import assert from "node:assert/strict";
import { test } from "node:test";
import { parseAnsi } from "./ansi.ts";

const getText = (output: string) =>
  parseAnsi(output)
    .map((span) => span.text)
    .join("");

test("basic, palette and true colours map to the theme's", () => {
  const expectedClassNames = {
    "31": "ansi-red",
    "1;92": "ansi-green ansi-bold",
    "33": "ansi-yellow",
    "36": "ansi-cyan",
    "38;5;27": "ansi-blue",
    "38;2;200;0;190": "ansi-magenta",
    "90": "ansi-gray",
    "30": "ansi-default",
    "31;41": "ansi-on-red",
    "8": "",
  };
  for (const [code, className] of Object.entries(expectedClassNames))
    assert.deepEqual(parseAnsi(`\x1b[${code}mtext`), [{ text: "text", className }], code);
});

test("a carriage return replaces its line's text, and keeps its style", () => {
  assert.equal(getText("10%\r50%\r100%\r\ndone\r\x1b[0m\n"), "100%\ndone\n");
  assert.deepEqual(parseAnsi("\x1b[32m10%\r100%"), [{ text: "100%", className: "ansi-green" }]);
});

test("other sequences are dropped, and do not reset the style", () => {
  assert.deepEqual(parseAnsi("\x1b[31ma\x1b[Kb"), [{ text: "ab", className: "ansi-red" }]);
  assert.equal(getText("\x1b]8;;http://x\x1b\\a\x1b]0;title\x07\x1b(B\x1b[4:3mb\x07\u202ec\x1b[3"), "abc");
  assert.equal(getText("\x1b]0;unterminated\nnext"), "\nnext");
});

test("no input leaves a control character", () => {
  const fragments = [..."\x1b\x1b[]m;31\r\n\x07\\\x9b\u2066a"];
  let seed = 1;
  const pickFragment = () => {
    seed = (seed * 48271) % 2147483647;
    return fragments[seed % fragments.length];
  };
  for (let iteration = 0; iteration < 2000; iteration++) {
    const output = Array.from({ length: 20 }, pickFragment).join("");
    assert.doesNotMatch(getText(output), /[^\P{Cc}\n]|\p{Bidi_Control}/u, JSON.stringify(output));
  }
});
