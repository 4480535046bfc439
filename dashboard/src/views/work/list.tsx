// Every unfinished work item and every worktree, on all machines.

import { GitBranch } from "lucide-preact";
import { EmptyState, ErrorMessage, Page } from "../../components/layout.tsx";
import type { WorkRow } from "../../feed/api.ts";
import { workRows } from "../../feed/store.ts";
import { formatCount } from "../../lib/format.ts";
import { buildHref } from "../../lib/routes.ts";
import { getWorkTitle, WorkFacts } from "./facts.tsx";
import { NewTaskButton } from "./new-task.tsx";
import { outcomes } from "./operations.ts";
import { OutcomeNotice } from "./outcome.tsx";
import { StatusPills } from "./parts.tsx";

/** The order depends on no state, so a row does not move when its state changes. */
const compareRows = (left: WorkRow, right: WorkRow) =>
  (left.host ?? "").localeCompare(right.host ?? "") ||
  Number(left.id === null) - Number(right.id === null) ||
  (left.id ?? left.key).localeCompare(right.id ?? right.key, "en", { numeric: true });

export function WorkList() {
  const rows = [...workRows.value.values()].sort(compareRows);
  const recoverableKeys = Object.keys(outcomes.value).filter((key) => outcomes.value[key]?.recoveryCommand);
  return (
    <Page
      title="Work"
      subtitle={rows.length > 0 && formatCount(rows.length, "item")}
      actions={<NewTaskButton />}
    >
      {recoverableKeys.map((key) => (
        <OutcomeNotice key={key} workKey={key} />
      ))}
      {rows.length ? (
        <ul class="card records work-list" aria-label="Work items">
          {rows.map((row) => (
            <li key={row.key}>
              <div class="record-head">
                <a class="row-target work-title" href={buildHref(["work", row.key])}>
                  {getWorkTitle(row)}
                </a>
                <StatusPills row={row} />
              </div>
              <WorkFacts row={row} />
              <ErrorMessage text={row.failure} />
            </li>
          ))}
        </ul>
      ) : (
        <EmptyState
          icon={GitBranch}
          title="No work in progress"
          help="A task gets its own agent, worktree and branch. You review its diff here, and merge it."
          command='oko new "Fix the parser"'
        />
      )}
    </Page>
  );
}
