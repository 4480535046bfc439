// The route `#/work`, and `#/work/KEY` for one item.

import { GitBranch } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { EmptyState, Page } from "../../components/layout.tsx";
import { workRows } from "../../feed/store.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { WorkDetail } from "./detail.tsx";
import { WorkList } from "./list.tsx";
import { outcomes, pendingOperations } from "./operations.ts";
import { OutcomeNotice } from "./outcome.tsx";

/** `id` may also be an item's id or a worktree's name, which then becomes the row's key. */
export function WorkView({ id }: Route) {
  const rows = workRows.value;
  const row = rows.get(id) ?? rows.values().find((other) => other.id === id || other.name === id);
  const key = row?.key ?? id;
  useLayoutEffect(() => {
    if (key !== id) replaceRoute(buildHref(["work", key]));
  }, [key, id]);
  if (!id) return <WorkList />;
  if (key !== id) return null;
  if (row) return <WorkDetail row={row} />;
  const listLink = (
    <a class="button" href={buildHref(["work"])}>
      All work
    </a>
  );
  return (
    <Page title="Work" actions={listLink}>
      <OutcomeNotice workKey={id} />
      {!outcomes.value[id] && !pendingOperations.value[id] && (
        <EmptyState
          icon={GitBranch}
          title="This work is not in the list"
          help="It may be merged, closed or removed."
        />
      )}
    </Page>
  );
}
