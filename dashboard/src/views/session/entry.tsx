// A thread's row, and the thread of a sub-agent, which nests under the call that started it.

import { Fragment } from "preact";
import { memo } from "preact/compat";
import { useContext, useEffect, useState } from "preact/hooks";
import { Button } from "../../components/buttons.tsx";
import { ErrorMessage } from "../../components/layout.tsx";
import { Markdown } from "../../components/markdown.tsx";
import { AgentLink, NON_AGENT_SENDERS, Pill, Timestamp } from "../../components/text.tsx";
import type { PageEntry, SubAgent } from "../../feed/api.ts";
import { agents } from "../../feed/store.ts";
import { parseAnsi } from "../../lib/ansi.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCount } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { Fold, LongText, Output } from "./blocks.tsx";
import { Call } from "./call.tsx";
import { createThread, ThreadContext } from "./context.ts";
import type { Row } from "./rows.ts";

const FOLDED_KIND_LABELS: Record<string, string> = {
  thinking: "Thinking",
  meta: "Harness",
  tool_result: "Result",
};
const FAILURE_LABELS: Record<string, string> = {
  provider_failure: "Provider failure",
  stop_refusal: "A hook refused to let it stop",
};
const EXCERPT_LENGTH = 200;
const NESTED_PAGE_SIZE = 50;

/** `matchIndex` is that of the entry that a search has found, if this row shows it. */
type EntryRowProps = { row: Row; matchIndex?: number | null };

export const EntryRow = memo(({ row, matchIndex = null }: EntryRowProps) => {
  const { entry } = row;
  if (row.callIndex !== null) return null;
  const isMatch = matchIndex === row.index;
  return (
    <div class={`entry ${entry.kind}`}>
      {entry.kind in FOLDED_KIND_LABELS ? (
        <FoldedText row={row} isMatch={isMatch} />
      ) : (
        entry.text && <Message row={row} isMatch={isMatch} />
      )}
      {entry.calls.map((call, position) => (
        <Fragment key={position}>
          <Call source={row} call={call} result={row.results[position]} matchIndex={matchIndex} />
          <CallSubAgents callId={call.id} />
        </Fragment>
      ))}
    </div>
  );
});

type TextProps = { row: Row; isMatch: boolean };

function Message({ row, isMatch }: TextProps) {
  const { entry } = row;
  const isAnswer = entry.kind === "assistant";
  return (
    <div class="message">
      <div class="byline" data-unmarked>
        <strong>{FAILURE_LABELS[entry.kind] ?? <Sender entry={entry} />}</strong>
        {entry.copied && <Pill status="copied" />}
        <Timestamp at={entry.at} />
      </div>
      <LongText
        source={row}
        name="text"
        text={entry.text}
        maxLineCount={isAnswer ? 80 : 20}
        isMatch={isMatch}
      >
        {(text) => (isAnswer ? <Markdown text={text} /> : <p class="prose">{revealControls(text)}</p>)}
      </LongText>
    </div>
  );
}

function Sender({ entry: { kind, from: sender } }: { entry: PageEntry }) {
  const { host, agent } = useContext(ThreadContext);
  if (kind !== "user") return agent ? "sub-agent" : "agent";
  if (!sender) return "message";
  // A host names its own agents without `@HOST`.
  const isHostAgent =
    host && !NON_AGENT_SENDERS.includes(sender) && !sender.includes("@") && !agents.value.has(sender);
  return <AgentLink id={isHostAgent ? `${sender}@${host}` : sender} />;
}

function FoldedText({ row, isMatch }: TextProps) {
  const { entry } = row;
  const summary = (
    <>
      <span class="fold-label muted" data-unmarked>
        {revealControls(entry.tool ?? FOLDED_KIND_LABELS[entry.kind] ?? "")}
      </span>
      <span class="fold-excerpt" data-unmarked>
        {parseAnsi(entry.text.slice(0, EXCERPT_LENGTH)).map((span) => span.text)}
      </span>
      {entry.copied && <Pill status="copied" />}
      {entry.error && <Pill status="failed" />}
    </>
  );
  const renderBody = () => (
    <LongText source={row} name="text" text={entry.text} isMatch={isMatch}>
      {(text) => (entry.kind === "thinking" ? <Markdown text={text} /> : <Output text={text} />)}
    </LongText>
  );
  return (
    <Fold name={String(row.index)} isOpenByDefault={isMatch} summary={summary} renderBody={renderBody} />
  );
}

function CallSubAgents({ callId }: { callId: string }) {
  const subAgents = useContext(ThreadContext).store.subAgents.value.filter(({ call }) => call === callId);
  return subAgents.map((subAgent) => (
    <div key={subAgent.id} class="sub-agent" data-unmarked>
      <Fold
        name={`sub-agent ${subAgent.id}`}
        isOpenByDefault={false}
        summary={
          <>
            <span class="pill info">sub-agent</span>
            <span class="sub-agent-task">{getSubAgentLabel(subAgent)}</span>
          </>
        }
        renderBody={() => <NestedThread agent={subAgent.id} />}
      />
    </div>
  ));
}

export const getSubAgentLabel = ({ id, task }: SubAgent) => revealControls(task || id);

/** It is not virtualised, so it grows by a page on request. */
function NestedThread({ agent }: { agent: string }) {
  const parent = useContext(ThreadContext);
  const thread = parent.children.get(agent) ?? createThread(parent.id, agent);
  parent.children.set(agent, thread);
  const { store } = thread;
  const [maxCount, setMaxCount] = useState(NESTED_PAGE_SIZE);
  useEffect(() => {
    store.setRange(0, maxCount - 1);
    store.refresh();
  }, [store, maxCount]);
  const total = store.total.value;
  const rows = [...store.rows.value.values()].filter((row) => row.index < maxCount);
  return (
    <ThreadContext value={thread}>
      <ErrorMessage text={store.error.value} />
      <div>
        {rows.map((row) => (
          <EntryRow key={row.index} row={row} />
        ))}
      </div>
      {total !== null && (
        <div class="actions">
          {total > maxCount && (
            <Button variant="small" onClick={() => setMaxCount(maxCount + NESTED_PAGE_SIZE)}>
              Show more
            </Button>
          )}
          <a class="tag note" href={buildHref(["agent", parent.id], { agent })}>
            Open its {formatCount(total, "entry", "entries")}
          </a>
        </div>
      )}
    </ThreadContext>
  );
}
