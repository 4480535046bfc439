// Marks a search's terms in rendered rows without changing their DOM, by the CSS Custom Highlight API.

import { findTermSpans } from "../../lib/search-terms.ts";

const HIGHLIGHT_NAME = "search-match";
const UNMARKED_SELECTOR = "[data-unmarked], .diff-marker";
const BLOCK_SELECTOR = "button, div, li, p, pre, td, th";

/** Keeps the marks in `root` current. Returns the first range, and a function that removes them. */
export function highlightTerms(root: HTMLElement, terms: readonly string[]) {
  function updateHighlight() {
    const ranges = findTermRanges(root, terms);
    CSS.highlights?.set(HIGHLIGHT_NAME, new Highlight(...ranges));
    return ranges;
  }
  const observer = new MutationObserver(updateHighlight);
  observer.observe(root, { childList: true, characterData: true, subtree: true });
  function removeHighlight() {
    observer.disconnect();
    CSS.highlights?.delete(HIGHLIGHT_NAME);
  }
  return { firstRange: updateHighlight()[0], removeHighlight };
}

/** A term may span elements, as in `a **bold** word`, so it is searched in the text of all. */
function findTermRanges(root: HTMLElement, terms: readonly string[]) {
  const segments: Array<{ node: Node; start: number }> = [];
  let text = "";
  let previousBlock: Element | null = null;
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT | NodeFilter.SHOW_TEXT, (node) =>
    node instanceof Element && node.matches(UNMARKED_SELECTOR)
      ? NodeFilter.FILTER_REJECT
      : NodeFilter.FILTER_ACCEPT,
  );
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    if (node.nodeName === "BR") text += "\n";
    if (!(node instanceof Text)) continue;
    const block = node.parentElement?.closest(BLOCK_SELECTOR) ?? null;
    if (block !== previousBlock) text += "\n";
    previousBlock = block;
    segments.push({ node, start: text.length });
    text += node.data;
  }
  return findTermSpans(text, terms).flatMap(({ start, end }) => {
    const first = segments.findLast((segment) => segment.start <= start);
    const last = segments.findLast((segment) => segment.start < end);
    if (!first || !last) return [];
    const range = new Range();
    range.setStart(first.node, start - first.start);
    range.setEnd(last.node, end - last.start);
    return [range];
  });
}
