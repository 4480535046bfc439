// The ranking, and below it every agent.

import "./agents.css";
import { Page } from "../../components/layout.tsx";
import { agents } from "../../feed/store.ts";
import { formatCount, formatNumber } from "../../lib/format.ts";
import type { Route } from "../../lib/routes.ts";
import { NewTaskButton } from "../work/new-task.tsx";
import { Ranking } from "./ranking.tsx";
import { SupervisionTree } from "./tree.tsx";

const STATE_LABELS = {
  working: "working",
  dialog: "at a dialog",
  idle: "idle",
  ended: "ended",
  quiet: "quiet",
};

export function AgentsView(_route: Route) {
  return (
    <Page title="Agents" subtitle={<StateSummary />} actions={<NewTaskButton />}>
      <Ranking />
      <SupervisionTree />
    </Page>
  );
}

function StateSummary() {
  const agentsByState = Map.groupBy(agents.value.values(), (agent): string =>
    agent.quiet ? "quiet" : agent.state,
  );
  const counts = Object.entries(STATE_LABELS).flatMap(([state, label]) => {
    const count = agentsByState.get(state)?.length;
    return count ? `${formatNumber(count)} ${label}` : [];
  });
  return <>{[formatCount(agents.value.size, "session"), counts.join(", ")].filter(Boolean).join(": ")}</>;
}
