// Shapes the rows of `usage.report` for the charts.

import type { UsageRow } from "../../feed/api.ts";
import { sumTokens } from "../../lib/format.ts";

/** `cost` is null if no request has a price. */
export type CostRow = {
  key: string | null;
  name: string | null;
  cost: number | null;
  tokenCount: number;
  hasUnpriced: boolean;
};

/** Each machine has its own rows, so this sums those with the same key. It keeps their order. */
export function mergeRows(rows: readonly UsageRow[]): CostRow[] {
  return [...Map.groupBy(rows, (row) => row.key)].map(([key, group]) => {
    const costs = group.map((row) => row.cost).filter((cost) => cost !== null);
    return {
      key,
      name: group[0]?.name ?? null,
      cost: costs.length ? costs.reduce((sum, cost) => sum + cost) : null,
      tokenCount: group.reduce((sum, row) => sum + sumTokens(row.tokens), 0),
      hasUnpriced: group.some((row) => row.unpriced.length > 0),
    };
  });
}

export function getLocalMidnight(now: Date, dayOffset: number) {
  return new Date(now.getFullYear(), now.getMonth(), now.getDate() + dayOffset);
}

/** Returns the local date as `YYYY-MM-DD`, which is a day's key. */
export const formatDayKey = (date: Date) =>
  [date.getFullYear(), date.getMonth() + 1, date.getDate()]
    .map((part) => String(part).padStart(2, "0"))
    .join("-");

export const parseDayKey = (key: string) => new Date(`${key}T00:00`);

/** Returns the keys from `firstKey` to `lastKey`, or the last `maxCount` of them. */
export function listDayKeys(firstKey: string, lastKey: string, maxCount: number) {
  return Array.from({ length: maxCount }, (_, index) =>
    formatDayKey(getLocalMidnight(parseDayKey(lastKey), index + 1 - maxCount)),
  ).filter((key) => key >= firstKey);
}

/** Returns the least of 1, 2, 4, 6 and 10 times a power of ten that is at least `value`, so its half is round. */
export function getAxisMaximum(value: number) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 0.02)));
  return power * ([1, 2, 4, 6].find((factor) => factor * power >= Math.max(value, 0.02)) ?? 10);
}
