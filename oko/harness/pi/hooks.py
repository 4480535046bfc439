"""The extension that injects the standing rules into pi and its fork OMP.

It prepends them to each request and not to the transcript, so no compaction can drop them. They are
reloaded only when the history has changed anyway, which keeps the provider's prompt cache warm.
It also marks each prompt as typed or as headless, which the transcript does not record.
"""

import json
from collections.abc import Mapping, Sequence
from typing import ClassVar

from oko.core.attention import STATE_DIRECTORY
from oko.core.state_reports import MAX_OPEN_DIALOG_TEXT_LENGTH, MAX_REPORTED_DIALOGS
from oko.harness.hooks import BOM, HOOK_FAILURE_MESSAGE, HOOK_TIMEOUT_SECONDS, HarnessHooks
from oko.harness.pi.decoder import HEADLESS_RECORD_TYPE, INTERACTIVE_RECORD_TYPE
from oko.harness.pi.state_report import STATE_REPORTER_SOURCE
from oko.harness.transcripts import resolve_directories

_HEADER_COMMENT = "// Written by `oko hooks install`. `oko hooks uninstall` removes it.\n"
_EXTENSION_SOURCE = """
import { execFile } from "node:child_process";

const TYPE = "oko-rules";

function fetchRules({ cwd, hasUI, sessionManager }) {
  return new Promise((resolve) => {
    const options = { timeout: SECONDS * 1000, killSignal: "SIGKILL" };
    const hook = execFile(COMMAND[0], COMMAND.slice(1), options, (error, output) => resolve(output));
    hook.stdin.on("error", () => {});
    hook.stdin.end(JSON.stringify({ session_id: hasUI ? sessionManager.getSessionId() : null, cwd }));
  })
    .then((output) => JSON.parse(output).hookSpecificOutput?.additionalContext)
    .catch(() => COULD_NOT_RUN);
}

// pi has a UI in RPC mode too, so only `mode` identifies the terminal.
function markPrompts(pi) {
  const injectedTexts = new Set();
  pi.on("before_agent_start", (_event, { hasUI }) => void (hasUI || pi.appendEntry(HEADLESS)));
  pi.on("input", ({ source, text }) => void (source === "extension" && injectedTexts.add(text)));
  pi.on("message_start", ({ message: { role, content, timestamp } }, { hasUI, mode }) => {
    if (role !== "user" || !hasUI || mode !== "tui") return;
    if (!injectedTexts.delete(content[0]?.text ?? content)) pi.appendEntry(INTERACTIVE, { timestamp });
  });
}

export default function (pi) {
  let rules;
  let length = 0;

  reportState(pi);
  markPrompts(pi);
  for (const event of EVENTS) pi.on(event, (_event, context) => void (rules = fetchRules(context)));
  pi.on("context", async ({ messages }, context) => {
    if (!rules || messages.length < length) rules = fetchRules(context); // as after /clear
    length = messages.length;
    const content = await rules;
    if (!content || messages[0]?.customType === TYPE) return undefined;
    const briefing = { role: "custom", customType: TYPE, content, display: false, timestamp: 0 };
    return { messages: [briefing, ...messages] };
  });
}
"""


class PiHooks(HarnessHooks):
    events: ClassVar[tuple[str, ...]] = ("session_start", "session_compact")

    def get_path(self, env: Mapping[str, str]) -> str:
        return resolve_directories(env, "PI_CODING_AGENT_DIR", ".pi/agent", "extensions", "oko-rules.js")[0]

    def add_hooks(self, content: str | None, command: Sequence[str]) -> str:
        if content and not self.extract_own_content(content):
            raise ValueError("Oko did not write it")
        constants = {
            "COMMAND": command,
            "SECONDS": HOOK_TIMEOUT_SECONDS,
            "EVENTS": self.events,
            "COULD_NOT_RUN": HOOK_FAILURE_MESSAGE,
            "HEADLESS": HEADLESS_RECORD_TYPE,
            "INTERACTIVE": INTERACTIVE_RECORD_TYPE,
            "STATE_DIRECTORY": STATE_DIRECTORY,
            "MAX_DIALOGS": MAX_REPORTED_DIALOGS,
            "MAX_TEXT_LENGTH": MAX_OPEN_DIALOG_TEXT_LENGTH,
        }
        declarations = "".join(f"const {name} = {json.dumps(value)};\n" for name, value in constants.items())
        return _HEADER_COMMENT + declarations + STATE_REPORTER_SOURCE + _EXTENSION_SOURCE

    def remove_hooks(self, content: str) -> str | None:
        return None if self.extract_own_content(content) else content

    def extract_own_content(self, content: str) -> str:
        return content if content.removeprefix(BOM).startswith(_HEADER_COMMENT.rstrip()) else ""
