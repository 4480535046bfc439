// Cost by day, model and work item, and each live session's context use and limits.

import { ChartColumn } from "lucide-preact";
import { ToggleGroup } from "../../components/buttons.tsx";
import { EmptyState, Page, QueryResult, ReadErrors, Section } from "../../components/layout.tsx";
import type { GroupBy, UsageResponse } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { workRows } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { formatCompact, sumTokens } from "../../lib/format.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { BarChart, DayChart, formatRowCost } from "./charts.tsx";
import { type CostRow, formatDayKey, getLocalMidnight, mergeRows } from "./rows.ts";
import { LiveSessions } from "./sessions.tsx";
import "./usage.css";

const REFRESH_INTERVAL_MS = 15_000;
const PERIOD_LABELS = { "1d": "Today", "7d": "7 days", "30d": "30 days", "90d": "90 days", all: "All" };

type Period = keyof typeof PERIOD_LABELS;

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();

const useReport = (by: GroupBy, since: Date | null) =>
  useQuery(
    "usage.report",
    { by, since: since?.toISOString(), timeZone },
    { intervalMs: REFRESH_INTERVAL_MS },
  );

export function UsageView({ query }: Route) {
  const period = (Object.hasOwn(PERIOD_LABELS, query.period ?? "") ? query.period : "30d") as Period;
  const since = period === "all" ? null : getLocalMidnight(new Date(), 1 - Number.parseInt(period, 10));
  const [byDay, byModel, byWork] = [
    useReport("day", since),
    useReport("model", since),
    useReport("work", since),
  ];
  const periodSelector = (
    <ToggleGroup
      label="Period"
      options={PERIOD_LABELS}
      selected={period}
      onSelect={(value) => replaceRoute(buildHref(["usage"], { period: value }))}
    />
  );
  return (
    <Page
      title="Usage"
      subtitle="Each cost is an estimate at list prices, and not a bill."
      actions={periodSelector}
    >
      <QueryResult query={byDay}>
        {(report) => (
          <>
            <ReadErrors errors={report.unread} />
            {report.rows.length ? (
              <>
                <Totals report={report} />
                <Section title="By day">
                  <DayChart rows={mergeRows(report.rows)} firstDay={since && formatDayKey(since)} />
                </Section>
                <div class="usage-columns">
                  <Section title="By model">
                    <QueryResult query={byModel}>
                      {({ rows }) => (
                        <BarChart
                          label="Cost by model"
                          heading="Model"
                          rows={mergeRows(rows)}
                          renderName={renderModel}
                        />
                      )}
                    </QueryResult>
                  </Section>
                  <Section title="By work item">
                    <QueryResult query={byWork}>
                      {({ rows }) => (
                        <BarChart
                          label="Cost by work item"
                          heading="Item"
                          rows={mergeRows(rows)}
                          renderName={renderItem}
                        />
                      )}
                    </QueryResult>
                  </Section>
                </div>
              </>
            ) : (
              <EmptyState icon={ChartColumn} title="No requests in this period" />
            )}
            <LiveSessions limits={report.limits} />
          </>
        )}
      </QueryResult>
    </Page>
  );
}

function Totals({ report: { total, unpriced } }: { report: UsageResponse }) {
  return (
    <div class="usage-totals">
      <p>
        <strong>{formatRowCost({ cost: total.cost, hasUnpriced: unpriced.length > 0 })}</strong> cost
      </p>
      <p>
        <strong>{formatCompact(sumTokens(total.tokens))}</strong> tokens
      </p>
      {unpriced.length > 0 && (
        <p class="note">
          No price is known for {revealControls(unpriced.join(", "))}. A cost with + omits that usage.
        </p>
      )}
    </div>
  );
}

const renderModel = ({ key }: CostRow) => revealControls(key ?? "unknown");

function renderItem({ key, name }: CostRow) {
  if (key === null) return <span class="muted">No work item</span>;
  const page = workRows.value.values().some((row) => row.id === key) ? "work" : "defects";
  return (
    <a class="row-target" href={buildHref([page, key])}>
      <span class="tag">{key}</span> {revealControls(name ?? "")}
    </a>
  );
}
