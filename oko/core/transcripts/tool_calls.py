"""Properties of a tool call, parsed from its arguments."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from oko.core.entries import ToolCall
from oko.core.text import truncate_to_line

_SCRIPTED_COMMAND = re.compile(r"""\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*+)\1""")
_PROGRAM_PATTERN = re.compile(
    r"""(?:[\s(]+ | (?:cd|source|export|\.)\s[^;&\n]*(?:&&|;|\n) | \w+=\S*
        | (?:sudo|env|time|nice|timeout\s+\S+)\s)*+
        (?:\S*/)?([\w.+-]+) (?:[ ]+(?:-[Cm][ ]+(?:\S*/\S*[ ]+)?)?([a-z][a-z0-9_-]*)(?![^\s;]))?""",
    re.VERBOSE,
)
# Their first argument is data, not a subcommand.
_PROGRAMS_WITHOUT_SUBCOMMANDS = frozenset(
    {"cat", "cp", "echo", "find", "grep", "head", "ls", "mkdir", "mv", "printf", "rg", "rm", "tail", "touch"}
)
_COMMIT_SUBCOMMANDS = ("commit", "cherry-pick", "revert")
# Each search stops at the next `git`, so the cost is linear in the script's length.
_COMMIT_COMMAND = re.compile(rf"\bgit\b(?:(?!\bgit\b)[^|;&])*?\b(?:{'|'.join(_COMMIT_SUBCOMMANDS)})\b")
_REBASE_COMMAND = re.compile(r"\bgit\b(?:(?!\bgit\b)[^|;&])*?\brebase\b")
_QUIET_COMMIT = re.compile(
    r"\bgit(?: +-[cC] +\S+){0,9} +commit\b(?:(?!\bgit +commit)[^|;&\n])*? (?:-(?=[a-z]*q)[a-z]++|--quiet)\b"
)
_FILE_DISPLAY_TOOLS = frozenset({"read", "grep", "edit", "write", "cat", "rg", "sed", "head", "git"})
_COMMIT_LINE = re.compile(r"^\[(?:detached HEAD|\S+)(?: \(root-commit\))? ([0-9a-f]{7,40})\] ", re.MULTILINE)


def get_command(call: ToolCall) -> str | None:
    """Returns the shell command that `call` runs; for a script, its first command."""
    arguments = call.arguments
    if isinstance(arguments, dict):
        command = arguments.get("command") or arguments.get("cmd")
        if isinstance(command, list):
            argv = [str(argument) for argument in command]
            return argv[2] if len(argv) == 3 and argv[1] in ("-c", "-lc") else " ".join(argv)
        return command if isinstance(command, str) else None
    command_match = _SCRIPTED_COMMAND.search(get_script(call))
    return unescape_script(command_match[2]) if command_match else None


def get_script(call: ToolCall) -> str:
    """Returns the JavaScript in which Codex's newer models make their calls; empty for any other call."""
    return call.arguments if call.tool == "exec" and isinstance(call.arguments, str) else ""


def unescape_script(script: str) -> str:
    """Approximately decodes the string escapes in a JavaScript fragment."""
    return re.sub(
        r"\\(.)", lambda escape_match: {"n": "\n", "t": "\t"}.get(escape_match[1], escape_match[1]), script
    )


def rename_keys(arguments: Any, new_keys: Mapping[str, str]) -> Any:
    """Renames at every depth of `arguments`."""
    if isinstance(arguments, dict):
        return {new_keys.get(key, key): rename_keys(value, new_keys) for key, value in arguments.items()}
    return [rename_keys(item, new_keys) for item in arguments] if isinstance(arguments, list) else arguments


def format_arguments(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()


def get_call_shape(call: ToolCall) -> str:
    """Returns the tool, program and subcommand. Calls of one shape have similar durations."""
    command = get_command(call)
    if not command or not (command_match := _PROGRAM_PATTERN.match(command, 0, 400)):
        return call.tool
    program, subcommand = command_match.groups()
    if subcommand and program not in _PROGRAMS_WITHOUT_SUBCOMMANDS:
        return f"{call.tool} {program} {subcommand}"
    return f"{call.tool} {program}"


def summarize_call(call: ToolCall) -> str:
    return truncate_to_line(get_command(call) or format_arguments(call))


def may_commit(call: ToolCall) -> bool:
    """A log or a file can quote a commit line, so only the result of a commit call is trusted."""
    command = get_script(call) or get_command(call)
    if not command or not any(map(command.__contains__, _COMMIT_SUBCOMMANDS)):  # much faster than the regex
        return False
    return bool(_COMMIT_COMMAND.search(command))


def may_rebase(call: ToolCall) -> bool:
    command = get_script(call) or get_command(call) or ""
    return "rebase" in command and bool(_REBASE_COMMAND.search(command))


def is_quiet_commit(call: ToolCall) -> bool:
    """Git then prints nothing, so the call's success is the only evidence of the commit."""
    command = get_command(call) or ""
    return "commit" in command and bool(_QUIET_COMMIT.search(command))


def prints_file_contents(shape: str) -> bool:
    """Whether a call of this `shape` prints file contents, which are no evidence of what is running."""
    return not _FILE_DISPLAY_TOOLS.isdisjoint(shape.lower().split()[:2]) or shape.endswith(" oko sessions")


def parse_commit_ids(output: str) -> tuple[str, ...]:
    return tuple(_COMMIT_LINE.findall(output))
