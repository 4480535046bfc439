// What the list and an item's page both say of a work item.

import { GitBranch } from "lucide-preact";
import { AgentLink, AgentState, DefectLink } from "../../components/text.tsx";
import type { WorkRow } from "../../feed/api.ts";
import { findAgent, getAgentKey } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCost, formatCount, formatPercent } from "../../lib/format.ts";
import { LineCounts } from "./parts.tsx";

export const getWorkTitle = (row: WorkRow) => revealControls(row.title ?? row.name ?? row.key);

/** An executor releases its item when it is ended, so the row may have no owner. */
export const findWorkAgent = (row: WorkRow) => findAgent(row.owner ?? row.name ?? "");

export function WorkFacts({ row }: { row: WorkRow }) {
  const agent = findWorkAgent(row);
  const commitCounts = [row.ahead && `${row.ahead} ahead`, row.behind && `${row.behind} behind`].filter(
    Boolean,
  );
  const cost = formatCost(row.cost, row.hasUnpriced);
  const context = formatPercent(agent?.contextPercent ?? null);
  return (
    <div class="work-facts">
      {row.id && <DefectLink id={row.id} />}
      {agent ? (
        <span>
          <AgentLink id={getAgentKey(agent)} name={row.name} /> <AgentState agent={agent} />
        </span>
      ) : (
        <span>{row.name ?? "no agent"}</span>
      )}
      {row.branch && (
        <span>
          <GitBranch />
          <code>
            {row.branch}
            {row.base && ` → ${row.base}`}
          </code>
        </span>
      )}
      {commitCounts.length > 0 && <span>{commitCounts.join(", ")}</span>}
      {row.diff && row.diff.files > 0 && (
        <span>
          {formatCount(row.diff.files, "file")} <LineCounts {...row.diff} />
        </span>
      )}
      {(row.owner || cost) && (
        <span title="An estimate at list prices">
          {cost ?? "cost unknown"}
          {row.budget !== null && ` of ${formatCost(row.budget)}`}
        </span>
      )}
      {context && <span>{context} of context</span>}
      {row.conflictsWith.length > 0 && (
        <span class="work-conflict">conflicts with {row.conflictsWith.join(", ")}</span>
      )}
      {row.pullRequest?.startsWith("https://") && (
        <a class="tag" href={row.pullRequest} target="_blank" rel="noreferrer">
          {row.pullRequest}
        </a>
      )}
    </div>
  );
}
