"""Unified diffs of the edits that an agent requests, against the files' current content."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
lazy from difflib import unified_diff

from attrs import frozen

# Returns the content at a path, or None if there is no file. Raises OSError if it cannot be read as text.
type FileReader = Callable[[str], str | None]

NULL_PATH = "/dev/null"
_CONTEXT_LINE_COUNT = 3
_HUNK_START = re.compile(r"(?<=[-+])\d+")
# difflib takes quadratic time or worse. Files are compared in a thread, and fragments on the event loop.
_MAX_FILE_LINE_PAIRS, _MAX_FRAGMENT_LINE_PAIRS = 16_000_000, 250_000


@frozen
class Replacement:
    old_text: str
    new_text: str
    replaces_all: bool = False


def format_file_diff(path: str, old_text: str | None, new_text: str | None) -> list[str]:
    """A text is None if the file does not exist before, or after, the change."""
    old_lines, new_lines = _split_lines(old_text or ""), _split_lines(new_text or "")
    if old_text and new_text and old_text.endswith("\n") != new_text.endswith("\n"):
        (new_lines if old_text.endswith("\n") else old_lines)[-1] += "\n\\ No newline at end of file"
    # Without the unchanged start and end, a small edit of a large file is cheap to compare.
    start = max(_count_common_lines(old_lines, new_lines) - _CONTEXT_LINE_COUNT, 0)
    old_lines, new_lines = old_lines[start:], new_lines[start:]
    common_suffix_count = _count_common_lines(
        old_lines[_CONTEXT_LINE_COUNT:][::-1], new_lines[_CONTEXT_LINE_COUNT:][::-1]
    )
    if common_suffix_count > _CONTEXT_LINE_COUNT:
        del (
            old_lines[_CONTEXT_LINE_COUNT - common_suffix_count :],
            new_lines[_CONTEXT_LINE_COUNT - common_suffix_count :],
        )
    hunk_lines = [
        _HUNK_START.sub(lambda match: str(int(match[0]) + start), line) if line.startswith("@@") else line
        for line in _format_hunks(old_lines, new_lines, _CONTEXT_LINE_COUNT, _MAX_FILE_LINE_PAIRS)
    ]
    old_name, new_name = (NULL_PATH if text is None else path for text in (old_text, new_text))
    return [f"--- {old_name}", f"+++ {new_name}", *(hunk_lines or ["@@ no line changes @@"])]


def format_write_diff(path: str, content: str, read_file: FileReader | None) -> list[str]:
    """Says so if it cannot show the content that the write replaces."""
    try:
        if read_file:
            return format_file_diff(path, read_file(path), content)
        reason = "not read"
    except OSError as error:
        reason = error.strerror or str(error)
    added_lines = (f"+{line}" for line in _split_lines(content))
    return [f"--- {path}\t({reason})", f"+++ {path}", "@@ replaces any content @@", *added_lines]


def format_edit_diff(
    path: str, replacements: Sequence[Replacement], read_file: FileReader | None
) -> list[str]:
    """Shows each replacement whole and without line numbers, unless all can be located in the file."""
    try:
        old_text = read_file(path) if read_file else None
        if read_file and (new_text := _apply_replacements(old_text or "", replacements)) is not None:
            return format_file_diff(path, old_text, new_text)
    except OSError:
        pass
    lines = [f"--- {path}", f"+++ {path}"]
    for replacement in replacements:
        old_lines, new_lines = _split_lines(replacement.old_text), _split_lines(replacement.new_text)
        hunk_lines = _format_hunks(old_lines, new_lines, len(old_lines), _MAX_FRAGMENT_LINE_PAIRS)
        lines += ["@@ line numbers unknown @@", *(hunk_lines[1:] or _format_changes(old_lines, new_lines))]
    return lines


def _apply_replacements(text: str, replacements: Sequence[Replacement]) -> str | None:
    """None if a text is missing or ambiguous: the CLI may then fail, or match it by rules of its own."""
    for replacement in replacements:
        old_text, new_text = replacement.old_text, replacement.new_text
        if "\r\n" in text and "\r" not in old_text + new_text:  # the CLIs keep a file's line endings
            old_text, new_text = old_text.replace("\n", "\r\n"), new_text.replace("\n", "\r\n")
        match_count = text.count(old_text)  # an empty `old_text` is unique only in a new file
        if match_count != 1 and not (match_count and old_text and replacement.replaces_all):
            return None
        text = text.replace(old_text, new_text)
    return text


def _format_hunks(
    old_lines: list[str], new_lines: list[str], context_count: int, max_pairs: int
) -> list[str]:
    if len(old_lines) * len(new_lines) <= max_pairs:
        return list(unified_diff(old_lines, new_lines, n=context_count, lineterm=""))[2:]
    return [f"@@ -1,{len(old_lines)} +1,{len(new_lines)} @@", *_format_changes(old_lines, new_lines)]


def _format_changes(old_lines: Sequence[str], new_lines: Sequence[str]) -> list[str]:
    return [*(f"-{line}" for line in old_lines), *(f"+{line}" for line in new_lines)]


def _count_common_lines(old_lines: Sequence[str], new_lines: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old_lines, new_lines, strict=False)))


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
