// What is known about an agent, for its header, its details and its row.

import type { ComponentChildren } from "preact";
import { FieldList } from "../../components/layout.tsx";
import { AgentLink, DefectLink, ElapsedTime } from "../../components/text.tsx";
import type { Agent } from "../../feed/api.ts";
import { getNameById } from "../../feed/names.ts";
import { getAgentKey, type LiveAgent, listExecutors, workRows } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCompact, formatCost, formatNumber, formatPercent, sumTokens } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import "./facts.css";

type AgentProps = { agent: LiveAgent };

export const describeModel = ({ harness, model }: Agent) =>
  [...new Set([harness, model])].filter(Boolean).join(" ");

export function WorkItemLink({ agent }: AgentProps) {
  if (!agent.work) return null;
  const row = workRows.value.values().find((row) => row.id === agent.work);
  if (!row) return <DefectLink id={agent.work} />;
  return (
    <a class="tag" href={buildHref(["work", row.key])} title={row.title ?? undefined}>
      {agent.work}
    </a>
  );
}

export function TokenCount({ agent: { tokens } }: AgentProps) {
  return tokens && <span title={describeTokens(tokens)}>{formatCompact(sumTokens(tokens))}</span>;
}

function describeTokens({ input, output, cacheRead, cacheWrite }: NonNullable<Agent["tokens"]>) {
  return Object.entries({
    in: input,
    out: output,
    "read from the cache": cacheRead,
    "written to it": cacheWrite,
  })
    .map(([label, count]) => `${formatNumber(count)} ${label}`)
    .join(", ");
}

/** One line, which wraps. `children` precede the figures. */
export function AgentFacts({ agent, children }: AgentProps & { children?: ComponentChildren }) {
  const cost = formatCost(agent.cost, agent.hasUnpriced);
  return (
    <div class="agent-facts">
      <WorkItemLink agent={agent} />
      <span>{describeModel(agent)}</span>
      {children}
      <span>
        silent <ElapsedTime since={agent.lastActiveAt} />
      </span>
      {sumTokens(agent.tokens) > 0 && (
        <span>
          <TokenCount agent={agent} /> tokens
        </span>
      )}
      {agent.contextPercent !== null && <span>context {formatPercent(agent.contextPercent)}</span>}
      {cost && <span>{cost}</span>}
    </div>
  );
}

export function TeamLinks({ agent }: AgentProps) {
  const executors = listExecutors(getAgentKey(agent)).map(getAgentKey);
  const keys = agent.supervisor ? [agent.supervisor] : executors;
  return keys.length ? (
    <span>
      {agent.supervisor ? "under " : "supervises "}
      {keys.map((key, index) => [index > 0 && ", ", <AgentLink key={key} id={key} />])}
    </span>
  ) : null;
}

export function AgentDetails({ agent }: AgentProps) {
  const renderCode = (text: string | null) => text && <span class="mono">{revealControls(text)}</span>;
  return (
    <FieldList
      fields={{
        Title: agent.title && revealControls(agent.title),
        Host: agent.host,
        Harness: agent.harness,
        Model: agent.model,
        "State from": agent.stateBasis,
        Role: agent.supervisor ? `executor of ${getNameById(agent.supervisor)}` : agent.role,
        Tokens: agent.tokens && describeTokens(agent.tokens),
        Directory: renderCode(agent.cwd),
        Session: renderCode(agent.session),
        Terminal: renderCode(agent.terminal),
      }}
    />
  );
}
