"""Classifies tool calls and their results. The signs treat some categories specially."""

import re
from enum import StrEnum

from oko.core.entries import ToolCall
from oko.core.transcripts.tool_calls import get_command, get_script


class CallCategory(StrEnum):
    WORK = "work"
    EDIT = "edit"
    DELEGATE = "delegate"  # it lasts as long as a sub-agent works
    PAUSE = "pause"  # a command that sleeps, which indicates polling
    POLL = "poll"  # a status check of background work
    ASK = "ask"  # a question for the user
    OKO = "oko"  # it reads Oko, or waits on it


_CATEGORY_BY_TOOL = {
    tool: category
    for category, tools in {
        CallCategory.EDIT: "edit multiedit write notebookedit apply_patch ast_edit",
        CallCategory.DELEGATE: "task agent spawn_agent",
        CallCategory.POLL: (
            "bashoutput taskoutput agentoutputtool monitor sleep wait wait_agent await poll job"
        ),
        CallCategory.ASK: "askuserquestion exitplanmode request_user_input ask",
    }.items()
    for tool in tools.split()
}
PLAN_APPROVAL_TOOL = "ExitPlanMode"
INSTANT_TOOLS = frozenset({"Edit", "MultiEdit", "Write", "apply_patch", "edit", "write"})
_OKO_READ_COMMAND = re.compile(
    r"(?:\S*/)?oko\s+(?:status|watch|work|reflection|\w+\s+(?:list|show|standing|rules|map)|sessions\s+"
    r"(?:attention|agents|messages|wait|screen|terminals|search|deliveries|handover|policy|role\s+(?:show|list)))\b"
)
_STEP_SEPARATOR = re.compile(r"&&|\|\||[;\n]")
_SHELL_KEYWORD_PATTERN = re.compile(r"(?:[\s(!]+|(?:while|until|if|then|do|else|timeout\s+\S+)\s)*+")
_NO_OP_STEP = re.compile(r"(?:cd|sleep|echo|true|break|for|done|fi)\b|:|\s*$")
_SLEEP_COMMAND = re.compile(r"(?:^|[;&|(\n]|\bdo\s)\s*sleep\s+[\d$]")
_SCRIPTED_INPUT = re.compile(r"""\bchars["']?\s*:\s*(["'`])(?!\1)""")
_MAX_COMMAND_LENGTH = 2000
_ABORT_MESSAGE = re.compile(
    r"User aborted the command|Tool execution aborted|The user rejected permission|shell tool terminated|"
    r"aborted by user|Command (?:aborted|cancelled|timed out)|[Ii]nterrupted by user|denied by user"
    r"|The user doesn't want to (?:proceed|take)|Operation aborted|Tool execution was aborted"
    r"|The user rejected this tool call"
)


def categorize_tool(tool: str) -> CallCategory | None:
    """None if the category depends on the call's arguments."""
    return _CATEGORY_BY_TOOL.get(tool.lower())


def categorize_call(call: ToolCall) -> CallCategory:
    tool, arguments = call.tool.lower(), call.arguments
    if category := categorize_tool(tool):
        return category
    if tool.startswith(("mcp__oko__", "mcp_oko_")):
        return CallCategory.OKO
    if tool == "write_stdin":
        has_input = isinstance(arguments, dict) and arguments.get("chars")
        return CallCategory.WORK if has_input else CallCategory.POLL
    if script := get_script(call):
        if "tools.apply_patch" in script:
            return CallCategory.EDIT
        if "tools.request_user_input" in script:
            return CallCategory.ASK
        if ("tools.write_stdin" in script or "tools.wait" in script) and not _SCRIPTED_INPUT.search(script):
            return CallCategory.POLL
    return _categorize_command(command) if (command := get_command(call)) else CallCategory.WORK


def _categorize_command(command: str) -> CallCategory:
    if command.startswith(("apply_patch", "sed -i", "cat >")):
        return CallCategory.EDIT
    if len(command) > _MAX_COMMAND_LENGTH:
        return CallCategory.WORK
    if "oko" in command:
        steps = [_SHELL_KEYWORD_PATTERN.sub("", step, 1) for step in _STEP_SEPARATOR.split(command)]
        effective_steps = [step for step in steps if not _NO_OP_STEP.match(step)]
        if effective_steps and all(map(_OKO_READ_COMMAND.match, effective_steps)):
            return CallCategory.OKO
    return CallCategory.PAUSE if "sleep" in command and _SLEEP_COMMAND.search(command) else CallCategory.WORK


def requires_permission_by_default(tool: str) -> bool:
    """Covers only the tools whose calls are brief."""
    return tool in INSTANT_TOOLS or tool in ("WebSearch", "WebFetch") or tool.startswith("mcp__")


def was_aborted(result: str) -> bool:
    """An aborted call did not complete, so its duration is not a valid sample."""
    return bool(_ABORT_MESSAGE.search(result, 0, 200) or _ABORT_MESSAGE.search(result[-200:]))
