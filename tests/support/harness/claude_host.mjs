// A fake Claude Code and service for the mod. Usage: node claude_host.mjs MOD STEPS_JSON
// It prints the prompts that entered a session, and the sends that the mod rejected.

import { setImmediate as flushTasks } from "node:timers/promises";

const hooks = new Map();
const queuedSends = [];
const entries = [];
let session = "first";
let sendCount = 0;
let latestPoll;

const $ = {
  session: { id: async () => session, info: async () => ({}) },
  clock: { after: (ms, callback) => setImmediate(callback) },
  http: {
    fetch(_url, { body }) {
      latestPoll?.resolve({ text: "[]" }); // the service holds only the newest request open
      return new Promise((resolve) => (latestPoll = { state: JSON.parse(body), resolve }));
    },
  },
  // As in Claude Code, a mod's own prompt does not reach its `prompt.submit` hook.
  prompt: {
    submit: ({ text }) => new Promise((resolve) => queuedSends.push({ id: `send ${sendCount}`, text, resolve })),
  },
};

async function raiseEvent(name, event, next = async () => ({})) {
  return hooks.has(name) ? hooks.get(name)($, event, next) : next(event);
}

async function enterPrompt(author, text) {
  const { block } = await raiseEvent("classic.UserPromptSubmit", { prompt: text, session_id: session });
  if (block) return { drop: block };
  entries.push([session, author]);
  return { text };
}

const steps = {
  send(text) {
    const command = { type: "send", id: `send ${++sendCount}`, session, text };
    latestPoll.resolve({ text: JSON.stringify([command]) });
  },
  resume: (id) => raiseEvent("classic.SessionStart", { session_id: (session = id) }),
  async runSend(index) {
    const [{ id, text, resolve }] = queuedSends.splice(index, 1);
    resolve(await enterPrompt(id, text));
  },
  type: (text) => raiseEvent("prompt.submit", { text, origin: { kind: "composer" } }, () => enterPrompt("person", text)),
};

const { register } = await import(process.argv[2]);
register((name, hook) => hooks.set(name, hook));
await raiseEvent("session.start", { isInteractive: true });
await flushTasks();
for (const [name, argument] of JSON.parse(process.argv[3])) {
  await steps[name](argument);
  await flushTasks();
}
const rejections = Object.entries(latestPoll.state.results).filter(([, reason]) => reason);
console.log(JSON.stringify({ entries, rejections: Object.fromEntries(rejections) }));
