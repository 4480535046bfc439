// An agent's markdown. Nothing in it runs, and nothing is fetched.

import DOMPurify, { type Config } from "dompurify";
import { useLayoutEffect, useRef } from "preact/hooks";
import { revealControls } from "../lib/controls.ts";
import { renderMarkdownHtml } from "./markdown-html.ts";
import "./markdown.css";

const SANITIZER_CONFIG = {
  ALLOWED_TAGS: "a blockquote br code del em hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "rel", "start", "target"],
  ADD_URI_SAFE_ATTR: ["align", "rel", "start", "target"],
  ALLOWED_URI_REGEXP: /^https?:\/\//,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
} satisfies Config;

/** Text that exceeds the parser's limits is shown as it was written. */
export function Markdown({ text }: { text: string }) {
  const container = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => container.current?.replaceChildren(buildContent(text)), [text]);
  return <div ref={container} class="markdown" />;
}

function buildContent(text: string) {
  const visibleText = revealControls(text);
  const html = renderMarkdownHtml(visibleText, new URL(location.href));
  if (html === null)
    return Object.assign(document.createElement("p"), { className: "prose", textContent: visibleText });
  const fragment = DOMPurify.sanitize(html, SANITIZER_CONFIG) ?? new DocumentFragment();
  // A character reference such as `&#x202e;` becomes a control only when the HTML is parsed.
  const walker = document.createTreeWalker(fragment, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) walker.currentNode.nodeValue = revealControls(walker.currentNode.nodeValue ?? "");
  for (const table of fragment.querySelectorAll("table")) table.tabIndex = 0; // it may scroll sideways
  return fragment;
}
