// Every machine that shares the database. An agent is acted on from its own machine.

import { Server } from "lucide-preact";
import {
  type Column,
  EmptyState,
  Page,
  QueryResult,
  ReadErrors,
  Section,
  Table,
} from "../../components/layout.tsx";
import { Paginated } from "../../components/pagination.tsx";
import { AgentLink, Pill, StateLabel } from "../../components/text.tsx";
import type { FleetAgent, FleetRanking, Machine, RankedFleetAgent } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { capitalizeText, formatCompact, formatCount, formatDuration, sumTokens } from "../../lib/format.ts";

const QUERY_OPTIONS = { intervalMs: 5000 }; // other machines' rows come from the database, and not from the feed

const MACHINE_COLUMNS: Column<Machine>[] = [
  {
    heading: "Machine",
    class: "grow",
    renderCell: ({ machine, here }) => (
      <>
        <strong>{machine}</strong> {here && <span class="muted">this one</span>}
      </>
    ),
  },
  {
    heading: "Status",
    renderCell: ({ quiet }) => <Pill status={quiet ? "quiet" : "live"} tone={quiet ? "warn" : "good"} />,
  },
  { heading: "Sessions", class: "numeric", renderCell: ({ agents }) => agents },
  {
    heading: "Last heard",
    class: "wide numeric",
    renderCell: (row) => `${formatDuration(row.silentSeconds)} ago`,
  },
];

const buildAgentColumns = (machines: Machine[]): Column<FleetAgent>[] => [
  {
    heading: "Agent",
    class: "wraps",
    renderCell: (agent) => <FleetAgentName agent={agent} machines={machines} />,
  },
  { heading: "Machine", class: "wraps", renderCell: ({ machine }) => machine },
  {
    heading: "State",
    renderCell: ({ quiet, state }) =>
      quiet ? <span class="muted">not known</span> : <StateLabel state={state} />,
  },
  { heading: "Role", class: "wide", renderCell: ({ role }) => role },
  { heading: "Model", class: "wide wraps", renderCell: ({ model }) => model },
  { heading: "Silent", class: "wide numeric", renderCell: (agent) => formatDuration(agent.silentSeconds) },
  {
    heading: "Tokens",
    class: "wide numeric",
    renderCell: ({ tokens }) => tokens && formatCompact(sumTokens(tokens)),
  },
];

const getRowKey = (agent: FleetAgent | RankedFleetAgent) => `${agent.machine} ${getAgentKey(agent)}`;

export function FleetView() {
  const status = useQuery("service.status", {});
  return (
    <Page title="Fleet" subtitle="Every machine that shares your database.">
      <QueryResult query={status}>
        {({ sharedDatabase }) =>
          sharedDatabase ? (
            <Fleet />
          ) : (
            <div class="card">
              <EmptyState
                icon={Server}
                title="No shared database"
                help="Set `databaseUrl` in `~/.oko/config.toml` to a PostgreSQL database, on each machine. Their agents and rankings then show here. The agents of `oko hosts add` need none, and show in the other views."
              />
            </div>
          )
        }
      </QueryResult>
    </Page>
  );
}

function Fleet() {
  const agents = useQuery("fleet.agents", {}, QUERY_OPTIONS);
  const ranking = useQuery("fleet.attention", {}, QUERY_OPTIONS);
  return (
    <QueryResult query={agents}>
      {({ machines, sessions, unread }) => (
        <>
          <ReadErrors errors={unread} />
          <Section title="Needs attention">
            <QueryResult query={ranking}>{(value) => <RankedAgents {...value} />}</QueryResult>
          </Section>
          <Section title="Machines">
            <Table label="Machines" columns={MACHINE_COLUMNS} rows={machines} getKey={({ id }) => id} />
          </Section>
          {sessions.length > 0 && (
            <Section title="Agents">
              <Paginated rows={sessions}>
                {(rows) => (
                  <Table
                    label="Agents of the fleet"
                    columns={buildAgentColumns(machines)}
                    rows={rows}
                    getKey={getRowKey}
                  />
                )}
              </Paginated>
            </Section>
          )}
        </>
      )}
    </QueryResult>
  );
}

function RankedAgents({ agents, machines, examined, unread }: FleetRanking) {
  return (
    <>
      <ReadErrors errors={unread} />
      {agents.length ? (
        <Paginated rows={agents}>
          {(rows) => (
            <ul class="card records">
              {rows.map((agent) => (
                <li key={getRowKey(agent)}>
                  <div class="record-head">
                    <FleetAgentName agent={agent} machines={machines} />
                    <Pill status={agent.machine} tone="plain" />
                    {agent.quiet && <Pill status="quiet" tone="warn" />}
                  </div>
                  {agent.signs.map(({ sign, evidence }, index) => (
                    <p key={index} class="prose">
                      <strong>{capitalizeText(sign)}: </strong>
                      {revealControls(evidence)}
                    </p>
                  ))}
                </li>
              ))}
            </ul>
          )}
        </Paginated>
      ) : (
        <p class="card padded muted">
          {formatCount(examined, "live session")} examined, and none shows a sign.
        </p>
      )}
    </>
  );
}

function FleetAgentName({ agent, machines }: { agent: FleetAgent | RankedFleetAgent; machines: Machine[] }) {
  const isLocal = machines.some(({ machine, here }) => here && machine === agent.machine);
  const name = getAgentName(agent);
  return isLocal ? <AgentLink id={getAgentKey(agent)} name={name} /> : <strong>{name}</strong>;
}
