// Oko's channel into Claude Code: https://code.claude.com/docs/en/plugins/mods/reference
//
// It has no tool.call or tool.run hook: either one changes how Claude Code runs the tools that it matches.

import { openConnection, requireSession } from "./connection.mjs";
import settings from "./settings.mjs";

const REQUEST_KINDS = { AskUserQuestion: "question", ExitPlanMode: "plan" };
const WAITING_KINDS = { "permission prompt": "permission", "input needed": "question", "dialog open": "menu" };
const RECENT_MESSAGE_COUNT = 64;
const ID_PREFIX = Date.now().toString(36);

const pending = new Map(); // the sends that have not entered the conversation, by id
const foreignPrompts = new Set(); // the submissions in progress of a person, or of anything else but this mod
const agentTurns = new Set(); // ids of the sub-agents' running turns
const requests = new Map();
let connection, session, transcript, turnId, waitingFor, onTurnEnd, usage;
let status = "idle";
let requestCount = 0;
let interruptCount = 0;

function readState() {
  // The user's own PermissionRequest hooks may settle a request before it is shown.
  const request = [...requests.values()].find((it) => it.isUndecided || waitingFor);
  return {
    session,
    transcript,
    // A background agent keeps the status at busy while the main conversation takes messages.
    busy: turnId !== undefined || (status === "busy" && agentTurns.size === 0),
    request: request?.description ?? (waitingFor && { kind: WAITING_KINDS[waitingFor] ?? "question" }),
    pending: [...pending.keys()],
    isInterruptible: turnId !== undefined || pending.size > 0,
    interruptCount,
    usage,
  };
}

function closeRequests() {
  for (const request of [...requests.values()]) request.close();
}

// With consecutive dialogs, the status stays at waiting when a person has allowed the first.
function closeFinishedRequest({ tool_name: tool, tool_input: input }) {
  const isSame = ({ description: it }) => it.tool === tool && JSON.stringify(it.input) === JSON.stringify(input);
  if (status === "waiting" && requests.size > 1) [...requests.values()].find(isSame)?.close();
}

async function sendMessage($, { id, session: expected, text, steer }) {
  requireSession(expected, await $.session.id());
  pending.set(id, { expected, text });
  void $.prompt
    .submit({ text, asUser: true, wait: !steer })
    .then(({ drop }) => drop !== undefined && connection.reject(id, drop))
    .catch((error) => connection.reject(id, error))
    .finally(() => {
      pending.delete(id);
      connection.report();
    });
}

// `UserPromptSubmit` does not name a prompt's origin. `prompt.submit` encloses it, except for this mod's sends.
async function trackForeignPrompt(event, next) {
  foreignPrompts.add(event);
  try {
    return await next(event);
  } finally {
    foreignPrompts.delete(event);
  }
}

// A `/resume` or `/clear` that a person queued during a turn runs before a send that was submitted at its end.
// Sends with the same text cannot be told apart, so each is blocked while one of them is misdirected.
function blockMisdirectedSend(event, next) {
  const hasSameText = ({ text }) => text.trim() === event.prompt.trim();
  if (foreignPrompts.delete([...foreignPrompts].find(hasSameText))) return next(event);
  try {
    for (const send of [...pending.values()].filter(hasSameText)) requireSession(send.expected, event.session_id);
  } catch (error) {
    return { block: error.message };
  }
  return next(event);
}

function buildDecision({ kind, input }, { decision, reason, values }) {
  // With `interrupt`, Claude Code would drop the message.
  if (reason) return { behavior: "deny", message: `The user denied this request, and said:\n${reason}` };
  if (decision !== "allow") return { behavior: "deny", interrupt: true };
  if (values) {
    const answers = Object.entries(values).map(([question, value]) => [question, [value].flat().join(", ")]);
    return { behavior: "allow", updatedInput: { ...input, answers: Object.fromEntries(answers) } };
  }
  if (kind !== "plan") return { behavior: "allow" };
  // Claude Code ignores the approval of a plan unless the input comes with it. Without `setMode` it restores
  // the mode from before plan mode, such as `auto`, which is more than "Yes, manually approve edits" grants.
  const updatedPermissions = [{ type: "setMode", mode: "default", destination: "session" }];
  return { behavior: "allow", updatedInput: input, updatedPermissions };
}

function answerRequest(command) {
  const request = requests.get(command.request_id);
  if (!request) throw new Error("the dialog has closed");
  waitingFor = undefined;
  request.close({ decision: buildDecision(request.description, command) });
}

