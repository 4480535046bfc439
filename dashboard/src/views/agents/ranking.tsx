// The ranking: each agent that shows a sign, with the evidence and the action.

import "../inbox/inbox.css";
import { Check } from "lucide-preact";
import { GuardedCard } from "../../components/guard.tsx";
import { Section } from "../../components/layout.tsx";
import { usePagination } from "../../components/pagination.tsx";
import { AgentLink, StateLabel } from "../../components/text.tsx";
import type { InboxItem, RankedAgent, Sign } from "../../feed/api.ts";
import { getAgentName, getNameById } from "../../feed/names.ts";
import { getAgentKey, inboxItems, ranking } from "../../feed/store.ts";
import { capitalizeText, formatCount, formatTime } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { VerbatimText } from "../inbox/agent-text.tsx";
import { splitRequest } from "../inbox/item-text.ts";
import { DIALOG_SIGN, SignActions, SignEvidence, SnoozeMenu, useEvidenceRefresh } from "../inbox/sign.tsx";
import { hasUnreadSources, SourceErrors } from "../inbox/source-errors.tsx";

const INITIAL_CARD_COUNT = 3;

export function Ranking() {
  useEvidenceRefresh();
  const rankedAgents = ranking.value?.agents ?? [];
  const [visibleAgents, moreButton] = usePagination(rankedAgents, INITIAL_CARD_COUNT);
  const flaggedCount = rankedAgents.filter((agent) => !agent.snoozed).length;
  return (
    <Section title="Needs attention" extras={flaggedCount > 0 && <span class="badge">{flaggedCount}</span>}>
      <SourceErrors />
      {rankedAgents.length ? (
        <ol class="stack">
          {visibleAgents.map((agent, index) => (
            <RankedCard key={getAgentKey(agent)} agent={agent} rank={index + 1} />
          ))}
        </ol>
      ) : (
        <NoSigns />
      )}
      {moreButton}
    </Section>
  );
}

function NoSigns() {
  if (!ranking.value) return <p class="loading">Reading the transcripts…</p>;
  const { examined } = ranking.value;
  return (
    <p class="card no-signs">
      <Check />
      <span>
        <strong>
          {hasUnreadSources.value ? "No sign in what could be read." : "No agent shows a sign."}
        </strong>{" "}
        {examined
          ? `${formatCount(examined, "live session")} examined.`
          : "No session has been active lately."}
      </span>
    </p>
  );
}

function RankedCard({ agent, rank }: { agent: RankedAgent; rank: number }) {
  const name = getAgentName(agent);
  const role = agent.supervisor ? `executor of ${getNameById(agent.supervisor)}` : agent.role;
  const dialogItem = inboxItems.value
    .values()
    .find((item) => item.dialog && getAgentKey(item) === getAgentKey(agent));
  const signature = [rank, dialogItem?.id, ...agent.signs.map((sign) => sign.command)].join();
  return (
    <GuardedCard class="ranked-agent" label={name} signature={signature}>
      <p class="item-title">
        <AgentLink id={getAgentKey(agent)} name={name} />
        <StateLabel state={agent.state} />
        <span class="note">{[role, agent.model].filter(Boolean).join(" · ")}</span>
      </p>
      {agent.signs.map((sign) => (
        <div key={sign.sign} class="ranked-sign">
          <SignName sign={sign} />
          {sign.sign === DIALOG_SIGN && dialogItem ? (
            <>
              <VerbatimText text={describeRequest(dialogItem)} />
              <div class="actions">
                <a class="button primary" href={buildHref(["inbox", dialogItem.id])}>
                  Open the request
                </a>
                <SnoozeMenu agent={agent} sign={sign} />
              </div>
            </>
          ) : (
            <>
              <SignEvidence sign={sign.sign} text={sign.evidence} />
              <SignActions agent={agent} sign={sign} />
            </>
          )}
        </div>
      ))}
    </GuardedCard>
  );
}

/** A whole command, and of an edit only what precedes its diff. */
function describeRequest({ kind, dialog, summary }: InboxItem) {
  const [block] = kind === "permission" && dialog ? splitRequest(dialog.request) : [];
  return block && "text" in block ? block.text : summary;
}

function SignName({ sign: { sign, snoozedUntil } }: { sign: Sign }) {
  return (
    <p class={`sign-name ${snoozedUntil ? "plain" : "warn"}`}>
      {capitalizeText(sign)}
      {snoozedUntil && ` (snoozed until ${formatTime(snoozedUntil)})`}
    </p>
  );
}
