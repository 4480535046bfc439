// The TUI plugin that `oko hooks install` adds. It gives each session the standing rules, marks the prompts
// that a person typed, and writes a `StateReport`. It neither answers nor delays a dialog.

import { execFile } from "node:child_process";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";

import { getPromptSettings, trackTuiState } from "./tui_state.mjs";

const getTime = () => Date.now() / 1000;

async function replaceFile(path, text) {
  await writeFile(`${path}.tmp`, text, { mode: 0o600 });
  await rename(`${path}.tmp`, path);
}

function fetchRules({ command, timeoutSeconds, failureMessage }, sessionID, cwd) {
  return new Promise((resolve) => {
    const options = { timeout: timeoutSeconds * 1000, killSignal: "SIGKILL" };
    const hook = execFile(command[0], command.slice(1), options, (_error, output) => resolve(output));
    hook.stdin.on("error", () => {});
    hook.stdin.end(JSON.stringify({ session_id: sessionID, cwd }));
  })
    .then((output) => JSON.parse(output).hookSpecificOutput?.additionalContext ?? "")
    .catch(() => failureMessage);
}

// A launch by Oko adds this file to `instructions`, which OpenCode reads for every request, a sub-agent's too.
function findRulesFile(api) {
  return api.state.config.instructions?.find((path) => path.endsWith("/oko/rules.md"));
}

function injectRules(api, options) {
  const sessionApi = api.client.session;
  const { prompt, command } = sessionApi;
  const injections = new Map(); // a promise for each session that has the current rules
  const automaticCompactions = new Set();

  async function loadRules(sessionID, promptSettings) {
    const directory = api.state.session.get(sessionID)?.directory ?? api.state.path.directory;
    const text = await fetchRules(options, sessionID, directory);
    const path = findRulesFile(api);
    if (path) return replaceFile(path, text);
    const parts = [{ type: "text", text, synthetic: true }];
    return text && prompt.call(sessionApi, { sessionID, ...promptSettings, noReply: true, parts });
  }

  function ensureRules(sessionID, promptSettings) {
    if (!injections.has(sessionID)) {
      if (findRulesFile(api)) injections.clear(); // the file holds one session's text
      injections.set(sessionID, loadRules(sessionID, promptSettings).catch(() => injections.delete(sessionID)));
    }
    return injections.get(sessionID);
  }

  // The TUI has no hook that precedes a prompt, so the client's two methods are wrapped.
  sessionApi.prompt = async (parameters, ...rest) => {
    const { sessionID, agent, model, variant } = parameters;
    const isTyped = (part) => part.type === "text" && !part.synthetic && !part.metadata;
    const parts = parameters.parts?.map((part) => (isTyped(part) ? { ...part, metadata: { okoTyped: true } } : part));
    await ensureRules(sessionID, { agent, model, variant });
    return prompt.call(sessionApi, { ...parameters, parts }, ...rest);
  };
  sessionApi.command = async (parameters, ...rest) => {
    await ensureRules(parameters.sessionID, { agent: parameters.agent });
    return command.call(sessionApi, parameters, ...rest);
  };
  api.lifecycle.onDispose(() => void Object.assign(sessionApi, { prompt, command }));

  api.event.on("message.part.updated", ({ properties: { part } }) => {
    if (part.type === "compaction" && part.auto) automaticCompactions.add(part.sessionID);
  });
  api.event.on("session.compacted", ({ properties: { sessionID } }) => {
    const continuesTurn = automaticCompactions.delete(sessionID);
    if (injections.delete(sessionID) && continuesTurn) void ensureRules(sessionID, getPromptSettings(api, sessionID));
  });
}

function describeRequest({ text, tool, input }) {
  return text ?? input?.questions?.[0]?.question ?? `${tool}: ${input?.command ?? JSON.stringify(input)}`;
}

function reportState(api, { stateDirectory, maxDialogs, maxTextLength }) {
  const directory = join(homedir(), ".oko", stateDirectory);
  const reports = new Map();
  let lastWrite = Promise.resolve();
  let displayedSession;

  function saveReport(report) {
    report.updatedAt = getTime();
    const path = join(directory, `${process.pid}-${report.session.replace(/[^\w-]/g, "_")}.json`);
    lastWrite = lastWrite
      .then(() => mkdir(directory, { recursive: true, mode: 0o700 }))
      .then(() => replaceFile(path, JSON.stringify(report)))
      .catch(() => {});
  }

  function updateDialogs(report) {
    const requests = tuiState.listRequests(report.session);
    const closed = report.dialogs.filter(({ id, closedAt }) => !closedAt && !requests.some((item) => item.id === id));
    const opened = requests.filter(({ id }) => !report.dialogs.some((dialog) => dialog.id === id));
    for (const dialog of closed) Object.assign(dialog, { closedAt: getTime(), text: "" });
    for (const request of opened) {
      const text = describeRequest(request).slice(0, maxTextLength).toWellFormed();
      report.dialogs.push({ id: request.id, kind: request.kind, text, openedAt: getTime() });
    }
    report.dialogs = report.dialogs.slice(-maxDialogs);
    if (closed.length + opened.length > 0) saveReport(report);
  }

  const tuiState = trackTuiState(api, {
    onChange() {
      const session = tuiState.getSession();
      if (session && !reports.has(session)) {
        reports.set(session, { version: 1, session, pid: process.pid, historySince: getTime(), dialogs: [] });
      }
      if (session && session !== displayedSession) {
        saveReport(Object.assign(reports.get(session), { displayedAt: getTime() }));
      }
      displayedSession = session;
      reports.forEach(updateDialogs);
    },
    onOutput() {
      const report = reports.get(tuiState.getSession());
      if (report) saveReport(Object.assign(report, { outputAt: getTime() }));
    },
  });
}

async function tui(api, options) {
  reportState(api, options);
  injectRules(api, options);
}

export default { id: "oko-hooks", tui };
