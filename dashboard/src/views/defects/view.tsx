// The register of defects.

import { Flag } from "lucide-preact";
import { Button, ToggleGroup, WritableOnly } from "../../components/buttons.tsx";
import { openFormDialog } from "../../components/dialogs.tsx";
import { type Column, EmptyState, Page, QueryResult, ReadErrors, Table } from "../../components/layout.tsx";
import { Paginated } from "../../components/pagination.tsx";
import { AgentLink, Pill, Timestamp } from "../../components/text.tsx";
import type { Defect } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { revealControls } from "../../lib/controls.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { DefectPage } from "./defect.tsx";
import { DETAIL_FIELDS } from "./fields.ts";

const STATE_LABELS = {
  open: "Open",
  repaired: "Repaired",
  closed: "Closed",
  withdrawn: "Withdrawn",
  all: "All",
};

type StateFilter = keyof typeof STATE_LABELS;

const COLUMNS: Column<Defect>[] = [
  { heading: "ID", renderCell: ({ id }) => <span class="muted">{id}</span> },
  {
    heading: "Title",
    class: "grow",
    renderCell: ({ id, title }) => (
      <a class="row-target agent-link" href={buildHref(["defects", id])}>
        {revealControls(title)}
      </a>
    ),
  },
  { heading: "State", renderCell: ({ state }) => <Pill status={state} /> },
  {
    heading: "Owner",
    class: "wide",
    renderCell: ({ owner }) => (owner ? <AgentLink id={owner} /> : <span class="muted">nobody</span>),
  },
  { heading: "Changed", class: "wide numeric", renderCell: ({ changedAt }) => <Timestamp at={changedAt} /> },
];

export function DefectsView({ id, query: { state = "" } }: Route) {
  if (id) return <DefectPage id={id} />;
  return <DefectList state={Object.hasOwn(STATE_LABELS, state) ? (state as StateFilter) : "open"} />;
}

function DefectList({ state }: { state: StateFilter }) {
  const query = useQuery("defects.list", { state: state === "all" ? null : state }, { after: ["defect"] });
  const recordButton = (
    <WritableOnly>
      <Button variant="primary" onClick={openRecordDialog}>
        Record a defect
      </Button>
    </WritableOnly>
  );
  return (
    <Page title="Defects" subtitle="What is broken, and who holds it." actions={recordButton}>
      <ToggleGroup
        label="State"
        options={STATE_LABELS}
        selected={state}
        onSelect={(state) => replaceRoute(buildHref(["defects"], { state }))}
      />
      <QueryResult query={query}>
        {({ defects, unread, more }) => (
          <>
            <ReadErrors errors={unread} />
            {defects.length ? (
              <Paginated
                rows={defects.toSorted((left, right) => right.changedAt.localeCompare(left.changedAt))}
              >
                {(rows) => <Table label="Defects" columns={COLUMNS} rows={rows} getKey={({ id }) => id} />}
              </Paginated>
            ) : (
              <div class="card">
                <EmptyState
                  icon={Flag}
                  title={state === "all" ? "No defects" : `No ${state} defects`}
                  help="A defect is the recorded failure that an instruction to an executor is about."
                  command='oko defects record --title "The build fails"'
                />
              </div>
            )}
            {more && (
              <p class="note">
                These are the newest; <code>oko defects list --limit N</code> lists more.
              </p>
            )}
          </>
        )}
      </QueryResult>
    </Page>
  );
}

function openRecordDialog() {
  openFormDialog({
    title: "Record a defect",
    fields: [{ name: "title", label: "Title", isRequired: true }, ...DETAIL_FIELDS],
    confirmLabel: "Record",
    onSubmit: async ({ title = "", ...details }) => {
      const { id } = await callMethod("defects.record", { title, ...details });
      location.hash = buildHref(["defects", id]);
    },
  });
}
