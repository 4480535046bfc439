// The actions in an agent's header.

import { Ellipsis } from "lucide-preact";
import { isReadOnly } from "../../auth/credentials.ts";
import { ActionButton, Button, WritableOnly } from "../../components/buttons.tsx";
import { openDialog, openFormDialog } from "../../components/dialogs.tsx";
import { MenuButton } from "../../components/menu.tsx";
import { showToast } from "../../components/toasts.tsx";
import type { Agent } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey, type LiveAgent, runsInTerminal } from "../../feed/store.ts";
import { buildHref } from "../../lib/routes.ts";
import { runCall } from "../inbox/calls.ts";
import { AgentDetails } from "./facts.tsx";
import { ResumeButton } from "./resume.tsx";

export function AgentActions({ agent }: { agent: LiveAgent }) {
  const id = getAgentKey(agent);
  const isControllable = runsInTerminal(agent) && !agent.quiet;
  const interruptTurn = () =>
    runCall({ method: "sessions.interrupt", params: { id } }, "Interrupted", getAgentName(agent));
  const processItems = [
    { label: "Rename…", onSelect: () => openRenameDialog(agent) },
    { label: "Restart…", onSelect: () => openRestartDialog(agent) },
    { label: "End…", onSelect: () => openEndDialog(agent) },
  ];
  const listItems = () => [
    { label: "Details", onSelect: () => openDetailsDialog(agent) },
    ...(isControllable && !isReadOnly.value ? processItems : []),
  ];
  return (
    <div class="actions">
      {agent.role === "supervisor" && (
        <WritableOnly>
          <a class="button" href={buildHref(["send"], { supervisor: id })}>
            Send to its executors
          </a>
        </WritableOnly>
      )}
      {isControllable && agent.state === "working" && (
        <ActionButton action={interruptTurn}>Interrupt</ActionButton>
      )}
      <ResumeButton agent={agent} isPrimary />
      <MenuButton label="Actions" class="button agent-menu" listItems={listItems}>
        <Ellipsis />
      </MenuButton>
    </div>
  );
}

function openDetailsDialog(agent: LiveAgent) {
  openDialog(getAgentName(agent), (close) => (
    <div class="stack">
      <AgentDetails agent={agent} />
      <div class="actions end">
        <Button onClick={close}>Close</Button>
      </div>
    </div>
  ));
}

function openRenameDialog(agent: Agent) {
  openFormDialog({
    title: `Rename ${getAgentName(agent)}`,
    fields: [{ name: "name", label: "Name", isRequired: true, defaultValue: agent.name?.split("@")[0] }],
    confirmLabel: "Rename",
    onSubmit: ({ name = "" }) => callMethod("sessions.rename", { id: getAgentKey(agent), name: name.trim() }),
  });
}

function openRestartDialog(agent: Agent) {
  const isBusy = agent.state !== "idle";
  openFormDialog({
    title: `Restart ${getAgentName(agent)}?`,
    help: `It continues in a new process, with the service's environment.${isBusy ? " This interrupts its turn." : ""}`,
    confirmLabel: "Restart",
    isDestructive: isBusy,
    onSubmit: async () => {
      await callMethod("sessions.restart", { id: getAgentKey(agent), now: isBusy });
      showToast(`Restarted: ${getAgentName(agent)}.`);
    },
  });
}

function openEndDialog(agent: Agent) {
  openFormDialog({
    title: `End ${getAgentName(agent)}?`,
    help: "Its process ends, and its transcript stays. An executor's role, instructions and defects are released.",
    confirmLabel: "End it",
    isDestructive: true,
    onSubmit: () => callMethod("sessions.end", { id: getAgentKey(agent) }),
  });
}
