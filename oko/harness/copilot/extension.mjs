// Oko's extension for Copilot CLI. It records the terminal's session in a file, and runs the channel.
// The CLI starts it as a process of its own for each open session, also for one that is no longer displayed.
// It registers no handler or hook: for those the CLI would ask the user for elevated permissions.

import { renameSync, watch, writeFileSync } from "node:fs";

import { joinSession } from "@github/copilot-sdk/extension";

import { openConnection, requireSession } from "./connection.mjs";
import { buildForm, describePermission } from "./requests.mjs";
import settings from "./settings.mjs";
import { post } from "./socket.mjs";

const OUTPUT_REPORT_INTERVAL_MS = 2000;
const PERMISSION_POLL_MS = 2000; // only during a turn or a call, in case a file event is lost

const session = await joinSession({});
const pending = new Map(); // the sends that have not entered the conversation, by id
const requests = new Map(); // questions and plans by id, each with its `answer` function
const openCalls = new Map();
const sockets = new Set();
let permissions = [];
let permissionQueryCount = 0;
let isRunning;
let isCompacting = false;
let interruptCount = 0;
let settledInterruptCount = 0; // at the end of the previous turn
let outputCount = 0;
let outputReportedAt = 0;
let hasForeground = false;
let connection;

function writeBinding(sessionId) {
  try {
    const binding = { session: sessionId, pid: process.pid };
    writeFileSync(`${settings.bindingPath}.new`, JSON.stringify(binding), { mode: 0o600 });
    renameSync(`${settings.bindingPath}.new`, settings.bindingPath);
  } catch {
    // The directory is missing or full. The channel still reports the session.
  }
}

// A permission is answered by keys. With several open, only the screen shows which one the keys would answer.
function readRequest() {
  const [request] = requests.values();
  if (request || permissions.length === 0) return request;
  const [{ requestId: id, request: prompt }] = permissions;
  const description = permissions.length === 1 && describePermission(prompt, openCalls.get(prompt.toolCallId));
  return { id, kind: "permission", ...description };
}

function readState() {
  const busy = Boolean(isRunning) || isCompacting;
  const progress = { pending: [...pending.keys()], outputCount, interruptCount };
  return { session: session.sessionId, busy, isInterruptible: !isCompacting, request: readRequest(), ...progress };
}

// An extension gets no `permission.requested` event, but the CLI writes that event to the transcript.
async function refreshPermissions() {
  const queryNumber = ++permissionQueryCount;
  const { items } = await session.rpc.permissions.pendingRequests().catch(() => ({ items: [] }));
  if (queryNumber !== permissionQueryCount || JSON.stringify(items) === JSON.stringify(permissions)) return;
  permissions = items;
  connection?.report();
}

function refreshPermissionsUnlessIdle() {
  if (isRunning || openCalls.size > 0 || permissions.length > 0) void refreshPermissions();
}

// While a background task runs, an idle agent starts no turn for an enqueued message.
async function submit(id, send) {
  pending.set(id, send);
  try {
    await session.send({ prompt: send.text, mode: isRunning && !send.steer ? "enqueue" : "immediate" });
  } catch (error) {
    pending.delete(id);
    connection?.reject(id, error);
  }
}

// Esc empties the CLI's queue, and a hook can consume or rewrite a message. No event reports either.
async function settlePending(wasAborted) {
  const sends = [...pending];
  const { items, steeringMessages } = await session.rpc.queue.pendingItems();
  const { processing } = await session.rpc.metadata.isProcessing();
  if (processing || items.length > 0 || steeringMessages.length > 0) return;
  for (const [id, send] of sends) {
    if (pending.delete(id) && wasAborted && send.steer) void submit(id, send);
  }
  connection?.report();
}

const handlers = {
  send({ id, session: expectedSession, text, steer }) {
    requireSession(expectedSession, session.sessionId);
    void submit(id, { text, steer });
  },
  async answer({ request_id: id, decision, reason, values }) {
    const result = await requests.get(id)?.answer(decision === "allow", reason, values);
    if (!result?.success) throw new Error("the dialog has closed");
    requests.delete(id);
  },
  async interrupt() {
    await refreshPermissions();
    if (readRequest()) throw new Error("a dialog has opened");
    await session.rpc.interruptMainTurn({ flushQueued: true });
  },
};

function openForm({ requestId, message, requestedSchema, elicitationSource, url }) {
  const { questions, encodeValues } = buildForm(message, requestedSchema);
  const input = { questions, message: questions[0]?.question === message ? undefined : message, url };
  const answer = (_isAllowed, _reason, values) => {
    const result = values ? { action: "accept", content: encodeValues(values) } : { action: "decline" };
    return session.rpc.ui.handlePendingElicitation({ requestId, result });
  };
  const tool = elicitationSource ?? "ask_user";
  const request = { kind: "question", tool, input, decisions: ["deny"], acceptsAnswers: true };
  requests.set(requestId, { id: requestId, ...request, answer });
}

