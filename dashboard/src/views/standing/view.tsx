// The scorecard, by session and by model, and the charges that wait for a decision.

import { Scale } from "lucide-preact";
import { ActionButton } from "../../components/buttons.tsx";
import { MoveGuard } from "../../components/guard.tsx";
import { type Column, EmptyState, Page, QueryResult, Section, Table } from "../../components/layout.tsx";
import { AgentLink, CodeSpans, Pill } from "../../components/text.tsx";
import type { GetStandingResponse, ModelStanding, ScorecardEntry, SessionStanding } from "../../feed/api.ts";
import { callMethod, type Params } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getNameById } from "../../feed/names.ts";

const REFRESH_INTERVAL_MS = 10_000; // the feed has no event for a charge

const SCORE_COLUMNS: Column<SessionStanding | ModelStanding>[] = [
  {
    heading: "Level",
    renderCell: ({ level, standing }) => (
      <Pill status={level} tone={standing > 0 ? "good" : standing < 0 ? "bad" : "plain"} />
    ),
  },
  { heading: "Points", class: "wide numeric", renderCell: (row) => row.creditedPoints },
  { heading: "Charged commits", class: "wide numeric", renderCell: (row) => row.chargedCommits },
  { heading: "Compiler errors", class: "wide numeric", renderCell: (row) => row.compilerErrors },
  {
    heading: "Standing",
    class: "numeric",
    renderCell: ({ standing }) => (
      <strong>{`${standing > 0 ? "+" : standing < 0 ? "−" : ""}${Math.abs(standing)}`}</strong>
    ),
  },
];

const SESSION_COLUMNS: Column<SessionStanding>[] = [
  {
    heading: "Session",
    class: "grow",
    renderCell: ({ session, name, model, opening, blocked }) => (
      <div title={opening}>
        <AgentLink id={session} name={name} /> <span class="muted">{model}</span>
        {blocked && (
          <p class="note">
            <CodeSpans text={blocked} />
          </p>
        )}
      </div>
    ),
  },
  ...SCORE_COLUMNS,
];

const MODEL_COLUMNS: Column<ModelStanding>[] = [
  { heading: "Model", class: "grow", renderCell: ({ model }) => model },
  ...SCORE_COLUMNS,
];

export function StandingView() {
  const query = useQuery(
    "scorecard.standing",
    {},
    { after: ["defect", "role"], intervalMs: REFRESH_INTERVAL_MS },
  );
  return (
    <Page
      title="Standing"
      subtitle="Credited points, less charged commits and compiler errors. It sets how an instruction opens."
    >
      <QueryResult query={query}>
        {(scorecard) => <Scorecard {...scorecard} onResolved={query.refresh} />}
      </QueryResult>
    </Page>
  );
}

function Scorecard({
  sessions,
  models,
  unresolved,
  onResolved,
}: GetStandingResponse & { onResolved: () => void }) {
  if (!sessions.length && !models.length && !unresolved.length) {
    return (
      <div class="card">
        <EmptyState
          icon={Scale}
          title="Nobody has a standing yet"
          help="Each executor appears here. A repair earns it a point; a faulty commit or a compiler error costs one."
        />
      </div>
    );
  }
  return (
    <>
      {unresolved.length > 0 && (
        <Section title="To be decided">
          <MoveGuard signature={unresolved.map(({ id }) => id).join()}>
            <ul class="card records">
              {unresolved.map((charge) => (
                <UnresolvedCharge key={charge.id} charge={charge} onResolved={onResolved} />
              ))}
            </ul>
          </MoveGuard>
        </Section>
      )}
      <Section title="By session">
        <Table
          label="Standing by session"
          columns={SESSION_COLUMNS}
          rows={sessions}
          getKey={(row) => row.session}
        />
      </Section>
      {models.length > 0 && (
        <Section title="By model">
          <Table
            label="Standing by model"
            columns={MODEL_COLUMNS}
            rows={models}
            getKey={(row) => row.model}
          />
        </Section>
      )}
    </>
  );
}

function UnresolvedCharge({ charge, onResolved }: { charge: ScorecardEntry; onResolved: () => void }) {
  const resolveCharge = (params: Partial<Params<"scorecard.resolve">>) =>
    callMethod("scorecard.resolve", { ...params, id: charge.id }).then(onResolved);
  const detail = charge.file ? `${charge.file}:${charge.line}: ${charge.message}` : charge.doubt;
  const candidates = charge.trouble === "unresolved" ? Object.keys(charge.candidates) : [];
  return (
    <li>
      <div class="record-head">
        <Pill status={charge.trouble ?? charge.kind} tone="warn" />
        {charge.id}
        <code>{`${charge.repo}@${charge.commit.slice(0, 12)}`}</code>
      </div>
      {detail && <p class="prose">{detail}</p>}
      <div class="actions">
        {candidates.map((session) => (
          <ActionButton key={session} variant="small" action={() => resolveCharge({ session })}>
            Charge {getNameById(session)}
          </ActionButton>
        ))}
        <ActionButton variant="small" action={() => resolveCharge({ nobody: true })}>
          Nobody's
        </ActionButton>
      </div>
    </li>
  );
}
