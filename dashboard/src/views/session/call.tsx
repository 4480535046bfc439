// A tool call and its result, folded to one line.

import { Check } from "lucide-preact";
import { useContext } from "preact/hooks";
import { Pill } from "../../components/text.tsx";
import type { CallDiff, PageToolCall } from "../../feed/api.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatDuration } from "../../lib/format.ts";
import { FileDiff, Fold, LongText, Output } from "./blocks.tsx";
import { ThreadContext } from "./context.ts";
import { type IndexedEntry, MAX_RESULT_DISTANCE } from "./rows.ts";

type CallProps = {
  source: IndexedEntry;
  call: PageToolCall;
  result: IndexedEntry | undefined;
  /** The entry that a search has found, if it is in this row. */
  matchIndex: number | null;
};

export function Call({ source, call, result, matchIndex }: CallProps) {
  const isCallMatch = matchIndex === source.index;
  const isResultMatch = matchIndex === result?.index;
  const summary = (
    <>
      <span class="fold-label">{revealControls(call.tool)}</span>
      <span class="fold-excerpt mono" data-unmarked>
        {revealControls(call.summary)}
      </span>
      <span class="call-outcome" data-unmarked>
        {call.diffs.length > 0 && !source.entry.cut && <DiffCounts diffs={call.diffs} />}
        {result ? <Outcome source={source} result={result} /> : <MissingResult callIndex={source.index} />}
      </span>
    </>
  );
  const renderInput = (name: "arguments" | "options") =>
    call[name] && (
      <LongText source={source} name={`${call.id} ${name}`} text={call[name]} isMatch={isCallMatch}>
        {(text) => <pre class={`block call-${name}`}>{revealControls(text)}</pre>}
      </LongText>
    );
  const renderBody = () => (
    <>
      {call.diffs.map((diff, position) => (
        <LongText
          key={position}
          source={source}
          name={`${call.id} ${position}`}
          text={diff.hunks}
          maxLineCount={40}
          isMatch={isCallMatch}
        >
          {(hunks) => <FileDiff diff={diff} hunks={hunks} />}
        </LongText>
      ))}
      {renderInput("arguments")}
      {renderInput("options")}
      {result && (
        <LongText source={result} name="text" text={result.entry.text} isMatch={isResultMatch}>
          {(text) => (text.trim() ? <Output text={text} /> : <p class="note">No output.</p>)}
        </LongText>
      )}
    </>
  );
  return (
    <Fold
      name={`${source.index} ${call.id}`}
      isOpenByDefault={isCallMatch || isResultMatch}
      summary={summary}
      renderBody={renderBody}
    />
  );
}

function DiffCounts({ diffs }: { diffs: CallDiff[] }) {
  const countLines = (pattern: RegExp) =>
    diffs.reduce((sum, diff) => sum + (diff.hunks.match(pattern)?.length ?? 0), 0);
  const [addedCount, removedCount] = [countLines(/^\+/gm), countLines(/^-/gm)];
  return (
    <>
      {addedCount > 0 && <span class="call-count good">+{addedCount}</span>}
      {removedCount > 0 && <span class="call-count bad">−{removedCount}</span>}
    </>
  );
}

function Outcome({ source, result }: { source: IndexedEntry; result: IndexedEntry }) {
  const seconds = (Date.parse(result.entry.at ?? "") - Date.parse(source.entry.at ?? "")) / 1000;
  return (
    <>
      {seconds >= 2 && <span class="wide">{formatDuration(seconds)}</span>}
      {result.entry.error ? <Pill status="failed" /> : <Check role="img" aria-label="done" />}
    </>
  );
}

/** An earlier call may have its result in a distant row. */
function MissingResult({ callIndex }: { callIndex: number }) {
  const total = useContext(ThreadContext).store.total.value;
  return total !== null && total - callIndex <= MAX_RESULT_DISTANCE ? <span>no result yet</span> : null;
}
