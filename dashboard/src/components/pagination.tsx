// A long list, drawn a page at a time.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { formatNumber } from "../lib/format.ts";
import { Button } from "./buttons.tsx";

const PAGE_SIZE = 100;

type PaginatedProps<Row> = { rows: readonly Row[]; children: (rows: Row[]) => ComponentChildren };

export function Paginated<Row>({ rows, children }: PaginatedProps<Row>) {
  const [visibleRows, moreButton] = usePagination(rows);
  return (
    <>
      {children(visibleRows)}
      {moreButton}
    </>
  );
}

/** Returns the rows to draw, and the button that adds more, if any are left. */
export function usePagination<Row>(rows: readonly Row[], initialCount = PAGE_SIZE) {
  const [rowCount, setRowCount] = useState(initialCount);
  const moreButton = rows.length > rowCount && (
    <div class="more">
      <Button onClick={() => setRowCount(Math.max(rowCount * 2, PAGE_SIZE))}>
        Show more ({formatNumber(rows.length - rowCount)} left)
      </Button>
    </div>
  );
  return [rows.slice(0, rowCount), moreButton] as const;
}
