// One match: its agent, its time, and an excerpt with the terms marked.

import { Pill, Timestamp } from "../../components/text.tsx";
import type { Kind, SearchMatch } from "../../feed/api.ts";
import { getAgentName } from "../../feed/names.ts";
import { parseAnsi } from "../../lib/ansi.ts";
import { restoreControls, revealControls } from "../../lib/controls.ts";
import { buildHref } from "../../lib/routes.ts";
import { findTermSpans } from "../../lib/search-terms.ts";

const KIND_LABELS: Partial<Record<Kind, string>> = {
  user: "message",
  assistant: "answer",
  tool_result: "result",
  meta: "harness",
};

export function MatchRow({ match, terms }: { match: SearchMatch; terms: string[] }) {
  const { session, at, kind, agent, checksum, host } = match;
  const href = buildHref(["agent", session], {
    agent,
    at,
    entry: checksum?.toString(),
    terms: terms.join("\n"),
  });
  const spans = parseAnsi(host ? restoreControls(match.text) : match.text);
  return (
    <li class="match">
      <div class="record-head">
        <a class="agent-link row-target" href={href}>
          {getAgentName(match)}
        </a>
        <Pill status={KIND_LABELS[kind] ?? kind.replace("_", " ")} />
        {agent && <Pill status="sub-agent" tone="info" />}
        {match.copied && <Pill status="copied" />}
        <Timestamp at={at} />
      </div>
      <MarkedText text={spans.map((span) => span.text).join("")} terms={terms} />
    </li>
  );
}

function MarkedText({ text, terms }: { text: string; terms: string[] }) {
  const spans = findTermSpans(text, terms);
  return (
    <p class="prose">
      {spans.flatMap(({ start, end }, index) => [
        revealControls(text.slice(spans[index - 1]?.end ?? 0, start)),
        <mark key={start}>{revealControls(text.slice(start, end))}</mark>,
      ])}
      {revealControls(text.slice(spans.at(-1)?.end ?? 0))}
    </p>
  );
}
