// Cost as columns by day, and as bars by model or work item. Each chart has a table of its values.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Button } from "../../components/buttons.tsx";
import { type Column, Table } from "../../components/layout.tsx";
import { formatCompact, formatCost, formatDate } from "../../lib/format.ts";
import { type CostRow, formatDayKey, getAxisMaximum, listDayKeys, parseDayKey } from "./rows.ts";

const MAX_CHART_DAY_COUNT = 366;
const INITIAL_BAR_COUNT = 8;
const AXIS_FRACTIONS = [1, 0.5, 0];

export const formatRowCost = (row: Pick<CostRow, "cost" | "hasUnpriced">) =>
  formatCost(row.cost, row.hasUnpriced) ?? "unknown";

const formatDay = (key: string) => formatDate(parseDayKey(key), { month: "short", day: "numeric" });

const VALUE_COLUMNS: Column<CostRow>[] = [
  { heading: "Tokens", class: "numeric", renderCell: (row) => formatCompact(row.tokenCount) },
  { heading: "Cost", class: "numeric", renderCell: formatRowCost },
];

const getRowKey = (row: CostRow) => row.key ?? "";

/** With no `firstDay`, it starts at the first row. A day with no request has no column. */
export function DayChart({ rows, firstDay }: { rows: CostRow[]; firstDay: string | null }) {
  const [hoveredDay, setHoveredDay] = useState<string | null>(null);
  const today = formatDayKey(new Date());
  const days = listDayKeys(firstDay ?? rows[0]?.key ?? today, today, MAX_CHART_DAY_COUNT);
  const rowsByDay = new Map(rows.map((row) => [row.key, row]));
  const maximum = getAxisMaximum(Math.max(0, ...days.map((day) => rowsByDay.get(day)?.cost ?? 0)));
  const hoveredRow = hoveredDay && rowsByDay.get(hoveredDay);
  const dayRange = `${formatDay(days[0] ?? today)} to ${formatDay(today)}`;
  return (
    <div class="card day-chart">
      <p class="note day-readout">
        {hoveredDay
          ? `${formatDay(hoveredDay)}: ${hoveredRow ? formatRowCost(hoveredRow) : "no requests"}`
          : dayRange}
      </p>
      <div class="day-plot">
        <div class="cost-axis" aria-hidden="true">
          {AXIS_FRACTIONS.map((fraction) => (
            <span key={fraction}>${(maximum * fraction).toFixed(maximum < 2 ? 2 : 0)}</span>
          ))}
        </div>
        <svg
          role="img"
          aria-label={`Cost by day, ${dayRange}. The table has its values.`}
          viewBox={`0 0 ${days.length} 1`}
          preserveAspectRatio="none"
          onPointerLeave={({ pointerType }) => pointerType === "mouse" && setHoveredDay(null)}
        >
          {AXIS_FRACTIONS.map((fraction) => (
            <line key={fraction} x2={days.length} y1={fraction} y2={fraction} />
          ))}
          {days.map((day, index) => {
            const row = rowsByDay.get(day);
            const height = row?.cost === null ? 1 : Math.max((row?.cost ?? 0) / maximum, 0.01);
            return (
              <g key={day} onPointerEnter={() => setHoveredDay(day)}>
                <rect class="day-band" x={index} width={1} height={1} />
                {row && (
                  <rect
                    class={row.cost === null ? "unknown-cost" : "day-cost"}
                    x={index + 0.15}
                    width={0.7}
                    y={1 - height}
                    height={height}
                  />
                )}
              </g>
            );
          })}
        </svg>
        <div class="day-axis" aria-hidden="true">
          <span>{formatDay(days[0] ?? today)}</span>
          {rows.some((row) => row.cost === null) && <span>dashed: cost unknown</span>}
          <span>{formatDay(today)}</span>
        </div>
      </div>
      <details>
        <summary>Table</summary>
        <Table
          label="Cost by day"
          columns={[{ heading: "Day", class: "grow", renderCell: getRowKey }, ...VALUE_COLUMNS]}
          rows={rows.toReversed()}
          getKey={getRowKey}
        />
      </details>
    </div>
  );
}

export function Bar({ fraction, tone = "" }: { fraction: number; tone?: string }) {
  return (
    <svg class={`usage-bar ${tone}`} aria-hidden="true">
      <rect width={`${Math.min(fraction, 1) * 100}%`} height="100%" rx={2} />
    </svg>
  );
}

type BarChartProps = {
  label: string;
  heading: string;
  rows: CostRow[];
  renderName: (row: CostRow) => ComponentChildren;
};

/** A table in which each row has its bar. A row whose cost is unknown has none. */
export function BarChart({ label, heading, rows, renderName }: BarChartProps) {
  const [isComplete, setIsComplete] = useState(false);
  const sortedRows = rows.toSorted((left, right) => (right.cost ?? -1) - (left.cost ?? -1));
  const maximum = sortedRows[0]?.cost || 1;
  const renderCell = (row: CostRow) => (
    <>
      {renderName(row)}
      {row.cost !== null && <Bar fraction={row.cost / maximum} />}
    </>
  );
  return (
    <>
      <Table
        label={label}
        columns={[{ heading, class: "grow", renderCell }, ...VALUE_COLUMNS]}
        rows={isComplete ? sortedRows : sortedRows.slice(0, INITIAL_BAR_COUNT)}
        getKey={getRowKey}
      />
      {rows.length > INITIAL_BAR_COUNT && (
        <div class="more">
          <Button variant="small" onClick={() => setIsComplete(!isComplete)}>
            {isComplete ? "Show fewer" : `Show all ${rows.length}`}
          </Button>
        </div>
      )}
    </>
  );
}
