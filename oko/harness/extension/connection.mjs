// The extension's end of a channel. Each request posts the whole state, and Oko holds the newest one open
// until it has commands. No caller awaits a request, so a stopped service never delays the agent.

const MAX_REQUESTS_IN_FLIGHT = 3;
const MAX_RESULTS = 64;
const MIN_RETRY_MS = 25;
const MAX_RETRY_MS = 500;

/**
 * post(body) resolves to the response's text; schedule(ms, callback) sets a timer; readState() returns the
 * state; handlers has a function for each command type, which throws to reject the command.
 */
export function openConnection({ post, schedule, readState, handlers }) {
  const instance = `${Date.now()}-${Math.random()}`;
  const results = new Map();
  let sequence = 0;
  let inFlightCount = 0;
  let wakeUp = Promise.withResolvers();
  let isDeferred = false;
  let isClosed = false;
  let retryMs = MIN_RETRY_MS;

  function report() {
    wakeUp.resolve();
  }

  // Every request starts here. Claude Code would tie one that starts in a hook, and its commands, to that hook.
  async function run() {
    while (!isClosed) {
      wakeUp = Promise.withResolvers();
      void exchange();
      await wakeUp.promise;
    }
  }

  async function exchange() {
    isDeferred = inFlightCount >= MAX_REQUESTS_IN_FLIGHT;
    if (isDeferred) return;
    const ownSequence = ++sequence;
    inFlightCount++;
    let commands;
    try {
      const state = { ...readState(), results: Object.fromEntries(results), instance, sequence };
      commands = JSON.parse(await post(JSON.stringify(state, replaceLoneSurrogates)));
    } catch {
      // The service is down.
    }
    inFlightCount--;
    if (Array.isArray(commands)) {
      retryMs = MIN_RETRY_MS;
      for (const command of commands) await execute(command);
      if (isDeferred || ownSequence === sequence) report();
    } else if (isDeferred || ownSequence === sequence) {
      schedule(retryMs, report);
      retryMs = Math.min(2 * retryMs, MAX_RETRY_MS);
    }
  }

  async function execute(command) {
    try {
      if (!handlers[command.type]) throw new Error(`its channel predates the command ${command.type}`);
      await handlers[command.type](command);
      if (!results.has(command.id)) setResult(command.id, null);
    } catch (error) {
      reject(command.id, error);
    }
  }

  function setResult(id, cause) {
    results.delete(id);
    results.set(id, cause);
    if (results.size > MAX_RESULTS) results.delete(results.keys().next().value);
    report();
  }

  function reject(id, error) {
    setResult(id, String(error?.message ?? error));
  }

  schedule(0, run);
  return { report, reject, close: () => void (isClosed = true) };
}

function replaceLoneSurrogates(_key, value) {
  return typeof value === "string" ? value.toWellFormed() : value;
}

export function requireSession(expected, actual) {
  if (expected !== actual) throw new Error(`it has moved from session ${expected} to ${actual}`);
}
