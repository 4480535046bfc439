// The live sessions, each with its context use and its provider's usage limits.

import { Section } from "../../components/layout.tsx";
import { AgentLink, AgentState, ElapsedTime } from "../../components/text.tsx";
import type { Agent, UsageLimit } from "../../feed/api.ts";
import { getAgentName } from "../../feed/names.ts";
import { agents, getAgentKey, type LiveAgent, runsInTerminal } from "../../feed/store.ts";
import { formatPercent, formatTime } from "../../lib/format.ts";
import { Bar, formatRowCost } from "./charts.tsx";

const EXTERNAL_SESSION_TIMEOUT_MS = 2 * 3600_000;
const WARNING_PERCENT = 75;
const CRITICAL_PERCENT = 90;

/** A session outside Oko may have ended with no record of that. */
const isLive = (agent: LiveAgent) =>
  runsInTerminal(agent) ||
  (agent.state !== "ended" && Date.now() - agent.lastActiveAt < EXTERNAL_SESSION_TIMEOUT_MS);

/** A limit belongs to one harness's account on one machine. */
const getAccountName = ({ harness, host }: Agent | UsageLimit) =>
  host ? `${harness}@${host}` : `${harness}`;

export function LiveSessions({ limits }: { limits: readonly UsageLimit[] }) {
  const liveAgents = [...agents.value.values()]
    .filter(isLive)
    .sort((left, right) => getAgentName(left).localeCompare(getAgentName(right)));
  const limitsByAccount = Map.groupBy(limits, getAccountName);
  const usedAccounts = new Set(liveAgents.map(getAccountName));
  const otherAccounts = [...limitsByAccount].filter(([account]) => !usedAccounts.has(account));
  if (!liveAgents.length && !otherAccounts.length) return null;
  return (
    <Section title="Context and limits">
      <ul class="card records usage-sessions">
        {liveAgents.map((agent) => (
          <li key={getAgentKey(agent)}>
            <div>
              <div class="record-head">
                <AgentLink id={getAgentKey(agent)} />
                <AgentState agent={agent} />
              </div>
              <p class="note">
                {[agent.harness, agent.model, `cost ${formatRowCost(agent)}`].filter(Boolean).join(" · ")}
              </p>
            </div>
            <Meter
              label="Context"
              percent={agent.contextPercent}
              text={formatPercent(agent.contextPercent)}
            />
            <LimitMeters limits={limitsByAccount.get(getAccountName(agent))} />
          </li>
        ))}
        {otherAccounts.map(([account, accountLimits]) => (
          <li key={account}>
            <div>
              <strong>{account}</strong>
              <p class="note">No live session</p>
            </div>
            <div class="wide" />
            <LimitMeters limits={accountLimits} />
          </li>
        ))}
      </ul>
    </Section>
  );
}

function LimitMeters({ limits }: { limits: UsageLimit[] | undefined }) {
  if (!limits) return <Meter label="Limits" percent={null} text={null} />;
  return (
    <div class="limit-meters">
      {limits.map(({ window, usedPercent, resetsAt, reportedAt }) => (
        <div key={window}>
          <Meter label={`${window} limit`} percent={usedPercent} text={`${Math.round(usedPercent)}%`} />
          <p class="note">
            Resets {resetsAt ? formatTime(resetsAt) : "at an unknown time"}
            <br />
            Reported <ElapsedTime since={Date.parse(reportedAt)} /> ago
          </p>
        </div>
      ))}
    </div>
  );
}

function Meter({ label, percent, text }: { label: string; percent: number | null; text: string | null }) {
  const tone =
    (percent ?? 0) >= CRITICAL_PERCENT ? "bad" : (percent ?? 0) >= WARNING_PERCENT ? "warn" : "info";
  return (
    <div class="usage-meter">
      <span class="muted">{label}</span> <span class={text ? "" : "muted"}>{text ?? "unknown"}</span>
      {percent !== null && <Bar fraction={percent / 100} tone={tone} />}
    </div>
  );
}
