import assert from "node:assert/strict";
import { test } from "node:test";
import { MAX_MARKDOWN_LENGTH, parseExternalUrl, renderMarkdownHtml } from "./markdown-html.ts";

const PAGE_URL = new URL("http://127.0.0.1:4100/#/inbox");

const render = (text: string) => renderMarkdownHtml(text, PAGE_URL) ?? "";
const listTags = (text: string) => [...new Set(render(text).match(/(?<=<)\w+/g))].sort().join(" ");

test("tables, lists and code blocks are rendered", () => {
  assert.equal(
    listTags("a|b\n-|-\n1|2\n\n- [x] c\n\n```js\nd\n```"),
    "code li pre table tbody td th thead tr ul",
  );
});

test("raw HTML and images are text", () => {
  for (const text of [
    "<script>a</script>",
    "a <code><img src=x></code>",
    "<!-- a -->",
    "![<b>](http://a.test/<b>)",
  ])
    assert.equal(listTags(text), "p", text);
  assert.equal(render("![a cat](https://a.test/c.png)"), "<p>[image: a cat] (https://a.test/c.png)</p>\n");
});

test("a link's text is its destination", () => {
  assert.match(
    render("[https://good.test](https://bad.test)"),
    /good\.test \(<a [^>]+>https:\/\/bad\.test\/<\/a>\)/,
  );
  assert.match(render("https://gоod.test"), />https:\/\/xn--/);
});

test("only an http(s) URL outside the dashboard is a link", () => {
  const relativeUrls = ["#/send", "/", "//a.test", "http:#/send"];
  const ownUrls = ["http://127.0.0.1:4100/#/send", "http://localhost:4100", "http://0x7f.1:04100"];
  for (const href of [...relativeUrls, ...ownUrls, "javascript:f()", "data:,a", "https://good.test@bad.test"])
    assert.equal(listTags(`[a](${href})`), "p", href);
  assert.equal(listTags("[a](http://localhost:3000)"), "a p");
  assert.equal(parseExternalUrl("http://OKO.test./#/send", new URL("https://oko.test/")), null);
});

test("input past a limit is refused", () => {
  assert.equal(renderMarkdownHtml("a".repeat(MAX_MARKDOWN_LENGTH + 1), PAGE_URL), null);
  assert.equal(
    renderMarkdownHtml(`${"[a] ".repeat(400)}\n\n[a]: https://a.test/${"b".repeat(2000)}`, PAGE_URL),
    null,
  );
});
