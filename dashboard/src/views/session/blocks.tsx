// The parts of a row: a fold, a long text, a command's output and a diff.

import { ChevronRight } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useContext, useState } from "preact/hooks";
import { AnsiText } from "../../components/ansi.tsx";
import { Button } from "../../components/buttons.tsx";
import { type DiffLine, DiffLineRow } from "../../components/diff-line.tsx";
import type { CallDiff } from "../../feed/api.ts";
import { restoreControls, revealControls } from "../../lib/controls.ts";
import { ThreadContext, useToggle } from "./context.ts";
import type { IndexedEntry } from "./rows.ts";

const PAGE_TEXT_LENGTH = 6000; // `sessions.page` truncates each text to this many characters
const MIN_HIDDEN_LENGTH = 200;
const ACTION_LABELS = { add: "new file", delete: "deleted", write: "written", update: "" };
const LINE_KINDS: Record<string, DiffLine["kind"]> = {
  "+": "added",
  "-": "removed",
  " ": "context",
  "": "context",
};

type FoldProps = {
  name: string;
  isOpenByDefault: boolean;
  summary: ComponentChildren;
  renderBody: () => ComponentChildren;
};

export function Fold({ name, isOpenByDefault, summary, renderBody }: FoldProps) {
  const [isOpen, setIsOpen] = useToggle(name, isOpenByDefault);
  return (
    <>
      <button
        type="button"
        class="fold-head row-target"
        aria-expanded={isOpen}
        onClick={() => setIsOpen(!isOpen)}
      >
        <ChevronRight />
        {summary}
      </button>
      {isOpen && <div class="fold-body">{renderBody()}</div>}
    </>
  );
}

type LongTextProps = {
  source: IndexedEntry;
  /** Distinguishes the texts of one entry. */
  name: string;
  text: string;
  maxLineCount?: number;
  isMatch: boolean;
  children: (shownText: string) => ComponentChildren;
};

/** Shows the start of `text` until the reader expands it. */
export function LongText({ source, name, text, maxLineCount = 20, isMatch, children }: LongTextProps) {
  const { store } = useContext(ThreadContext);
  const [isExpanded, setIsExpanded] = useToggle(`${source.index} whole ${name}`, isMatch);
  const [isLoading, setIsLoading] = useState(false);
  const start = text
    .slice(0, 120 * maxLineCount)
    .split("\n", maxLineCount)
    .join("\n");
  const isCut = source.entry.cut && text.length >= PAGE_TEXT_LENGTH;
  const isLong = isCut || text.length - start.length > MIN_HIDDEN_LENGTH;
  const exceedsLimit = isCut && text.length > 100 * PAGE_TEXT_LENGTH;
  const showsAll = isExpanded && (!isCut || exceedsLimit);
  async function toggleExpansion() {
    setIsLoading(true);
    if (!showsAll) await store.loadWholeEntry(source.index);
    setIsLoading(false);
    setIsExpanded(!showsAll);
  }
  return (
    <>
      {children(isLong && !isExpanded ? `${start.toWellFormed()}…` : text)}
      {isLong && store.total.value !== null && (
        <div class="actions" data-unmarked>
          <Button variant="small" isBusy={isLoading} onClick={toggleExpansion}>
            {showsAll ? "Show less" : "Show all"}
          </Button>
          {exceedsLimit && (
            <span class="note">
              It continues; <code>oko sessions messages</code> prints all of it.
            </span>
          )}
        </div>
      )}
    </>
  );
}

export function Output({ text }: { text: string }) {
  const { host } = useContext(ThreadContext);
  return (
    <pre class="block">
      <AnsiText text={host ? restoreControls(text) : text} />
    </pre>
  );
}

/** Omits a header with no text before the first change. */
function parseHunks(hunks: string): DiffLine[] {
  const lines = hunks ? revealControls(hunks).split(/\r?\n/) : [];
  return (lines[0] === "@@" ? lines.slice(1) : lines).map((line) => {
    const kind = LINE_KINDS[line.charAt(0)];
    return kind ? { kind, text: line.slice(1) } : { kind: "header", text: line === "@@" ? "⋯" : line };
  });
}

export function FileDiff({ diff: { path, action }, hunks }: { diff: CallDiff; hunks: string }) {
  return (
    <div class="call-diff">
      <div class="call-diff-head">
        <code>{revealControls(path)}</code> <span class="muted">{ACTION_LABELS[action]}</span>
      </div>
      {parseHunks(hunks).map((line, index) => (
        <DiffLineRow key={index} line={line} />
      ))}
    </div>
  );
}
