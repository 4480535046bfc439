// The Role menu. The service decides whether a change is allowed, and says why not.

import { ChevronDown } from "lucide-preact";
import { isReadOnly } from "../../auth/credentials.ts";
import { type Action, runAction } from "../../components/buttons.tsx";
import { MenuButton } from "../../components/menu.tsx";
import type { Agent } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, isPlainProgram, listSupervisors } from "../../feed/store.ts";

export function RoleMenu({ agent, prefix = "" }: { agent: Agent; prefix?: string }) {
  if (!agent.session && !isPlainProgram(agent)) return null;
  if (agent.host || isReadOnly.value) return <span>{agent.role}</span>;
  const role = agent.role ?? "none";
  return (
    <MenuButton
      label={prefix ? prefix + role : `Role of ${getAgentName(agent)}: ${role}`}
      class="button quiet role-menu"
      listItems={() => listRoleItems(agent)}
    >
      <span class={agent.role ? undefined : "muted"}>{prefix + role}</span>
      <ChevronDown />
    </MenuButton>
  );
}

function listRoleItems(agent: Agent) {
  const id = getAgentKey(agent);
  const buildItem = (label: string, isChecked: boolean, action: Action) => ({
    label,
    isChecked,
    onSelect: () => isChecked || runAction(action),
  });
  const setRole = (role: string, supervisor: string | null) =>
    callMethod("sessions.role_set", { id, role, supervisor, by: "operator" });
  const supervisors = listSupervisors().filter((other) => getAgentKey(other) !== id && !other.host);
  return [
    buildItem("Supervisor", agent.role === "supervisor", () => setRole("supervisor", null)),
    ...supervisors.map((supervisor) => {
      const key = getAgentKey(supervisor);
      return buildItem(`Executor of ${getAgentName(supervisor)}`, agent.supervisor === key, () =>
        setRole("executor", key),
      );
    }),
    buildItem(agent.role ? "Clear the role" : "No role", !agent.role, () =>
      callMethod("sessions.role_clear", { id }),
    ),
  ];
}
