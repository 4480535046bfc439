"""The hook file that injects the standing rules into Copilot CLI.

A compaction drops a hook's context, and no event follows it. So `PreCompact` leaves a marker in the
session's directory, and the next prompt or tool result that finds the marker gets the rules again.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from oko.harness.copilot.transcripts import HOME_LOCATION, SESSIONS_DIRECTORY
from oko.harness.hooks import HOOK_FAILURE_MESSAGE, HOOK_TIMEOUT_SECONDS, OWN_COMMAND, HarnessHooks
from oko.harness.transcripts import resolve_directories

# An event with a capitalised name has the input format of Claude Code's hooks.
_FIND_MARKER = (
    """event=$(cat); [[ $event =~ \\"session_id\\":\\"([0-9A-Za-z-]+)\\" ]] || exit 0; """
    f'marker="${{COPILOT_HOME:-$HOME/.copilot}}/{SESSIONS_DIRECTORY}/${{BASH_REMATCH[1]}}/oko-compacted"; '
)
_DISABLING_SETTING = re.compile(r'^[^/\n]*"disableAllHooks"\s*:\s*true', re.MULTILINE)  # JSON with comments


class CopilotHooks(HarnessHooks):
    def get_path(self, env: Mapping[str, str]) -> str:
        return resolve_directories(env, *HOME_LOCATION, "hooks", "oko-rules.json")[0]

    def add_hooks(self, content: str | None, command: Sequence[str]) -> str:
        if content and not self.extract_own_content(content):
            raise ValueError("Oko did not write it")
        fallback_output = shlex.quote(json.dumps({"additionalContext": HOOK_FAILURE_MESSAGE}))
        print_rules = f"{shlex.join([*command, '--flat'])} || echo {fallback_output}"
        reload_rules = (
            f'{_FIND_MARKER}[ -e "$marker" ] && rm "$marker" || exit 0; printf %s "$event" | {print_rules}'
        )
        scripts = {
            "SessionStart": f'{_FIND_MARKER}rm -f "$marker"; printf %s "$event" | {print_rules}',
            "SubagentStart": print_rules,
            "PreCompact": f'{_FIND_MARKER}touch "$marker" 2>/dev/null || true',
            "UserPromptSubmit": reload_rules,
            "PostToolUse": reload_rules,
        }
        hooks = {
            event: [{"type": "command", "bash": script, "timeoutSec": HOOK_TIMEOUT_SECONDS}]
            for event, script in scripts.items()
        }
        return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"

    def remove_hooks(self, content: str) -> str | None:
        return None if self.extract_own_content(content) else content

    def extract_own_content(self, content: str) -> str:
        return content if OWN_COMMAND.search(content) else ""

    def find_blocking_reason(self, path: str, read_file: Callable[[str], str | None]) -> str | None:
        settings_path = f"{path.rpartition('/hooks/')[0]}/settings.json"
        if _DISABLING_SETTING.search(read_file(settings_path) or ""):
            return f"Copilot CLI runs no hook while {settings_path} sets disableAllHooks; remove that setting"
        return None
