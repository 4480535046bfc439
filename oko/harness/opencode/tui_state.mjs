// The session and the requests that OpenCode's terminal UI shows. Both of Oko's plugins read them.

const OUTPUT_REPORT_INTERVAL_MS = 1000;

/** Calls onChange() whenever a result may have changed, and onOutput() when a running call has printed. */
export function trackTuiState(api, { onChange, onOutput }) {
  const askingSessions = new Set();
  let lastOutput = "";
  let outputReportedAt = 0;
  let timer;

  // Undefined until the UI has loaded the session.
  function findRootSession(id) {
    const session = api.state.session.get(id);
    return session?.parentID ? findRootSession(session.parentID) : session?.id;
  }

  function getSession() {
    const { name, params } = api.route.current;
    return name === "session" ? findRootSession(params.sessionID) : undefined;
  }

  // In the order of the UI: all permissions, then all questions.
  function listRequests(session) {
    const sessions = [...askingSessions].filter((id) => findRootSession(id) === session).sort();
    return [
      ...sessions.flatMap((id) => api.state.session.permission(id)).map((item) => describePermission(api, item)),
      ...sessions.flatMap((id) => api.state.session.question(id)).map((item) => describeQuestion(api, item)),
    ];
  }

  // The UI's store is updated after the event's other handlers.
  function scheduleChange() {
    timer ??= setTimeout(() => {
      timer = undefined;
      try {
        onChange();
      } catch {
        // A state of an unknown shape must not disturb the agent.
      }
    });
  }

  for (const type of ["permission.asked", "question.asked"]) {
    api.event.on(type, ({ properties }) => {
      askingSessions.add(properties.sessionID);
      scheduleChange();
    });
  }
  for (const type of ["session.status", "permission.replied", "question.replied", "question.rejected"]) {
    api.event.on(type, scheduleChange);
  }
  api.event.on("message.part.updated", ({ properties: { part } }) => {
    const output = part.state?.status === "running" && part.state.metadata?.output;
    if (!output || output === lastOutput || Math.abs(Date.now() - outputReportedAt) < OUTPUT_REPORT_INTERVAL_MS) return;
    [lastOutput, outputReportedAt] = [output, Date.now()];
    onOutput();
  });
  // No event reports a change of route, but each one draws a frame.
  api.renderer.addPostProcessFn(scheduleChange);
  api.lifecycle.onDispose(() => {
    api.renderer.removePostProcessFn(scheduleChange);
    clearTimeout(timer);
  });
  return { getSession, listRequests };
}

function findCall(api, { tool }) {
  return tool && api.state.part(tool.messageID).find((part) => part.callID === tool.callID);
}

function describePermission(api, request) {
  const { id, permission, patterns, metadata } = request;
  const call = findCall(api, request);
  const description = { id, kind: "permission", decisions: ["allow", "deny"], acceptsReason: true };
  if (permission === "edit" && typeof metadata?.diff === "string") {
    return { ...description, text: `edit: ${metadata.filepath}\n${metadata.diff}`, input: {} };
  }
  const isCallPermission = !call || call.tool === permission;
  const input = { ...metadata, ...call?.state.input };
  if (!isCallPermission || Object.keys(input).length === 0) input.patterns = patterns;
  return { ...description, tool: isCallPermission ? permission : `${call.tool} (${permission})`, input };
}

function describeQuestion(api, request) {
  const { id, questions } = request;
  if (findCall(api, request)?.tool === "plan_exit") {
    return { id, kind: "plan", text: questions[0].question, decisions: ["allow", "deny"] };
  }
  const input = { questions: questions.map((question) => ({ ...question, multiSelect: question.multiple })) };
  return { id, kind: "question", tool: "question", input, decisions: ["deny"], acceptsAnswers: true };
}

/** The agent and the model of a session's last prompt, as parameters of another prompt. */
export function getPromptSettings(api, sessionID) {
  const { agent, model } = api.state.session.get(sessionID) ?? {};
  if (!model) return agent ? { agent } : {};
  const variant = model.variant === "default" ? undefined : model.variant;
  return { agent, model: { providerID: model.providerID, modelID: model.id }, variant };
}
