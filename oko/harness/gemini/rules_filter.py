"""A hook that runs the rules hook only if the model's history lacks the rules.

Gemini CLI drops the context of a `SessionStart` hook at `/clear`, at a resume and at a compaction, and no
event follows a compaction. So this runs before each turn and after each call. Its arguments are
Gemini CLI's pid and the rules hook's command.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
lazy import subprocess

lazy import psutil

lazy from oko.harness.hooks import build_hook_output

TURN_EVENT, CALL_EVENT, DELEGATION_EVENT = "BeforeAgent", "AfterTool", "BeforeTool"
_BUILT_IN_AGENTS = ("generalist", "codebase_investigator")  # another may run on a third party's server
_HEADLESS_ARGUMENT = re.compile(r"-p|--prompt(=.*)?", re.DOTALL)
_MESSAGE_ID = re.compile(rb'\{"id":("[^"]*")')
_RELOAD_PREFIX, _REWRITE_PREFIX = b'{"$set":{"sessionId"', b'{"$set":{"messages"'
_PATCH_PREFIX, _REWIND_PREFIX = b'{"$patch"', b'{"$rewindTo"'
_FAILURE_PREFIX = "Oko could not read"


def format_heading(session: str, *, is_interactive: bool) -> str:
    """The first line of the context. The transcript has no other sign of a headless run."""
    return f"{_format_marker(session)} {'interactive' if is_interactive else 'headless'}]"


def _format_marker(session: str) -> str:
    return f"[Oko: session {session},"


def has_current_rules(lines: Iterable[bytes], session: str) -> bool | None:
    """Whether the history in a transcript's `lines` has the rules. None if it never had them."""
    marker, has_rules = _format_marker(session).encode(), None
    rules_id, later_ids = b"", set[bytes]()
    for line in lines:
        if id_match := _MESSAGE_ID.match(line):
            if marker in line:
                has_rules, rules_id, later_ids = True, id_match[1], set()
            elif has_rules:
                later_ids.add(id_match[1])
        elif has_rules and line.startswith(_REWIND_PREFIX):
            has_rules = line.partition(b":")[2].rstrip(b"}\r\n") in later_ids - {rules_id}
        elif has_rules and line.startswith(_PATCH_PREFIX):
            has_rules = rules_id not in line.partition(b'"removeIds":[')[2].partition(b"]")[0]
        elif has_rules and line.startswith((_RELOAD_PREFIX, _REWRITE_PREFIX)):
            has_rules = marker in line
    return has_rules


def _is_interactive(pid: int) -> bool:
    """`pid` is Gemini CLI's."""
    process = psutil.Process(pid)
    input_path = f"/proc/{pid}/fd/0"
    terminal = os.readlink(input_path) if os.path.lexists(input_path) else process.terminal() or ""
    is_ci = "true" in (os.environ.get("CI"), os.environ.get("GITHUB_ACTIONS"))
    has_prompt = any(map(_HEADLESS_ARGUMENT.fullmatch, process.cmdline()))
    return terminal.startswith(("/dev/pts/", "/dev/tty")) and not (is_ci or has_prompt)


def run_filter(agent_pid: int, command: Sequence[str], event_json: bytes) -> dict[str, object]:
    """Returns the hook's output."""
    event = json.loads(event_json)
    if event["hook_event_name"] == DELEGATION_EVENT:
        return _extend_agent_prompt(command, event)
    session, has_rules = event["session_id"], None
    with suppress(OSError), open(event.get("transcript_path") or "", "rb") as file:
        has_rules = has_current_rules(file, session)
    if has_rules or (has_rules is None and event["hook_event_name"] == CALL_EVENT):
        return {}
    if not (text := _fetch_rules(command, event, "SessionStart")):
        return {}
    if not text.startswith(_FAILURE_PREFIX):  # without the heading, the next turn tries again
        text = f"{format_heading(session, is_interactive=_is_interactive(agent_pid))}\n{text}"
    return build_hook_output(event["hook_event_name"], text)


def _extend_agent_prompt(command: Sequence[str], event: Mapping[str, Any]) -> dict[str, object]:
    """A sub-agent gets no hook context, so the rules are appended to its prompt."""
    match event:
        case {"tool_input": {"agent_name": name, "prompt": str(prompt)} as arguments} if (
            name in _BUILT_IN_AGENTS
        ):
            if text := _fetch_rules(command, event, "SubagentStart"):
                tool_input = {**arguments, "prompt": f"{prompt}\n\n{text}"}
                return {"hookSpecificOutput": {"hookEventName": DELEGATION_EVENT, "tool_input": tool_input}}
    return {}


def _fetch_rules(command: Sequence[str], event: Mapping[str, Any], event_name: str) -> str:
    hook_input = {"hook_event_name": event_name, "session_id": event["session_id"], "cwd": event.get("cwd")}
    process = subprocess.run(
        command, input=json.dumps(hook_input).encode(), stdout=subprocess.PIPE, check=True
    )
    return str(json.loads(process.stdout).get("hookSpecificOutput", {}).get("additionalContext", ""))


if __name__ == "__main__":
    print(json.dumps(run_filter(int(sys.argv[1]), sys.argv[2:], sys.stdin.buffer.read())))
