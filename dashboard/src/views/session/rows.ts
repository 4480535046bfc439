// Pairs each call with its result, so that the two are one row.

import type { PageEntry } from "../../feed/api.ts";

/** A later result is a row of its own, so a row's content never depends on a distant page. */
export const MAX_RESULT_DISTANCE = 40;

export type IndexedEntry = { index: number; entry: PageEntry };

export type Row = IndexedEntry & {
  /** By the position of the call in `entry.calls`. */
  results: Array<IndexedEntry | undefined>;
  /** For a result: the index of the row that shows it. */
  callIndex: number | null;
};

/** An unchanged row keeps its identity from `previousRows`, so that it does not render again. */
export function buildRows(entries: ReadonlyMap<number, PageEntry>, previousRows?: ReadonlyMap<number, Row>) {
  const rows = new Map<number, Row>();
  const openCalls = new Map<string, { row: Row; position: number }>();
  for (const [index, entry] of [...entries].sort(([left], [right]) => left - right)) {
    const row: Row = { index, entry, results: entry.calls.map(() => undefined), callIndex: null };
    rows.set(index, row);
    for (const [position, call] of entry.calls.entries()) openCalls.set(call.id, { row, position });
    const openCall = entry.call !== null && openCalls.get(entry.call);
    if (openCall && index - openCall.row.index <= MAX_RESULT_DISTANCE) {
      openCall.row.results[openCall.position] = { index, entry };
      row.callIndex = openCall.row.index;
      openCalls.delete(entry.call ?? "");
    }
  }
  for (const [index, row] of rows) {
    const previousRow = previousRows?.get(index);
    if (previousRow && isSameRow(previousRow, row)) rows.set(index, previousRow);
  }
  return rows;
}

const isSameRow = (left: Row, right: Row) =>
  left.entry === right.entry &&
  left.callIndex === right.callIndex &&
  left.results.every((result, position) => result?.entry === right.results[position]?.entry);
