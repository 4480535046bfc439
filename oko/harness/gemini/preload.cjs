// Node loads this before Gemini CLI, which publishes its current session nowhere. It records the session id
// that the process last wrote to a transcript: at its start, and at `/clear` and `/resume`.
"use strict";
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const { basename, dirname, join } = require("node:path");

const { nodeOptions, isResuming } = require("./options.json");
const BINDING_PATH = join(__dirname, "binding");
const SESSION_RECORD = /^\{("\$set":\{)?"sessionId":"([\w-]+)"/;
const SCREEN_TEXT = /(Do you trust the files|like to authenticate|Enter Gemini API Key)|Type your message|Press '/g;
const FRAME_DELAY_MILLISECONDS = 100; // longer than Gemini CLI defers a frame

let session = null;
let isPublished = false;
let isAtStartupDialog = false;

function writeBinding(text) {
  try {
    fs.writeFileSync(`${BINDING_PATH}.tmp`, text);
    fs.renameSync(`${BINDING_PATH}.tmp`, BINDING_PATH);
  } catch {} // the agent must not fail with Oko
}

// The session behind a start-up dialog is not published: the answer may restart the process with another.
function scheduleFirstBinding() {
  const publishBinding = () => {
    if (isPublished || isAtStartupDialog || !session) return;
    isPublished = true;
    writeBinding(session);
  };
  setTimeout(publishBinding, FRAME_DELAY_MILLISECONDS).unref();
}

function handleAppend(path, data) {
  const match = typeof path === "string" && typeof data === "string" && SESSION_RECORD.exec(data);
  if (!match || basename(dirname(path)) !== "chats") return;
  const isTemporary = isResuming && !session && !match[1]; // a new session precedes the resumed one
  if (!isTemporary) session = match[2];
  writeBinding(isPublished ? session : "");
  if (!isPublished) scheduleFirstBinding();
}

function handleOutput(chunk) {
  const match = !isPublished && [...String(chunk).matchAll(SCREEN_TEXT)].at(-1);
  if (!match) return;
  isAtStartupDialog = Boolean(match[1]);
  scheduleFirstBinding();
}

function observeCalls(object, name, handleCall) {
  const original = object[name];
  object[name] = function (...args) {
    handleCall(...args);
    return original.apply(this, args);
  };
}

// The launcher sets this for the process that runs the session. That one's children must not load this file.
if (process.env.GEMINI_CLI_NO_RELAUNCH) {
  if (nodeOptions === null) delete process.env.NODE_OPTIONS;
  else process.env.NODE_OPTIONS = nodeOptions;
  observeCalls(fs, "appendFileSync", handleAppend);
  observeCalls(process.stdout, "write", handleOutput);
  syncBuiltinESMExports();
}
