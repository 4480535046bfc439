"""The part of the installed extension that makes pi and OMP write a `StateReport`.

Its handlers return nothing and wait for nothing, so they can neither answer nor delay a dialog.
"""

STATE_REPORTER_SOURCE = """
import { mkdir, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";

// Shared by sub-agents, and kept across /reload.
const state = (globalThis[Symbol.for("oko.stateReports")] ??= { reports: new Map() });
const getTime = () => Date.now() / 1000;

function saveReport(report) {
  report.updatedAt = getTime();
  const directory = join(homedir(), ".oko", STATE_DIRECTORY);
  const path = join(directory, `${process.pid}-${report.session.replace(/[^\\w-]/g, "_")}.json`);
  state.lastWrite = Promise.resolve(state.lastWrite)
    .then(() => mkdir(directory, { recursive: true, mode: 0o700 }))
    .then(() => writeFile(`${path}.tmp`, JSON.stringify(report), { mode: 0o600 }))
    .then(() => rename(`${path}.tmp`, path))
    .catch(() => {});
}

function selectReport({ agent, sessionManager }) {
  if (agent?.kind === "sub") return state.current;
  const session = sessionManager.getSessionId();
  if (state.current?.session !== session) {
    closeDialogs(() => true);
    const empty = { version: 1, session, pid: process.pid, historySince: getTime(), dialogs: [] };
    state.current = state.reports.get(session) ?? empty;
    state.reports.set(session, state.current);
    saveReport(state.current);
  }
  return state.current;
}

function openDialog(context, id, kind, text) {
  const report = selectReport(context);
  if (!report || report.dialogs.some((dialog) => dialog.id === id && !dialog.closedAt)) return;
  text = String(text ?? "").slice(0, MAX_TEXT_LENGTH).toWellFormed();
  report.dialogs = [...report.dialogs, { id, kind, text, openedAt: getTime() }].slice(-MAX_DIALOGS);
  saveReport(report);
}

function closeDialogs(isMatch) {
  const open = state.current?.dialogs.filter((dialog) => !dialog.closedAt && isMatch(dialog.id)) ?? [];
  for (const dialog of open) Object.assign(dialog, { closedAt: getTime(), text: "" });
  if (open.length) saveReport(state.current);
}

function reportState(pi) {
  const lastOutputs = new Map();
  const closeDialog = (id) => closeDialogs((other) => other === id);
  const handlers = {
    session_start: (_event, context) => selectReport(context),
    session_switch: (_event, context) => selectReport(context),
    session_shutdown: (_event, { agent }) => closeDialogs(() => agent?.kind !== "sub"),
    agent_start: (_event, context) => selectReport(context),
    ui_prompt_start: ({ kind, title }, context) => {
      const kindInTurn = kind === "confirm" ? "permission" : "question";
      openDialog(context, "prompt", context.isIdle() ? "menu" : kindInTurn, title);
    },
    ui_prompt_end: () => closeDialog("prompt"),
    tool_approval_requested: ({ approvalId, toolCallId, toolName, prompt }, context) =>
      openDialog(context, `approval ${approvalId ?? toolCallId}`, "permission", prompt?.full ?? toolName),
    tool_approval_resolved: ({ approvalId, toolCallId }) =>
      closeDialog(`approval ${approvalId ?? toolCallId}`),
    plan_review_requested: ({ reviewId, title, planContent }, context) =>
      openDialog(context, `plan ${reviewId}`, "plan", [title, planContent].filter(Boolean).join("\\n")),
    plan_review_resolved: ({ reviewId }) => closeDialog(`plan ${reviewId}`),
    tool_execution_start: ({ toolCallId, toolName, args, intent }, context) => {
      if (toolName !== "ask") return;
      openDialog(context, `ask ${toolCallId}`, "question", args?.questions?.[0]?.question ?? intent);
    },
    tool_execution_update: ({ toolCallId, partialResult }, context) => {
      const report = selectReport(context);
      if (!report || Math.abs(getTime() - (report.outputAt ?? 0)) < 1) return;
      const output = partialResult?.content?.map((part) => part.text ?? "").join("");
      if (!output || output === lastOutputs.get(toolCallId)) return;
      lastOutputs.set(toolCallId, output);
      report.outputAt = getTime();
      saveReport(report);
    },
    tool_execution_end: ({ toolCallId }) => {
      lastOutputs.delete(toolCallId);
      closeDialog(`ask ${toolCallId}`);
    },
  };
  for (const [name, handler] of Object.entries(handlers)) {
    pi.on(name, (event, context) => {
      try {
        handler(event, context);
      } catch {} // an event of an unknown shape must not disturb the agent
    });
  }
}
"""
