// Markdown as HTML in which raw HTML, images and unsafe links are text. markdown.tsx sanitises it again.

import { Marked, type Tokens } from "marked";

export const MAX_MARKDOWN_LENGTH = 50_000;
const MAX_HTML_LENGTH = 500_000; // a table's empty cells and a reference link multiply their source
const PARSE_TIMEOUT_MS = 200;
const MIN_TIMED_LENGTH = 2000; // a shorter text is never slow, so a stalled machine must not fail it

const escapeHtml = (text: string) => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

/** Null unless `href` is an absolute http(s) URL, with no credentials, that leaves the page at `pageUrl`. */
export function parseExternalUrl(href: string, pageUrl: URL) {
  const url = /^https?:\/\//i.test(href) ? URL.parse(href) : null;
  if (!url || url.username || url.password) return null;
  // Any hostname may resolve to loopback, so the page's own port is refused under all of them.
  const isDashboard =
    url.port === pageUrl.port && (url.port !== "" || url.hostname.replace(/\.$/, "") === pageUrl.hostname);
  return isDashboard ? null : url;
}

/** The anchor's text is always its destination. A different label precedes it. */
function renderDestination(labelHtml: string, href: string, url: URL | null) {
  const destination = url
    ? `<a href="${escapeHtml(url.href)}" target="_blank" rel="noopener noreferrer">${escapeHtml(url.href)}</a>`
    : escapeHtml(href);
  return labelHtml && href ? `${labelHtml} (${destination})` : labelHtml || destination;
}

/** Null if `text` is too long, too deeply nested or too slow to parse. */
export function renderMarkdownHtml(text: string, pageUrl: URL) {
  if (text.length > MAX_MARKDOWN_LENGTH) return null;
  const deadline = text.length < MIN_TIMED_LENGTH ? Infinity : performance.now() + PARSE_TIMEOUT_MS;
  function checkDeadline() {
    if (performance.now() > deadline) throw new RangeError(`parsing exceeded ${PARSE_TIMEOUT_MS} ms`);
    return false as const; // marked then runs its own method
  }
  const marked = new Marked<string, string>({
    breaks: true,
    tokenizer: {
      // The lexer tries `space` for each block token, and `escape` for each inline token.
      space: checkDeadline,
      escape: checkDeadline,
      html: () => undefined,
      tag: () => undefined,
    },
    renderer: {
      tablecell: checkDeadline,
      checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
      heading({ tokens, depth }: Tokens.Heading) {
        // An agent's headings stay out of the page's outline.
        const className = depth <= 2 ? "markdown-title" : "markdown-subtitle";
        return `<p class="${className}">${this.parser.parseInline(tokens)}</p>`;
      },
      code: ({ text }) => `<pre><code>${escapeHtml(text)}</code></pre>`,
      image: ({ text, href }) => renderDestination(escapeHtml(`[image${text && `: ${text}`}]`), href, null),
      link({ href, text, tokens, autolink }: Tokens.Link) {
        checkDeadline();
        const url = parseExternalUrl(href, pageUrl);
        if (autolink || text === href) return url ? renderDestination("", href, url) : escapeHtml(text);
        return renderDestination(this.parser.parseInline(tokens), href, url);
      },
    },
  });
  try {
    const html = marked.parse(text, { async: false });
    return html.length > MAX_HTML_LENGTH ? null : html;
  } catch {
    return null; // the timeout, or a stack overflow
  }
}
