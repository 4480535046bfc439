// Oko's TUI plugin for one launch. It records the terminal's session in a file, and runs the channel.

import { readFileSync, renameSync, writeFileSync } from "node:fs";

import { openConnection, requireSession } from "./connection.mjs";
import settings from "./settings.mjs";
import { post } from "./socket.mjs";
import { getPromptSettings, trackTuiState } from "./tui_state.mjs";

const CONTINUE_TEXT = "The previous turn ended before the user's last message was read. Respond to that message.";
const CREATE_RETRY_MS = 1000;

// An OpenCode that the agent starts inherits the variable that loads this plugin.
function isNestedProcess() {
  try {
    const { pid } = JSON.parse(readFileSync(settings.bindingPath, "utf8"));
    return pid !== process.pid && process.kill(pid, 0);
  } catch {
    return false;
  }
}

function writeBinding(session) {
  try {
    writeFileSync(`${settings.bindingPath}.new`, JSON.stringify({ session, pid: process.pid }), { mode: 0o600 });
    renameSync(`${settings.bindingPath}.new`, settings.bindingPath);
  } catch {
    // The directory is missing or full. The channel still reports the session.
  }
}

async function requireSuccess(request) {
  const { data, error } = await request;
  if (error) throw new Error(error.data?.message ?? error.message ?? JSON.stringify(error));
  return data;
}

async function tui(api) {
  if (isNestedProcess()) return;
  const pending = new Map(); // by id, each send that no model request has included: its message's id, once stored
  const sockets = new Set();
  let session, connection, reportedState;
  let launchSettings = settings.promptSettings; // from the command line, for the first prompt
  let previousSettings = {}; // of the previous session
  let isCreating = false;
  let outputCount = 0;
  let interruptCount = 0;

  const tuiState = trackTuiState(api, {
    onChange: refreshState,
    onOutput() {
      outputCount++;
      connection?.report();
    },
  });

  function isBusy() {
    return (api.state.session.status(session)?.type ?? "idle") !== "idle";
  }

  function readState() {
    const [request] = tuiState.listRequests(session);
    return { session, busy: isBusy(), request, pending: [...pending.keys()], outputCount, interruptCount };
  }

  function refreshState() {
    const displayedSession = tuiState.getSession();
    if (api.route.current.name === "home" && (session || !settings.opensSession)) void createSession();
    if (displayedSession && displayedSession !== session) {
      previousSettings = { ...previousSettings, ...(session && getPromptSettings(api, session)) };
      session = displayedSession;
      pending.clear();
      writeBinding(session);
    }
    if (!session || !settings.socket) return;
    connection ??= openConnection({
      post: (body) => post(settings.socket, body, sockets),
      schedule: (ms, callback) => setTimeout(callback, ms).unref(),
      readState() {
        const state = readState();
        reportedState = JSON.stringify(state);
        return state;
      },
      handlers,
    });
    if (JSON.stringify(readState()) !== reportedState) connection.report();
  }

  // OpenCode creates a session only with its first message, and Oko addresses that message to a session.
  async function createSession() {
    if (isCreating || !api.state.ready || api.ui.dialog.open) return;
    isCreating = true;
    try {
      const { id: sessionID } = await requireSuccess(api.client.session.create({}));
      if (api.route.current.name === "home") api.route.navigate("session", { sessionID });
    } catch {
      await new Promise((resolve) => setTimeout(resolve, CREATE_RETRY_MS).unref());
    }
    isCreating = false;
    refreshState();
  }

  // Resolves at the end of the turn.
  function submitPart(sessionID, part) {
    const promptSettings = { ...previousSettings, ...getPromptSettings(api, sessionID), ...launchSettings };
    const parts = [{ type: "text", ...part }];
    return requireSuccess(api.client.session.prompt({ sessionID, ...promptSettings, parts }));
  }

  async function submitText(id, text) {
    const sessionID = session;
    try {
      await submitPart(sessionID, { text, metadata: { okoSend: id } });
      // An interrupt or a denial leaves a redirect stored and unread. One further turn reads them all.
      if (pending.keys().next().value === id) await submitPart(sessionID, { text: CONTINUE_TEXT, synthetic: true });
      else if (pending.has(id)) return;
      pending.delete(id);
    } catch (error) {
      if (pending.get(id) === null) connection.reject(id, error);
      pending.delete(id);
    }
    refreshState();
  }

  async function answerRequest({ request_id: requestID, decision, reason, values }) {
    const request = tuiState.listRequests(session).find(({ id }) => id === requestID);
    if (!request) throw new Error("the dialog has closed");
    const { permission, question } = api.client;
    const target = { requestID, directory: api.state.session.get(session)?.directory };
    if (request.kind === "permission") {
      const reply = decision === "allow" ? "once" : "reject";
      await requireSuccess(permission.reply({ ...target, reply, message: reason ?? undefined }));
    } else if (decision === "deny") {
      await requireSuccess(question.reject(target));
    } else {
      const answers = request.input?.questions.map((item) => [values[item.question]].flat()) ?? [["Yes"]];
      await requireSuccess(question.reply({ ...target, answers }));
    }
  }

  async function interruptTurn() {
    if (tuiState.listRequests(session).length > 0) throw new Error("a dialog has opened");
    await requireSuccess(api.client.session.abort({ sessionID: session }));
    interruptCount++;
  }

  const handlers = {
    send({ id, session: expectedSession, text }) {
      requireSession(expectedSession, tuiState.getSession() ?? "a new one");
      pending.set(id, null);
      void submitText(id, text);
    },
    answer: answerRequest,
    interrupt: interruptTurn,
  };

  // Without a channel. Only colour shows which choice is selected, and Esc needs a second press.
  function handleKey(sequence) {
    const [request] = Object.values(settings.keys).includes(sequence) ? tuiState.listRequests(session) : [];
    if (sequence === settings.keys.interrupt) interruptTurn().catch(() => {});
    else if (sequence !== settings.keys.allow) return false;
    else if (request?.kind === "permission") answerRequest({ request_id: request.id, decision: "allow" }).catch(() => {});
    return true;
  }

  api.event.on("message.part.updated", ({ properties: { part } }) => {
    if (pending.has(part.metadata?.okoSend)) pending.set(part.metadata.okoSend, part.messageID);
  });
  api.event.on("message.updated", ({ properties: { info } }) => {
    if (info.sessionID !== session || info.role !== "assistant" || info.summary) return;
    launchSettings = {};
    // Message ids ascend, and a response has read every prompt up to its parent.
    for (const [id, messageID] of pending) if (messageID && messageID <= info.parentID) pending.delete(id);
  });
  api.renderer.prependInputHandler(handleKey);
  api.lifecycle.onDispose(() => {
    api.renderer.removeInputHandler(handleKey);
    connection?.close();
    for (const socket of sockets) socket.destroy();
  });
}

export default { id: "oko-channel", tui };
