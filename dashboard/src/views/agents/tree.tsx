// Every agent, with executors under their supervisors.

import { Bot, Search, TriangleAlert } from "lucide-preact";
import { useState } from "preact/hooks";
import { MoveGuard } from "../../components/guard.tsx";
import { type Column, EmptyState, Section, Table } from "../../components/layout.tsx";
import { usePagination } from "../../components/pagination.tsx";
import { AgentState, ElapsedTime } from "../../components/text.tsx";
import { getAgentName } from "../../feed/names.ts";
import { agents, getAgentKey, type LiveAgent, ranking, runsInTerminal } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCost, formatPercent, getBasename } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { AgentFacts, describeModel, TokenCount, WorkItemLink } from "../agent/facts.tsx";
import { ResumeButton } from "../agent/resume.tsx";
import { RoleMenu } from "./role-menu.tsx";

const INITIAL_ROW_COUNT = 25;

type Row = { agent: LiveAgent; branchClass: string };

const COLUMNS: Column<Row>[] = [
  { heading: "Agent", class: "grow", renderCell: ({ agent }) => <NameCell agent={agent} /> },
  { heading: "State", renderCell: ({ agent }) => <StateCell agent={agent} /> },
  { heading: "Model", class: "figure", renderCell: ({ agent }) => describeModel(agent) },
  { heading: "Work", class: "figure", renderCell: ({ agent }) => <WorkItemLink agent={agent} /> },
  {
    heading: "Silent",
    class: "figure numeric",
    renderCell: ({ agent }) => <ElapsedTime since={agent.lastActiveAt} />,
  },
  { heading: "Tokens", class: "figure numeric", renderCell: ({ agent }) => <TokenCount agent={agent} /> },
  {
    heading: "Context",
    class: "figure numeric",
    renderCell: ({ agent }) => formatPercent(agent.contextPercent),
  },
  {
    heading: "Cost",
    class: "figure numeric",
    renderCell: ({ agent }) => formatCost(agent.cost, agent.hasUnpriced),
  },
  { heading: "Role", renderCell: ({ agent }) => <RoleMenu agent={agent} /> },
];

const nameCollator = new Intl.Collator("en", { numeric: true });

export function SupervisionTree() {
  const filter = getStoredSignal("agent filter", "");
  const [initialActivityTimes] = useState(() => new Map<string, number>());
  const [rows, moreButton] = usePagination(listRows(filter.value, initialActivityTimes), INITIAL_ROW_COUNT);
  const filterInput = (
    <input
      class="agent-filter"
      type="search"
      placeholder="Filter"
      aria-label="Filter the agents"
      value={filter.value}
      onInput={({ currentTarget }) => {
        filter.value = currentTarget.value;
      }}
    />
  );
  const getKey = (row: Row) => getAgentKey(row.agent);
  return (
    <Section title="Supervision" extras={agents.value.size > 0 && filterInput}>
      {rows.length ? (
        <div class="agent-tree">
          <MoveGuard signature={rows.map(getKey).join()}>
            <Table
              label="Agents"
              columns={COLUMNS}
              rows={rows}
              getKey={getKey}
              getRowClass={(row) => row.branchClass}
            />
          </MoveGuard>
        </div>
      ) : (
        <div class="card">
          {agents.value.size ? (
            <EmptyState
              icon={Search}
              title="No agent matches"
              help="The filter looks at names, titles, models, directories, roles, states and work items."
            />
          ) : (
            <EmptyState
              icon={Bot}
              title="No agents yet"
              help="Any session of a supported agent CLI on this machine appears here. To start one that Oko can also write to:"
              command="oko new"
            />
          )}
        </div>
      )}
      {moreButton}
    </Section>
  );
}

/** A supervisor stays while any of its executors matches. Activity does not reorder the rows. */
function listRows(filter: string, initialActivityTimes: Map<string, number>): Row[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  function isMatch({ name, title, session, model, harness, cwd, role, state, work, host }: LiveAgent) {
    if (!words.length) return true;
    const text = [name, title, session, model, harness, cwd, role, state, work, host].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  }
  const agentsBySupervisor = Map.groupBy(agents.value.values(), ({ supervisor }) =>
    supervisor && agents.value.has(supervisor) ? supervisor : null,
  );
  const roots = (agentsBySupervisor.get(null) ?? []).map((agent) => {
    const key = getAgentKey(agent);
    const activityTime = initialActivityTimes.get(key) ?? agent.lastActiveAt;
    initialActivityTimes.set(key, activityTime);
    return { agent, key, activityTime, priority: (agent.role ? 2 : 0) + Number(runsInTerminal(agent)) };
  });
  roots.sort((left, right) => right.priority - left.priority || right.activityTime - left.activityTime);
  return roots.flatMap(({ agent, key }) => {
    const executors = (agentsBySupervisor.get(key) ?? [])
      .filter(isMatch)
      .sort((left, right) => nameCollator.compare(getAgentName(left), getAgentName(right)))
      .map((executor, index, { length }) => ({
        agent: executor,
        branchClass: index === length - 1 ? "branch last" : "branch",
      }));
    return executors.length || isMatch(agent) ? [{ agent, branchClass: "" }, ...executors] : [];
  });
}

function NameCell({ agent }: { agent: LiveAgent }) {
  const key = getAgentKey(agent);
  const rankedAgent = ranking.value?.agents.find((ranked) => getAgentKey(ranked) === key);
  const sign = rankedAgent?.signs.find((sign) => !sign.snoozedUntil)?.sign;
  // An executor's title is the start of its first instruction, which its whole team shares.
  const title = agent.name && !agent.supervisor ? agent.title : null;
  const sharesDirectory = agent.cwd === agents.value.get(agent.supervisor ?? "")?.cwd;
  const detail = title ?? (agent.cwd && !sharesDirectory ? getBasename(agent.cwd) : "");
  return (
    <>
      <div class="agent-name">
        <a class="agent-link row-target" href={buildHref(["agent", key])}>
          {getAgentName(agent)}
        </a>
        {sign && (
          <span class="agent-flag" role="img" aria-label={sign} title={sign}>
            <TriangleAlert />
          </span>
        )}
        <span class="agent-detail wide" title={detail}>
          {revealControls(detail)}
        </span>
      </div>
      <AgentFacts agent={agent} />
    </>
  );
}

function StateCell({ agent }: { agent: LiveAgent }) {
  return (
    <div class="agent-state">
      <AgentState agent={agent} />
      {agent.stateBasis && <span class="note">({agent.stateBasis})</span>}
      <ResumeButton agent={agent} isSmall />
    </div>
  );
}