function openQuestion({ requestId, question, choices = [] }) {
  const input = { questions: [{ question, options: choices.map((label) => ({ label })) }] };
  const answer = (_isAllowed, reason, values) => {
    const text = values?.[question] ?? reason ?? "The user declined to answer.";
    const response = { answer: text, wasFreeform: !choices.includes(text) };
    return session.rpc.ui.handlePendingUserInput({ requestId, response });
  };
  const request = { kind: "question", tool: "ask_user", input, decisions: ["deny"], acceptsAnswers: true };
  requests.set(requestId, { id: requestId, ...request, acceptsReason: true, answer });
}

function openPlan({ requestId, summary, planContent }) {
  const input = { plan: [summary, planContent].filter(Boolean).join("\n\n") };
  const answer = (approved, feedback) => {
    const response = approved ? { approved, selectedAction: "interactive" } : { approved, feedback: feedback ?? undefined };
    return session.rpc.ui.handlePendingExitPlanMode({ requestId, response });
  };
  const request = { kind: "plan", tool: "exit_plan_mode", input, decisions: ["allow", "deny"], acceptsReason: true };
  requests.set(requestId, { id: requestId, ...request, answer });
}

function countOutput() {
  if (Math.abs(Date.now() - outputReportedAt) < OUTPUT_REPORT_INTERVAL_MS) return false;
  outputReportedAt = Date.now();
  outputCount++;
}

function endTurn() {
  isRunning = false;
  const wasAborted = settledInterruptCount !== interruptCount;
  settledInterruptCount = interruptCount;
  if (pending.size > 0) settlePending(wasAborted).catch(() => {});
}

const closeRequest = ({ requestId }) => requests.delete(requestId);

// A listener returns false if the state has not changed.
const mainAgentListeners = {
  "user.message": ({ content }) => {
    isRunning = true;
    pending.delete([...pending].find(([, send]) => send.text === content)?.[0]);
  },
  "assistant.turn_start": () => !isRunning && (isRunning = true),
  "assistant.idle": endTurn,
  "session.idle": () => {
    isRunning = false;
    openCalls.clear();
    requests.clear();
  },
  abort: () => void interruptCount++,
  "session.compaction_start": ({ trigger }) => void (isCompacting = trigger === "manual"),
  "session.compaction_complete": () => void (isCompacting = false),
};
const listeners = {
  "tool.execution_start": (call) => {
    openCalls.set(call.toolCallId, call);
    return false;
  },
  "tool.execution_complete": ({ toolCallId }) => {
    openCalls.delete(toolCallId);
    return false;
  },
  "tool.execution_partial_result": ({ partialOutput }) => Boolean(partialOutput) && countOutput(),
  "permission.completed": ({ requestId }) => {
    permissions = permissions.filter((permission) => permission.requestId !== requestId);
    void refreshPermissions();
  },
  "elicitation.requested": openForm,
  "user_input.requested": openQuestion,
  "exit_plan_mode.requested": openPlan,
  "elicitation.completed": closeRequest,
  "user_input.completed": closeRequest,
  "exit_plan_mode.completed": closeRequest,
};

function observeSession() {
  session.on(({ type, data, agentId }) => {
    const listener = listeners[type] ?? (agentId ? undefined : mainAgentListeners[type]);
    if (listener && listener(data) !== false) connection?.report();
  });
  try {
    watch(session.workspacePath, refreshPermissionsUnlessIdle).on("error", () => {});
  } catch {
    // The interval remains.
  }
  setInterval(refreshPermissionsUnlessIdle, PERMISSION_POLL_MS);
}

// Only the displayed session has the channel, since Oko's keys go to that session.
function setForeground(foregroundSession) {
  hasForeground = true;
  writeBinding(foregroundSession);
  if (foregroundSession !== session.sessionId) {
    connection?.close();
    connection = undefined;
    for (const socket of sockets) socket.destroy();
  } else if (settings.socket) {
    connection ??= openConnection({
      post: (body) => post(settings.socket, body, sockets),
      schedule: (ms, callback) => setTimeout(callback, ms),
      readState,
      handlers,
    });
  }
}

if (settings.socket) {
  observeSession();
  // A prompt on the command line may have started a turn before this process.
  const { processing } = await session.rpc.metadata.isProcessing().catch(() => ({}));
  isRunning ??= processing;
  await refreshPermissions();
}
// These are methods of the SDK's client, which `joinSession` does not return.
session.connection.onNotification("session.lifecycle", ({ type, sessionId }) => {
  if (type === "session.foreground") setForeground(sessionId);
});
const foreground = await session.connection.sendRequest("session.getForeground", {}).catch(() => ({}));
if (!hasForeground) setForeground(foreground.sessionId ?? session.sessionId);
