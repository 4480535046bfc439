// Oko's extension for pi and its fork OMP. It records the terminal's session in a file, and runs the channel.

import { renameSync, writeFileSync } from "node:fs";

import { openConnection, requireSession } from "./connection.mjs";
import settings from "./settings.mjs";
import { post } from "./socket.mjs";

const isOmp = settings.harness === "omp";
const ID_PREFIX = Date.now().toString(36);
const OUTPUT_REPORT_INTERVAL_MS = 2000;
const PENDING_EXPIRY_MS = 3000;
const PROMPT_KINDS = { confirm: "permission", custom: "menu" };

function readBinding({ sessionManager }) {
  return { session: sessionManager.getSessionId(), transcript: sessionManager.getSessionFile() };
}

function writeBinding(context) {
  try {
    writeFileSync(`${settings.bindingPath}.new`, JSON.stringify(readBinding(context)), { mode: 0o600 });
    renameSync(`${settings.bindingPath}.new`, settings.bindingPath);
  } catch {
    // The directory is missing or full. The channel still reports the session.
  }
}

function extractText({ content }) {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

// An editor changes tabs into spaces.
function findInEditor(editorText, text) {
  const words = text.trim().normalize().split(/\s+/).map(RegExp.escape);
  return new RegExp(`(?<=^|\\n)\\s*${words.join("\\s+")}[^\\S\\n]*(\\n\\n?|$)`).exec(editorText);
}

export default function (pi) {
  const pending = new Map(); // the sends that have not entered the conversation, by id
  const requests = new Map();
  const sockets = new Set();
  let context, connection;
  let isRunning = false;
  let isCompacting = false;
  let promptCount = 0;
  let interruptCount = 0;
  let isInterrupting = false;
  let expiryTimer;
  let outputCount = 0;
  let outputReportedAt = 0;

  function readState() {
    const [request] = requests.values();
    const busy = isRunning || isCompacting;
    const progress = { pending: [...pending.keys()], outputCount, interruptCount };
    return { ...readBinding(context), busy, isInterruptible: !isCompacting, request, ...progress };
  }

  async function submit(id, { text, steer }) {
    // In OMP, "steer" denies an open dialog, and "aside" attaches @files when the agent is idle.
    const deliverAs = !steer || context.isIdle() ? "followUp" : isOmp ? "aside" : "steer";
    try {
      expirePendingLater();
      await pi.sendUserMessage(text, { deliverAs });
    } catch (error) {
      pending.delete(id);
      connection.reject(id, error);
    }
  }

  function scheduleWhenIdle(ms, callback) {
    return setTimeout(() => {
      try {
        if (context.isIdle() && !context.hasPendingMessages()) callback();
        connection?.report();
      } catch {
        // The session was replaced, and its context with it.
      }
    }, ms).unref();
  }

  // No event tells that another extension has consumed or rewritten a message.
  function expirePendingLater() {
    clearTimeout(expiryTimer);
    expiryTimer = scheduleWhenIdle(PENDING_EXPIRY_MS, () => pending.clear());
  }

  // An interrupt moves the queued messages into the editor, in front of the person's draft.
  function resubmitFromEditor() {
    for (const [id, send] of pending) {
      const editorText = context.ui.getEditorText();
      const match = send.steer && findInEditor(editorText, send.text);
      if (!match) continue;
      context.ui.setEditorText(editorText.slice(0, match.index) + editorText.slice(match.index + match[0].length));
      void submit(id, send);
    }
  }

  // OMP has no API that answers `ask`, but a steering message closes its form and continues the turn.
  // A custom message is not recorded as a prompt, which matters because the model wrote the options' values.
  function answerForm(values) {
    if (requests.size > 1) throw new Error("another dialog is open, which this answer would deny");
    const content = `The user has answered the form:\n${JSON.stringify(values, null, 2)}`;
    pi.sendMessage({ customType: "oko-answer", content, display: true, attribution: "user" }, { deliverAs: "steer" });
  }

  const handlers = {
    send({ id, session, text, steer }) {
      requireSession(session, readBinding(context).session);
      if (isCompacting && !isOmp) throw new Error("pi takes no message while it compacts its context");
      pending.set(id, { text, steer });
      void submit(id, { text, steer });
    },
    answer({ request_id: id, decision, reason, values }) {
      const kind = requests.get(id)?.kind;
      let wasOpen = kind !== undefined;
      const approval = decision === "allow" ? "once" : "deny";
      if (kind === "permission") wasOpen = context.resolveToolApproval(id, approval, reason ? { reason } : {});
      else if (kind === "plan") wasOpen = context.resolvePlanReview(id, "keep");
      else if (kind === "question" && values) answerForm(values);
      else if (kind === "question") void context.abort();
      if (!wasOpen) throw new Error("the dialog has closed");
      requests.delete(id);
    },
    interrupt() {
      if (requests.size > 0) throw new Error("a dialog has opened");
      isInterrupting = true;
      void context.abort();
    },
  };

  // OMP loads the extension in its sub-agents too. A handler's return value would change the event.
  function observe(name, handler) {
    pi.on(name, (event, eventContext) => {
      if (!eventContext.hasUI || (isOmp && eventContext.agent.kind !== "main")) return;
      context = eventContext;
      if (handler(event) !== false) connection?.report();
    });
  }

  function openRequest(request) {
    requests.set(request.id, request);
  }

  function closeRequest(id) {
    return requests.delete(id);
  }

  function endTurn() {
    isRunning = false;
    if (isInterrupting) interruptCount++;
    isInterrupting = false;
    if (pending.size === 0) return;
    scheduleWhenIdle(0, resubmitFromEditor);
    expirePendingLater();
  }

  for (const name of ["session_start", ...(isOmp ? ["session_switch", "session_branch", "agent_start"] : [])]) {
    observe(name, () => writeBinding(context));
  }
  if (!settings.socket) return;

  observe("session_start", () => {
    connection ??= openConnection({
      post: (body) => post(settings.socket, body, sockets),
      schedule: (ms, callback) => setTimeout(callback, ms).unref(),
      readState,
      handlers,
    });
  });
  observe("session_shutdown", () => {
    connection?.close();
    connection = undefined;
    for (const socket of sockets) socket.destroy();
  });
  observe("agent_start", () => void (isRunning = true));
  observe("message_start", ({ message }) => {
    const text = message.role === "user" && extractText(message);
    return pending.delete([...pending].find(([, send]) => send.text === text)?.[0]);
  });
  observe("tool_execution_update", () => {
    if (Math.abs(Date.now() - outputReportedAt) < OUTPUT_REPORT_INTERVAL_MS) return false;
    outputReportedAt = Date.now();
    outputCount++;
  });

  if (isOmp) {
    // A switch aborts the running turn without an agent_end.
    for (const name of ["session_switch", "session_branch"]) {
      observe(name, () => {
        isRunning = isInterrupting = false;
        requests.clear();
        pending.clear();
      });
    }
    observe("agent_end", ({ willContinue }) => (willContinue && !isInterrupting) || endTurn());
    observe("tool_approval_requested", ({ approvalId: id, toolName: tool, input, reason, answerable }) => {
      const decisions = answerable ? ["allow", "deny"] : [];
      const title = reason ? `${tool} (${reason})` : tool;
      openRequest({ id, kind: "permission", tool: title, input, decisions, acceptsReason: Boolean(answerable) });
    });
    observe("tool_approval_resolved", ({ approvalId }) => closeRequest(approvalId));
    observe("plan_review_requested", ({ reviewId: id, title, planContent: plan }) => {
      openRequest({ id, kind: "plan", tool: title, input: { plan }, decisions: ["allow"] });
    });
    observe("plan_review_resolved", ({ reviewId }) => closeRequest(reviewId));
    observe("tool_execution_start", ({ toolCallId: id, toolName: tool, args: input }) => {
      const text = typeof input?.html === "string" ? input.html.replace(/(\s*<[^>]*>\s*)+/g, "\n").trim() : "";
      const request = { id, kind: "question", text, tool, input, decisions: ["deny"], acceptsAnswers: true };
      return tool === "ask" && openRequest(request);
    });
    observe("tool_execution_end", ({ toolCallId }) => closeRequest(toolCallId));
  } else {
    observe("agent_settled", endTurn);
    observe("session_before_compact", () => void (isCompacting = true));
    observe("session_compact", () => void (isCompacting = false));
    observe("session_compact_failed", () => void (isCompacting = false));
    observe("ui_prompt_start", ({ kind, title }) => {
      openRequest({ id: `${ID_PREFIX}-${++promptCount}`, kind: PROMPT_KINDS[kind] ?? "question", text: title });
    });
    observe("ui_prompt_end", () => requests.clear());
  }
}
