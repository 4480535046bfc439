// One instruction to all of a supervisor's executors, with live delivery states.

import { Send } from "lucide-preact";
import { EmptyState, ErrorMessage, Page, QueryResult, Section } from "../../components/layout.tsx";
import type { Agent } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, listExecutors, listSupervisors } from "../../feed/store.ts";
import { sortNewestFirst } from "../../lib/format.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { replaceRoute } from "../../shell/router.ts";
import { DeliveryList } from "./deliveries.tsx";
import { getDraftState } from "./draft.ts";
import { TEAM_DRAFT_KEY, TeamForm } from "./team-form.tsx";

const RECENT_DELIVERY_COUNT = 30;

/** The terminal identifies a supervisor across a `/clear`, and the name describes one that is gone. */
type ChosenTeam = { key: string; terminal: string | null; name: string };

const chosenTeam = getStoredSignal<ChosenTeam | null>("team", null);

function chooseTeam(supervisor: Agent) {
  chosenTeam.value = {
    key: getAgentKey(supervisor),
    terminal: supervisor.terminal,
    name: getAgentName(supervisor),
  };
}

/** A draft stays with the team for which it was written, even once that team is gone. */
function findSupervisor(supervisors: Agent[], linkedKey: string | undefined) {
  const findByKey = (key: string | undefined) => supervisors.find((agent) => getAgentKey(agent) === key);
  const team = chosenTeam.value;
  const chosen =
    findByKey(team?.key) ?? supervisors.find(({ terminal }) => terminal && terminal === team?.terminal);
  if (team && getDraftState(TEAM_DRAFT_KEY).draft.value.text) return chosen;
  const hasExecutors = (agent: Agent) => listExecutors(getAgentKey(agent)).length > 0;
  return findByKey(linkedKey) ?? chosen ?? supervisors.find(hasExecutors) ?? supervisors[0];
}

export function SendView({ query }: Route) {
  const recent = useQuery("sessions.deliveries", { limit: RECENT_DELIVERY_COUNT }, { after: ["delivery"] });
  const supervisors = listSupervisors();
  const supervisor = findSupervisor(supervisors, query.supervisor);
  const hasDraft = getDraftState(TEAM_DRAFT_KEY).draft.value.text !== "";
  return (
    <Page
      title="Send"
      subtitle="A text counts as submitted only when the whole of it is in the target's transcript."
    >
      {supervisor || hasDraft ? (
        <>
          <SupervisorSelect supervisors={supervisors} selected={supervisor} />
          {!supervisor && (
            <ErrorMessage
              text={`This draft was for the executors of ${chosenTeam.value?.name}, which is no longer a supervisor. Choose another team.`}
            />
          )}
          <TeamForm
            key={supervisor?.terminal ?? supervisor?.session}
            supervisor={supervisor}
            onEdit={() => supervisor && chooseTeam(supervisor)}
          />
        </>
      ) : (
        <div class="card">
          <EmptyState
            icon={Send}
            title="No supervisor yet"
            help="Mark one agent as a supervisor and others as its executors, with the Role menu or from a terminal:"
            command="oko sessions role set NAME supervisor --by operator"
          />
        </div>
      )}
      <QueryResult query={recent}>
        {({ deliveries }) =>
          deliveries.length > 0 && (
            <Section title="Recent deliveries">
              <DeliveryList records={sortNewestFirst(deliveries)} />
            </Section>
          )
        }
      </QueryResult>
    </Page>
  );
}

function SupervisorSelect({ supervisors, selected }: { supervisors: Agent[]; selected: Agent | undefined }) {
  function selectSupervisor(key: string) {
    const supervisor = supervisors.find((agent) => getAgentKey(agent) === key);
    if (supervisor) chooseTeam(supervisor);
    const { draft } = getDraftState(TEAM_DRAFT_KEY);
    draft.value = { ...draft.value, defect: null }; // the other team's defect is not this one's
    replaceRoute(buildHref(["send"]));
  }
  return (
    <label class="inline">
      To the executors of
      <select
        value={selected ? getAgentKey(selected) : ""}
        onChange={({ currentTarget }) => selectSupervisor(currentTarget.value)}
      >
        {!selected && <option value="">{chosenTeam.value?.name} (gone)</option>}
        {supervisors.map((agent) => (
          <option key={getAgentKey(agent)} value={getAgentKey(agent)}>
            {getAgentName(agent)}
          </option>
        ))}
      </select>
    </label>
  );
}
