"""The text and the questions of a dialog's request, built from a tool call's input."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import frozen

from oko.core.diffs import FileReader, format_write_diff
from oko.core.entries import ToolCall
from oko.core.file_edits import PATH_KEYS, find_path_key, pop_edits
from oko.core.screen_state import Dialog, Question

MULTIPLE_SUFFIX = " (one or more)"
_LEADING_KEYS = ("command", "plan", "questions")
_PATCH_ADDITION = re.compile(r"^\*\*\* Add File: (.+)\n((?:\+.*\n)*)", re.MULTILINE)


@frozen
class RequestSource:
    """What a dialog's whole request is built from."""

    dialog: Dialog
    cwd: str | None  # for relative paths
    open_calls: tuple[ToolCall, ...] = ()  # the transcript's, if `dialog` may show only a part

    def format_request(self, read_file: FileReader | None) -> str:
        """Which of `open_calls` the dialog refers to is unknown, so it lists each that `dialog` lacks."""
        dialog = self.dialog
        text = dialog.describe_edits(read_file) if dialog.describe_edits else dialog.text
        calls = [call for call in self.open_calls if not _is_displayed(call, text)]
        heading = "An open call in its transcript:\n" if text or calls[1:] else ""
        descriptions = (heading + describe_request(call.tool, call.arguments, read_file) for call in calls)
        return "\n\n".join(filter(None, [text, *descriptions]))


def describe_request(title: str, arguments: object, read_file: FileReader | None = None) -> str:
    """Omits nothing: the title with the command, plan or questions, the other arguments, then any diff."""
    if not isinstance(arguments, dict):
        if isinstance(arguments, str) and read_file:
            arguments = _PATCH_ADDITION.sub(lambda match: _convert_addition(match, read_file), arguments)
        return title if arguments is None else f"{title}: {_format_value(arguments)}"
    remaining_arguments = {key: value for key, value in arguments.items() if value is not None}
    path_key = find_path_key(remaining_arguments)
    diff_lines = [*edit.format_diff(read_file) for edit in pop_edits(remaining_arguments)]
    leading_keys = (path_key,) if diff_lines else _LEADING_KEYS
    if leading_key := next((key for key in leading_keys if key in remaining_arguments), None):
        value = remaining_arguments.pop(leading_key)
        questions = parse_questions(value) if leading_key == "questions" else ()
        title += f": {_describe_questions(questions, value) if questions else _format_value(value)}"
    argument_lines = (f"{key}: {_format_value(value)}" for key, value in remaining_arguments.items())
    return "\n".join([title, *argument_lines, *diff_lines])


def parse_questions(items: object) -> tuple[Question, ...]:
    """Parses the `questions` of Claude Code's and Codex's tools. Empty if any item is malformed."""
    questions = []
    for item in items if isinstance(items, list) else ():
        if not (isinstance(item, dict) and isinstance(text := item.get("question"), str)):
            return ()
        options = item.get("options") or []
        if not isinstance(options, list) or not all(map(_has_label, options)):
            return ()
        labels = tuple(option["label"] for option in options)
        questions.append(Question(text, labels, multiple=item.get("multiSelect") is True))
    return tuple(questions)


def format_question(question: Question, details: Sequence[str] = ()) -> Iterator[str]:
    """`details`, if any, has a suffix for each option."""
    yield question.text + MULTIPLE_SUFFIX * question.multiple
    for index, label in enumerate(question.options):
        yield f"{index + 1}. {label}{details[index] if details else ''}"


def may_edit_files(arguments: object) -> bool:
    """Whether `describe_request` may read a file for `arguments`."""
    return isinstance(arguments, dict) and not arguments.keys().isdisjoint((*PATH_KEYS, "input"))


def _is_displayed(call: ToolCall, text: str) -> bool:
    """Ignores whitespace, since a screen wraps lines. An edit needs its diff in any case."""
    if not isinstance(call.arguments, dict) or may_edit_files(call.arguments):
        return False
    compact_text = "".join(text.split())
    values = ("".join(_format_value(value).split()) for value in call.arguments.values())
    return bool(text) and all(value in compact_text for value in values)


def _convert_addition(match: re.Match[str], read_file: FileReader) -> str:
    """An `Add File` section of Codex's patch also overwrites an existing file."""
    content = re.sub(r"(?m)^\+", "", match[2])
    return "\n".join([*format_write_diff(match[1], content, read_file), ""])


def _has_label(option: object) -> bool:
    return isinstance(option, dict) and isinstance(option.get("label"), str)


def _describe_questions(questions: Sequence[Question], items: Sequence[dict[str, Any]]) -> str:
    lines: list[str] = []
    for question, item in zip(questions, items, strict=True):
        lines += format_question(question, [_format_details(option) for option in item.get("options") or ()])
    return "\n".join(lines)


def _format_details(option: dict[str, Any]) -> str:
    separators = {"description": ": ", "preview": "\n"}
    return "".join(f"{separator}{option[key]}" for key, separator in separators.items() if option.get(key))


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
