// One agent: its header, its pending inbox items, a pane, and the composer.

import "./agent.css";
import { ChevronRight } from "lucide-preact";
import { useState } from "preact/hooks";
import { CopyableCommand, ToggleGroup } from "../../components/buttons.tsx";
import { useViewTitle } from "../../components/layout.tsx";
import { usePagination } from "../../components/pagination.tsx";
import { AgentState } from "../../components/text.tsx";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, inboxItems, isPendingItem, type LiveAgent, runsInTerminal } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { quoteIdentifier } from "../../lib/format.ts";
import { createLazyComponent } from "../../lib/lazy.tsx";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { RoleMenu } from "../agents/role-menu.tsx";
import { ItemCard } from "../inbox/item-card.tsx";
import { sortItems } from "../inbox/kinds.ts";
import { useEvidenceRefresh } from "../inbox/sign.tsx";
import { AgentComposer } from "../send/composer.tsx";
import { InstructionsPane } from "../send/instructions.tsx";
import { SessionPane } from "../session/pane.tsx";
import { AgentActions } from "./actions.tsx";
import { AgentFacts, TeamLinks } from "./facts.tsx";
import { useFollowedAgent } from "./follow.ts";
import { ResumeButton } from "./resume.tsx";

const TerminalPane = createLazyComponent(async () => (await import("../terminal/pane.tsx")).TerminalPane);

const TAB_LABELS = { messages: "Messages", terminal: "Terminal", instructions: "Instructions" };
const INITIAL_ITEM_COUNT = 2;

type Tab = keyof typeof TAB_LABELS;

const parseTab = (name = "") =>
  name === "screen" ? "terminal" : Object.hasOwn(TAB_LABELS, name) ? (name as Tab) : null;

export function AgentView({ id, query }: Route) {
  const agent = useFollowedAgent(id, query.tab);
  const reference = agent ?? { session: id, terminal: null, name: null, title: null };
  const [key, name] = [getAgentKey(reference), getAgentName(reference)];
  useViewTitle(name);
  // It stays when the agent opens its first session, since a person may be typing in the terminal.
  const [defaultTab] = useState<Tab>(reference.session ? "messages" : "terminal");
  const tab = parseTab(query.tab) ?? defaultTab;
  return (
    <div class="agent-page">
      <header class="agent-head">
        <div class="heading">
          <a class="breadcrumb wide" href={buildHref(["agents"])}>
            Agents
          </a>
          <ChevronRight class="wide" />
          <h1>{name}</h1>
          {agent && <AgentState agent={agent} />}
        </div>
        {agent ? <AgentActions agent={agent} /> : <ResumeButton agent={reference} />}
        {agent && (
          <AgentFacts agent={agent}>
            {agent.cwd && <span class="mono">{revealControls(agent.cwd)}</span>}
            <TeamLinks agent={agent} />
          </AgentFacts>
        )}
      </header>
      <PendingItems agentKey={key} />
      <div class="card agent-body">
        <div class="agent-tabs">
          <ToggleGroup
            label="View"
            options={TAB_LABELS}
            selected={tab}
            onSelect={(tab) => replaceRoute(buildHref(["agent", id], { tab }))}
          />
          {agent && (
            <div class="agent-role wide">
              <RoleMenu agent={agent} />
            </div>
          )}
        </div>
        <div class="agent-pane">
          {tab === "messages" && <SessionPane key={key} id={key} query={query} />}
          {tab === "terminal" && <TerminalPane id={key} />}
          {tab === "instructions" && <InstructionsPane key={key} id={key} />}
        </div>
        <div class="agent-foot">{agent && <Footer agent={agent} />}</div>
      </div>
    </div>
  );
}

function PendingItems({ agentKey }: { agentKey: string }) {
  useEvidenceRefresh();
  const agentItems = inboxItems.value
    .values()
    .filter((item) => getAgentKey(item) === agentKey && isPendingItem(item));
  const [items, moreButton] = usePagination(sortItems(agentItems), INITIAL_ITEM_COUNT);
  return items.length ? (
    <section aria-label="Pending items">
      <ol class="stack">
        {items.map((item) => (
          <ItemCard key={item.id} item={item} placement="agent" />
        ))}
      </ol>
      {moreButton}
    </section>
  ) : null;
}

function Footer({ agent }: { agent: LiveAgent }) {
  if (agent.quiet) return <p class="note">{agent.host} is not connected, so this is its last known state.</p>;
  if (runsInTerminal(agent)) return <AgentComposer agent={agent} />;
  if (agent.state === "ended" || !agent.session) return null;
  return (
    <div class="advice">
      <p>
        It runs outside Oko, which writes only to its own terminals. Once you have closed it, continue it
        with:
      </p>
      <CopyableCommand command={`oko sessions resume ${quoteIdentifier(agent.session)}`} />
    </div>
  );
}
