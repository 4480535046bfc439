import assert from "node:assert/strict";
import { test } from "node:test";
import { findTermSpans } from "./search-terms.ts";

const markTerms = (text: string, ...terms: string[]) =>
  findTermSpans(text, terms).reduceRight(
    (marked, { start, end }) => `${marked.slice(0, start)}[${marked.slice(start, end)}]${marked.slice(end)}`,
    text,
  );

test("a span is exact after characters whose length or case mapping is irregular", () => {
  assert.equal(markTerms("🤖𝒳 İİ ß ÉCOLE", "école"), "🤖𝒳 İİ ß [ÉCOLE]");
});

test("a phrase spans whitespace, markdown and either kind of quote", () => {
  assert.equal(markTerms("it Doesn’t\n  **work**, it", "doesn't work, it"), "it [Doesn’t\n  **work**, it]");
  assert.equal(markTerms("a bold word", "**bold** word"), "a [bold word]");
  assert.equal(markTerms("work doesn't", "doesn't work"), "work doesn't");
});

test("punctuation is literal", () => {
  assert.equal(markTerms("aXpy:1 a.py:1 (b) -c", "a.py:1", "(b)", "-c", "*"), "aXpy:1 [a.py:1] [(b)] [-c]");
});

test("a whole word is preferred, and overlapping spans merge", () => {
  assert.equal(markTerms("concatenate my_cat", "cat"), "concatenate my_[cat]");
  assert.equal(markTerms("修复解析器", "解析"), "修复[解析]器");
  assert.equal(markTerms("a b c", "a b", "b c"), "[a b c]");
});
