// The operator's standing rules and rulings, quoted verbatim.

import { ScrollText } from "lucide-preact";
import { Button, CopyableCommand, WritableOnly } from "../../components/buttons.tsx";
import { openFormDialog } from "../../components/dialogs.tsx";
import {
  EmptyState,
  ErrorMessage,
  Page,
  QueryResult,
  ReadErrors,
  Section,
} from "../../components/layout.tsx";
import { AgentLink, Pill, Timestamp } from "../../components/text.tsx";
import { showToast } from "../../components/toasts.tsx";
import type { ListRulingsResponse, Rule, StandingRules } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCount } from "../../lib/format.ts";

const QUERY_OPTIONS = { intervalMs: 10_000 }; // the feed has no event for a rule or a ruling

export function RulesView() {
  const rules = useQuery("tasks.rules", { all: true }, QUERY_OPTIONS);
  const rulings = useQuery("rulings.list", {}, QUERY_OPTIONS);
  return (
    <Page title="Rules" subtitle="What you said once, and what holds since: in its repository, or globally.">
      <Section title="Standing rules">
        <QueryResult query={rules}>
          {(value) => <RuleList {...value} onWithdrawn={rules.refresh} />}
        </QueryResult>
      </Section>
      <Section title="Rulings">
        <QueryResult query={rulings}>{(value) => <RulingList {...value} />}</QueryResult>
      </Section>
    </Page>
  );
}

function RuleList({ rules, unstored, onWithdrawn }: StandingRules & { onWithdrawn: () => void }) {
  return (
    <>
      {unstored.length > 0 && (
        <ErrorMessage text="Some rules are left out until `oko tasks sweep` stores their messages." />
      )}
      {rules.length ? (
        <ul class="card records">
          {rules.map((rule) => (
            <RuleItem key={`${rule.session} ${rule.number}`} rule={rule} onWithdrawn={onWithdrawn} />
          ))}
        </ul>
      ) : (
        <div class="card">
          <EmptyState
            icon={ScrollText}
            title="No standing rules"
            help="When you tell an agent something that should always hold, the model or the agent marks it as a rule. You can also add one:"
            command='oko rules add "Never push to main"'
          />
        </div>
      )}
    </>
  );
}

function RuleItem({ rule, onWithdrawn }: { rule: Rule; onWithdrawn: () => void }) {
  const { session, number, repository } = rule;

  async function withdrawRule() {
    const { elsewhere } = await callMethod("tasks.withdraw", { session, number });
    onWithdrawn();
    if (elsewhere.length) {
      showToast(
        `The same words still stand elsewhere, as ${formatCount(elsewhere.length, "rule")} listed here.`,
        "bad",
      );
    }
  }

  const confirmWithdrawal = () =>
    openFormDialog({
      title: "Withdraw this rule?",
      help: "Agents are no longer told it, nor its repeats in the same repository. The message stays on record.",
      confirmLabel: "Withdraw",
      isDestructive: true,
      onSubmit: withdrawRule,
    });

  return (
    <li class="quoted">
      <p class="prose">{revealControls(rule.text)}</p>
      <WritableOnly>
        <Button variant="small" onClick={confirmWithdrawal}>
          Withdraw…
        </Button>
      </WritableOnly>
      <div class="record-head">
        {rule.scope === "global" || !repository ? (
          <Pill status="global" tone="warn" />
        ) : (
          <Pill status={repository.remote ?? repository.path} tone="info" />
        )}
        <span class="note">
          to <AgentLink id={session} />, message {number}
          {rule.cwd && ` · ${rule.cwd}`} · read by <AgentLink id={rule.reader} />
        </span>
        <Timestamp at={rule.at} />
      </div>
    </li>
  );
}

function RulingList({ rulings, hooks, unread }: ListRulingsResponse) {
  const unboundHooks = hooks.flatMap(({ hook, command }) => (command ? { hook, command } : []));
  return (
    <>
      <ReadErrors errors={unread} />
      {rulings.length + unboundHooks.length ? (
        <ul class="card records">
          {unboundHooks.map(({ hook, command }) => (
            <li key={hook}>
              <div class="record-head">
                <Pill status="no ruling" tone="warn" />
                The blocking hook {hook}
              </div>
              <CopyableCommand command={command} />
            </li>
          ))}
          {rulings.map(({ id, said, saidAt, subjects }) => (
            <li key={id} class="quoted">
              <p class="prose">{revealControls(said)}</p>
              <div class="record-head">
                <span class="muted">{id}</span>
                {subjects.map((subject) => (
                  <Pill key={subject} status={subject} tone="info" />
                ))}
                <Timestamp at={saidAt} />
              </div>
            </li>
          ))}
        </ul>
      ) : (
        <div class="card">
          <EmptyState
            icon={ScrollText}
            title="No rulings"
            help="A ruling is a decision of yours. Every text for an executor is compared with those in force."
            command='oko rulings record --text "Never use ssh" --subject no-ssh --by operator'
          />
        </div>
      )}
    </>
  );
}
