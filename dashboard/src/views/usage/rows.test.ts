import assert from "node:assert/strict";
import { test } from "node:test";
import type { UsageRow } from "../../feed/api.ts";
import { getAxisMaximum, listDayKeys, mergeRows } from "./rows.ts";

const createRow = (key: string, cost: number | null): UsageRow => ({
  key,
  name: null,
  tokens: { input: 1, output: 2, cacheRead: 0, cacheWrite: 0 },
  cost,
  unpriced: cost === null ? ["local-model"] : [],
  host: null,
});

test("the machines' rows are summed, and an unknown cost stays unknown", () => {
  const rows = [createRow("a", 1), createRow("b", null), createRow("a", null), createRow("a", 2)];

  assert.deepEqual(mergeRows(rows), [
    { key: "a", name: null, cost: 3, tokenCount: 9, hasUnpriced: true },
    { key: "b", name: null, cost: null, tokenCount: 3, hasUnpriced: true },
  ]);
});

test("each day is listed once, also across a change of daylight saving time", () => {
  process.env.TZ = "America/Santiago"; // 2026-09-06 has no midnight
  assert.deepEqual(listDayKeys("2026-09-05", "2026-09-07", 10), ["2026-09-05", "2026-09-06", "2026-09-07"]);
  assert.deepEqual(listDayKeys("2020-01-01", "2027-01-01", 2), ["2026-12-31", "2027-01-01"]);
});

test("the axis ends at a round value that covers the maximum", () => {
  assert.deepEqual([0, 0.3, 1, 5, 61, 100].map(getAxisMaximum), [0.02, 0.4, 1, 6, 100, 100]);
});
