import assert from "node:assert/strict";
import { test } from "node:test";
import { buildHref, parseRoute } from "./routes.ts";

test("any id and query survive a round trip", () => {
  for (const text of ["a", "lead@box", "a/b?c#d", "100%", "two words", "é\n&="]) {
    const expected = { page: "agent", id: text, query: { words: text } };
    assert.deepEqual(parseRoute(buildHref(["agent", text], { words: text, tab: null })), expected);
  }
});

test("an empty or malformed hash is a route", () => {
  assert.deepEqual(parseRoute(""), { page: "", id: "", query: {} });
  assert.equal(parseRoute("#/agent/%E0").id, "%E0");
});
