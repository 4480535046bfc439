// The draft of a new task, and its start. Both outlive the form.

import { signal } from "@preact/signals";
import { showToast } from "../../components/toasts.tsx";
import { callMethod, DisconnectedError } from "../../feed/connection.ts";
import { agents, workRows } from "../../feed/store.ts";
import { buildHref } from "../../lib/routes.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { getRepository } from "./operations.ts";
import { requestTrust } from "./trust.tsx";

const MAX_RECENT_DIRECTORY_COUNT = 12;

export type TaskDraft = {
  text: string;
  /** Null until the user has chosen, as are `harnesses`. */
  directory: string | null;
  harnesses: string[] | null;
  host: string;
  isHere: boolean;
  model: string;
  name: string;
  base: string;
  /** Set from a submit until its reply. It names the worktrees of that start. */
  group: string | null;
};

export const draft = getStoredSignal<TaskDraft>("task-draft", {
  text: "",
  directory: null,
  harnesses: null,
  host: "",
  isHere: false,
  model: "",
  name: "",
  base: "",
  group: null,
});

export const isStarting = signal(false);

export function updateDraft(changes: Partial<TaskDraft>) {
  draft.value = { ...draft.value, ...changes };
}

const usesWorktree = ({ text, isHere }: TaskDraft) => Boolean(text.trim()) && !isHere;

export const getGroupAddress = ({ group, host }: TaskDraft) => group && (host ? `${group}@${host}` : group);

/** The repositories and directories of that machine's agents, the most recently active first. */
export function listRecentDirectories(host: string) {
  const isOnHost = (row: { host: string | null }) => (row.host ?? "") === host;
  const hostAgents = [...agents.value.values()]
    .filter(isOnHost)
    .sort((left, right) => right.lastActiveAt - left.lastActiveAt);
  const worktrees = [...workRows.value.values()].filter(isOnHost).map((row) => row.worktree);
  const paths = [...hostAgents.map((agent) => agent.cwd), ...worktrees].filter((path) => path !== null);
  return [...new Set(paths.map(getRepository))].slice(0, MAX_RECENT_DIRECTORY_COUNT);
}

/** Returns the route of what it started. The agents get the service's environment, as a resumed one does. */
export async function startTask(directory: string, harnesses: string[]) {
  isStarting.value = true;
  updateDraft({ directory, harnesses, group: crypto.randomUUID() });
  const task = draft.value;
  const location = { cwd: directory.trim(), host: task.host || null };
  try {
    if (usesWorktree(task)) await requestTrust(location, "setup");
    const { agents: started, failed } = await callMethod("work.start", {
      ...location,
      harnesses,
      text: task.text.trim() ? task.text : null,
      here: task.isHere,
      group: task.group,
      model: task.model.trim() || null,
      name: task.name.trim() || null,
      base: (usesWorktree(task) && task.base.trim()) || null,
    });
    const failureText = failed.map(({ name, harness, cause }) => `${name ?? harness}: ${cause}`).join("\n");
    const [firstAgent] = started;
    if (!firstAgent) throw new Error(failureText);
    showToast(`Started ${started.map((agent) => agent.name).join(", ")}.`);
    if (failureText) showToast(failureText, "bad");
    updateDraft({ text: "", name: "", group: null });
    if (started.length > 1) return buildHref([firstAgent.branch ? "work" : "agents"]);
    // An agent with a note waits at a start-up dialog, which its own page shows.
    if (firstAgent.branch && firstAgent.work && !firstAgent.note) return buildHref(["work", firstAgent.work]);
    return buildHref(["agent", firstAgent.session ?? firstAgent.id]);
  } catch (error) {
    if (!(error instanceof DisconnectedError)) updateDraft({ group: null });
    throw error;
  } finally {
    isStarting.value = false;
  }
}
