// Locates a search's terms in rendered text, which lacks the markdown and the colours of its source.

export type TextSpan = { start: number; end: number };

const QUOTE_CLASSES = ["'‘’‚", '"“”„«»'];
const MARKDOWN_DELIMITERS = /[*`~]/g;
const WORD_END = /[\p{L}\p{N}]$/u;
const WORD_START = /^[\p{L}\p{N}]/u;
const MAX_SPANS_PER_TERM = 1000;

/** Returns sorted, disjoint spans. A term matches inside a word only if it occurs nowhere as a whole one. */
export function findTermSpans(text: string, terms: readonly string[]) {
  const spans = terms
    .flatMap((term) => findSpans(text, term))
    .sort((left, right) => left.start - right.start);
  const mergedSpans: TextSpan[] = [];
  for (const span of spans) {
    const previousSpan = mergedSpans.at(-1);
    if (previousSpan && span.start <= previousSpan.end)
      previousSpan.end = Math.max(previousSpan.end, span.end);
    else mergedSpans.push(span);
  }
  return mergedSpans;
}

function findSpans(text: string, term: string) {
  const runs = term.replace(MARKDOWN_DELIMITERS, "\0").match(/\s+|[\p{L}\p{N}]+|[^\0]/gu);
  if (!runs) return [];
  const pattern = new RegExp(runs.map(buildRunPattern).join(`${MARKDOWN_DELIMITERS.source}*`), "giu");
  const listSpans = () =>
    text.matchAll(pattern).map((match) => ({ start: match.index, end: match.index + match[0].length }));
  const isInsideWord = (offset: number) =>
    WORD_END.test(text.slice(Math.max(offset - 2, 0), offset)) &&
    WORD_START.test(text.slice(offset, offset + 2));
  const wholeSpans = listSpans()
    .filter(({ start, end }) => !isInsideWord(start) && !isInsideWord(end))
    .take(MAX_SPANS_PER_TERM)
    .toArray();
  return wholeSpans.length ? wholeSpans : listSpans().take(MAX_SPANS_PER_TERM).toArray();
}

function buildRunPattern(run: string) {
  const quotes = QUOTE_CLASSES.find((characters) => characters.includes(run));
  return quotes ? `[${quotes}]` : run.trim() ? RegExp.escape(run) : "\\s+";
}