async function interruptTurn($) {
  if (waitingFor) throw new Error("a dialog has opened");
  if (turnId === undefined) return;
  const runningIds = (await readRecentCalls($)).filter((it) => it.text === undefined).map((it) => it.tool_use_id);
  const { promise: hasEnded, resolve } = Promise.withResolvers();
  onTurnEnd = resolve;
  await $.turn.abort({ turnId });
  await hasEnded;
  // An abort moves a running command to the background, where Esc would end it.
  for (const { tool_use_id: id, input, result } of await readRecentCalls($)) {
    if (runningIds.includes(id) && result?.backgroundTaskId && !input.run_in_background) {
      await $.tool.call({ tool: "TaskStop", task_id: result.backgroundTaskId });
    }
  }
}

async function readRecentCalls($) {
  return (await $.session.messages({ last: RECENT_MESSAGE_COUNT })).flatMap((it) => it.toolUses);
}

// A hook's 10 s budget stops only during a call on $, and $.clock does not count.
async function suspendBudget($, request) {
  while (requests.has(request.description.id)) await $.process.run(["sleep", "10"]);
}

async function handlePermissionRequest($, event, next) {
  // A background agent's dialog is not shown while a hook is pending, so keys answer those.
  if (!connection || event.agent_id) return next(event);
  const kind = REQUEST_KINDS[event.tool_name] ?? "permission";
  const id = `${ID_PREFIX}-${++requestCount}`;
  const decisions = kind === "question" ? ["deny"] : ["allow", "deny"];
  const capabilities = { acceptsReason: true, acceptsAnswers: kind === "question" };
  const closed = Promise.withResolvers();
  const request = {
    description: { id, kind, tool: event.tool_name, input: event.tool_input, decisions, ...capabilities },
    close(answer) {
      requests.delete(id);
      closed.resolve(answer);
      connection.report();
    },
  };
  requests.set(id, request);
  connection.report();
  try {
    const userHooks = next(event);
    const early = await Promise.race([userHooks, closed.promise]);
    if (early?.decision) return early;
    request.isUndecided = true;
    connection.report();
    return (await Promise.race([closed.promise, suspendBudget($, request).catch(() => {})])) ?? userHooks;
  } finally {
    request.close();
  }
}

export function register(on) {
  on("session.start", async ($, event, next) => {
    if (event.isInteractive) {
      session = await $.session.id();
      transcript = (await $.session.info()).transcriptPath;
      const init = { method: "POST", socketPath: settings.socket, timeoutMs: 600_000 };
      connection = openConnection({
        post: async (body) => (await $.http.fetch("http://localhost/", { ...init, body })).text,
        schedule: (ms, callback) => $.clock.after(ms, callback),
        readState,
        handlers: {
          send: (command) => sendMessage($, command),
          answer: answerRequest,
          interrupt: () => interruptTurn($),
        },
      });
    }
    return next(event);
  });
  on("classic.SessionStart", (_$, event, next) => {
    if (!event.agent_id) ({ session_id: session, transcript_path: transcript } = event);
    connection?.report();
    return next(event);
  });
  on("session.state", (_$, event, next) => {
    // No event tells a pending hook that a person has answered its dialog.
    if (status === "waiting" && event.status !== "waiting") closeRequests();
    ({ status, waitingFor } = event);
    connection?.report();
    return next(event);
  });
  on("session.measure", (_$, event, next) => {
    const { context, rateLimits } = event;
    usage = { harness: "claude", session, measuredAt: Date.now() / 1000, contextWindow: context.window, rateLimits };
    connection?.report();
    return next(event);
  });
  on("turn.start", (_$, event, next) => {
    if (event.agentId) agentTurns.add(event.turnId);
    else turnId = event.turnId;
    connection?.report();
    return next(event);
  });
  on("turn.complete", (_$, event, next) => {
    agentTurns.delete(event.turnId);
    if (event.turnId === turnId) {
      turnId = undefined;
      if (event.isAborted) interruptCount++;
      closeRequests();
      onTurnEnd?.();
    }
    connection?.report();
    return next(event);
  });
  on("prompt.submit", (_$, event, next) => trackForeignPrompt(event, next));
  on("classic.UserPromptSubmit", (_$, event, next) => blockMisdirectedSend(event, next));
  on("classic.PostToolUse", (_$, event, next) => (closeFinishedRequest(event), next(event)));
  on("classic.PostToolUseFailure", (_$, event, next) => (closeFinishedRequest(event), next(event)));
  on("classic.PermissionRequest", ($, event, next) => handlePermissionRequest($, event, next));
}
