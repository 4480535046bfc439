"""A tool call as a person reads it: a summary, its arguments as text, and its edits as diffs."""

import json
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from attrs import frozen

from oko.core.entries import ToolCall
from oko.core.file_edits import PATH_KEYS, find_path_key, pop_edits
from oko.core.text import truncate_to_line
from oko.core.transcripts.tool_calls import get_command

PATCH_START, PATCH_END = "*** Begin Patch", "*** End Patch"
PATCH_PLACEHOLDER = "[the patch]"
_PATCH_FILE_HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.MULTILINE)
_PATCH_END_LINE = re.compile(rf"^{re.escape(PATCH_END)}", re.MULTILINE)
_SUMMARY_KEYS = ("pattern", "query", "url", *PATH_KEYS, "description")


class FileAction(StrEnum):
    ADD = "add"
    UPDATE = "update"
    DELETE = "delete"
    WRITE = "write"  # any previous content is unknown


@frozen
class CallDiff:
    path: str
    action: FileAction
    hunks: str  # lines that start with `+`, `-` or a space; any other line is a header


@frozen
class CallDescription:
    summary: str
    arguments: str  # the command or the script; with neither, all that `diffs` does not show
    options: str  # the other arguments of a command or a script
    diffs: list[CallDiff]


def describe_call(call: ToolCall) -> CallDescription:
    """Omits no argument. `call` is the result of `TranscriptFormat.normalize_call`."""
    if not isinstance(call.arguments, dict):
        text, diffs = _extract_patches("\n".join(_format_lines(call.arguments)))
        return CallDescription(_summarize_diffs(diffs) or truncate_to_line(text), text, "", diffs)
    arguments = {key: value for key, value in call.arguments.items() if value is not None}
    diffs = _pop_diffs(arguments)
    command = get_command(call) or ""
    if command:
        del arguments["command" if arguments.get("command") else "cmd"]
    main_text = str(arguments.pop("script")) if "script" in arguments and call.tool == "exec" else command
    if "apply_patch" in main_text:
        main_text, command_diffs = _extract_patches(main_text)
        diffs += command_diffs
    options = "\n".join(_format_lines(arguments)) if arguments else ""
    subjects = (value for key in _SUMMARY_KEYS if isinstance(value := arguments.get(key), str))
    summary = _summarize_diffs(diffs) or truncate_to_line(command or main_text or next(subjects, options))
    return CallDescription(summary, main_text or options, options if main_text else "", diffs)


def _summarize_diffs(diffs: list[CallDiff]) -> str:
    return truncate_to_line(", ".join(dict.fromkeys(diff.path for diff in diffs)), 400)


def _pop_diffs(arguments: dict[str, Any]) -> list[CallDiff]:
    if edits := pop_edits(arguments):
        if (path_key := find_path_key(arguments)) and arguments[path_key] == edits[0].path:
            del arguments[path_key]
        return [
            CallDiff(
                edit.path,
                FileAction.UPDATE if edit.content is None else FileAction.WRITE,
                "\n".join("@@" if line.startswith("@@") else line for line in edit.format_diff(None)[2:]),
            )
            for edit in edits
        ]
    if not isinstance(patch := arguments.get("input"), str):
        return []
    arguments["input"], diffs = _extract_patches(patch)
    if diffs and not arguments["input"]:
        del arguments["input"]
    return diffs


def _extract_patches(text: str) -> tuple[str, list[CallDiff]]:
    """Returns `text` with a placeholder for each patch in `apply_patch`'s format, or "" if that is all."""
    parts: list[str] = []
    diffs: list[CallDiff] = []
    offset = 0
    while (start := text.find(PATCH_START, offset)) >= 0 and (end := _PATCH_END_LINE.search(text, start)):
        preamble, *fields = _PATCH_FILE_HEADER.split(text[start + len(PATCH_START) : end.start()])
        is_patch = fields and not preamble.strip()
        parts += [text[offset:start], PATCH_PLACEHOLDER] if is_patch else [text[offset : end.end()]]
        if is_patch:
            sections = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
            diffs += (
                CallDiff(path.strip(), FileAction(action.lower()), hunks.removesuffix("\n"))
                for action, path, hunks in sections
            )
        offset = end.end()
    remaining_text = "".join([*parts, text[offset:]])
    return "" if diffs and not remaining_text.replace(
        PATCH_PLACEHOLDER, ""
    ).strip() else remaining_text, diffs


def _format_lines(value: object) -> Iterator[str]:
    """In the layout of YAML, with every string unquoted and unescaped."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            lines = list(_format_lines(item))
            if len(lines) == 1 and not (item and isinstance(item, dict | list)):
                yield f"{key}: {lines[0]}"
            else:
                yield f"{key}:"
                yield from (f"  {line}" for line in lines)
    elif isinstance(value, list) and value:
        for item in value:
            yield from (("  " if index else "- ") + line for index, line in enumerate(_format_lines(item)))
    else:
        yield from value.split("\n") if isinstance(value, str) else [json.dumps(value)]
