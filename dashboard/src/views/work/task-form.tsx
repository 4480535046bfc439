// The form that starts a task, or an agent with no task.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Button, ToggleGroup } from "../../components/buttons.tsx";
import { ErrorMessage } from "../../components/layout.tsx";
import { showError } from "../../components/toasts.tsx";
import { useQuery } from "../../feed/hooks.ts";
import { hosts, workRows } from "../../feed/store.ts";
import { CommandLog, useCommandLog } from "./command-log.tsx";
import { Checkbox, SubmitForm } from "./parts.tsx";
import {
  draft,
  getGroupAddress,
  isStarting,
  listRecentDirectories,
  startTask,
  updateDraft,
} from "./task-draft.ts";

export function TaskForm({ close }: { close: () => void }) {
  const task = draft.value;
  const [errorMessage, setErrorMessage] = useState<string | null>(null);
  const textarea = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => queueMicrotask(() => textarea.current?.focus()), []); // after the dialog has opened

  // Computed once for each host, so that another agent's activity does not change the default.
  const recentDirectories = useMemo(() => listRecentDirectories(task.host), [task.host]);
  const directory = task.directory ?? recentDirectories[0] ?? "";
  const installed = useQuery("sessions.harnesses", { host: task.host || null });
  const installedNames = installed.value?.harnesses ?? [];
  const harnesses = task.harnesses ?? (installed.value?.default ? [installed.value.default] : []);
  const groupAddress = getGroupAddress(task);
  const startedRow = groupAddress && workRows.value.values().find((row) => row.group === groupAddress);
  const setupLog = useCommandLog(
    isStarting.value && startedRow ? startedRow.key : null,
    task.host,
    true,
  ).value;

  async function submitTask() {
    if (isStarting.value) return;
    if (!harnesses.length) return setErrorMessage("Choose at least one harness.");
    setErrorMessage(null);
    try {
      const href = await startTask(directory, harnesses);
      if (textarea.current) location.hash = href; // only while this form is open
      close();
    } catch (error) {
      if (textarea.current) setErrorMessage((error as Error).message);
      else showError(error);
    }
  }

  return (
    <SubmitForm onSubmit={submitTask}>
      <label class="field">
        <span>
          Task <span class="muted">(with none, the agent waits for a message)</span>
        </span>
        <textarea
          ref={textarea}
          rows={4}
          value={task.text}
          readOnly={isStarting.value}
          onInput={(event) => updateDraft({ text: event.currentTarget.value })}
        />
      </label>
      {(hosts.value.size > 0 || task.host) && <HostSelect host={task.host} />}
      <label class="field">
        <span>Repository or directory</span>
        <input
          {...IDENTIFIER_ATTRIBUTES}
          required
          list="recent-directories"
          placeholder="~/src/app"
          value={directory}
          onInput={(event) => updateDraft({ directory: event.currentTarget.value })}
        />
        <datalist id="recent-directories">
          {recentDirectories.map((path) => (
            <option key={path} value={path} />
          ))}
        </datalist>
      </label>
      <fieldset class="harness-choices">
        <legend>
          Harness <span class="muted">(each makes its own attempt)</span>
        </legend>
        {[...new Set([...installedNames, ...harnesses])].map((name) => (
          <Checkbox
            key={name}
            label={name}
            isChecked={harnesses.includes(name)}
            onToggle={(isChecked) =>
              updateDraft({
                harnesses: isChecked ? [...harnesses, name] : harnesses.filter((other) => other !== name),
              })
            }
          />
        ))}
      </fieldset>
      <ToggleGroup
        label="Checkout"
        options={{ worktree: "In a new worktree", here: "In this directory" }}
        selected={task.isHere ? "here" : "worktree"}
        onSelect={(value) => updateDraft({ isHere: value === "here" })}
      />
      <div class="task-options">
        <DraftInput field="name" label="Name" placeholder="From the task" />
        <DraftInput field="model" label="Model" placeholder="The harness's default" />
        {!task.isHere && <DraftInput field="base" label="Base" placeholder="The current branch" />}
      </div>
      {setupLog?.run && <CommandLog log={setupLog} />}
      {startedRow && !isStarting.value && (
        <p class="read-errors">This draft was already started, as {startedRow.name}.</p>
      )}
      <ErrorMessage text={errorMessage ?? installed.error} />
      <div class="actions end">
        <Button onClick={close}>Close</Button>
        <button type="submit" class="button primary" aria-busy={isStarting.value}>
          {isStarting.value ? "Starting…" : task.text.trim() ? "Start task" : "Start agent"}
        </button>
      </div>
    </SubmitForm>
  );
}

const IDENTIFIER_ATTRIBUTES = { autocomplete: "off", autocapitalize: "off", spellcheck: false } as const;

type DraftInputProps = { field: "name" | "model" | "base"; label: string; placeholder: string };

function DraftInput({ field, label, placeholder }: DraftInputProps) {
  return (
    <label class="field">
      <span>{label}</span>
      <input
        {...IDENTIFIER_ATTRIBUTES}
        placeholder={placeholder}
        value={draft.value[field]}
        onInput={(event) => updateDraft({ [field]: event.currentTarget.value })}
      />
    </label>
  );
}

/** A draft's host stays selected after its removal, so that the task never starts on another machine. */
function HostSelect({ host }: { host: string }) {
  const names = [...new Set([...hosts.value.keys(), host])].filter(Boolean).sort();
  return (
    <label class="field">
      <span>Machine</span>
      <select
        value={host}
        onChange={(event) =>
          updateDraft({ host: event.currentTarget.value, directory: null, harnesses: null })
        }
      >
        <option value="">This machine</option>
        {names.map((name) => (
          <option key={name} value={name}>
            {hosts.value.get(name)?.connected ? name : `${name} (not connected)`}
          </option>
        ))}
      </select>
    </label>
  );
}
