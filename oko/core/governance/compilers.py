"""Parses errors from gcc, clang, rustc, tsc and mypy output. Ignores warnings and notes.

The thin CLI imports this.
"""

import posixpath
import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from oko.core.text import truncate_to_line

_MAX_LINE_LENGTH = 2000
_MAX_WRAPPED_LINES = 40  # per message, under `mypy --pretty`
_MAX_DIRECTORY_DEPTH = 64  # directories that a build has entered and not left
_ESCAPE_PATTERN = re.compile(r"\x1b(?:\[[0-9;]*[A-Za-z]|\(B|\]8;[^\x07\x1b]*(?:\x07|\x1b\\))")
_SEVERITY_PATTERN = r"(?:fatal )?error(?:\[(?P<rust>E\d+)\]| (?P<ts>TS\d+))?: (?P<message>.+)"
_LOCATION_PATTERN = r"(?P<file>[^\s:][^:]*?)(?::(?P<line>\d{1,9})(?::\d+)*|\((?P<row>\d{1,9}),\d+\))"
_LOCATED_ERROR = re.compile(rf"{_LOCATION_PATTERN}(?::| -) {_SEVERITY_PATTERN}")
_UNLOCATED_ERROR = re.compile(rf"(?:[^\s:]+: )?{_SEVERITY_PATTERN}")
_PREFIXED_ERROR = re.compile(
    rf"(?::\d+:|\d\):|:\d+ -) {_SEVERITY_PATTERN}"
)  # by a task runner or a CI timestamp
_ARROW_LOCATION = re.compile(rf" *--> {_LOCATION_PATTERN}")  # rustc prints the location below the message
_SOURCE_LINE = re.compile(r"\s|\d+ ")  # source lines may contain any text
_SUMMARY_PATTERN = re.compile(r"aborting due to |could not compile ")
_MYPY_DIAGNOSTIC = re.compile(r"[^:]+\.pyi?(?::\d+)*: (?:error|note):")
_DIRECTORY_CHANGE = re.compile(r"\w+(?:\[\d+\])?: (?P<action>Entering|Leaving) directory [`'](?P<path>.+)'")
# What rustc's short format adds. A name after a colon, as in "unused variable: `a`", is in both formats.
_RUST_LABEL = re.compile(r": (?!`[^`]*`(?:$|[:,]| and )).*")
_CHECK_NAME = re.compile(r" \[[\w=+-]+\]$")


class CompilerError(NamedTuple):
    file: str | None
    line: int | None
    message: str

    @property
    def normalized_message(self) -> str:
        """A key that is independent of locale quotes, and of a compiler's long or short format."""
        suffix_pattern = _RUST_LABEL if (self.file or "").endswith(".rs") else _CHECK_NAME
        return " ".join(re.findall(r"\w+", suffix_pattern.sub("", self.message)))


def parse_compiler_errors(output: str) -> list[CompilerError]:
    lines = [
        line[:_MAX_LINE_LENGTH].rstrip() for line in re.split("[\r\n]+", _ESCAPE_PATTERN.sub("", output))
    ]
    errors = []
    directories = deque[str](maxlen=_MAX_DIRECTORY_DEPTH)  # the active directories of make or ninja
    for index, line in enumerate(lines):
        if "ing directory" in line and (change := _DIRECTORY_CHANGE.fullmatch(line)):
            if change["action"] == "Entering":
                directories.append(change["path"])
            elif change["path"] in directories:
                directories.remove(change["path"])
        elif "error" in line and not _SOURCE_LINE.match(line):
            next_line = "".join(lines[index + 1 : index + 2])
            errors.append(_parse_error(_unwrap_message(lines, index), next_line, directories))
    return list(dict.fromkeys(filter(None, errors)))


def _unwrap_message(lines: Sequence[str], first_index: int) -> str:
    """`mypy --pretty` wraps a message, ends it with the check's name, then indents the source line."""
    if _MYPY_DIAGNOSTIC.match(lines[first_index]):
        for end in range(first_index + 1, min(first_index + _MAX_WRAPPED_LINES, len(lines))):
            line = lines[end]
            if line.startswith("    "):
                return " ".join(lines[first_index:end])[:_MAX_LINE_LENGTH]
            is_other_output = _MYPY_DIAGNOSTIC.match(line) or _DIRECTORY_CHANGE.match(line)
            if is_other_output or line.startswith("Found ") or _CHECK_NAME.search(lines[end - 1]):
                break
    return lines[first_index]


def _parse_error(line: str, next_line: str, directories: Sequence[str]) -> CompilerError | None:
    if error_match := _LOCATED_ERROR.fullmatch(line):
        location: re.Match[str] | None = error_match
    elif error_match := _UNLOCATED_ERROR.fullmatch(line):
        location = _ARROW_LOCATION.fullmatch(next_line)
    else:
        error_match, location = _PREFIXED_ERROR.search(line), None
    if not error_match or _SUMMARY_PATTERN.match(error_match["message"]):
        return None
    code = error_match["rust"] or error_match["ts"]
    message = truncate_to_line(f"{code} {error_match['message']}" if code else error_match["message"], 300)
    if location and (file := _resolve_path(location["file"], directories)):
        return CompilerError(file, int(location["line"] or location["row"]), message)
    return CompilerError(None, None, message)


def _resolve_path(path: str, directories: Sequence[str]) -> str | None:
    """Returns None while a parallel make is in sibling directories, because `path` is then ambiguous."""
    if not directories or posixpath.isabs(path):
        return path
    innermost_directory = posixpath.join(directories[-1], "")
    is_nested = all(innermost_directory.startswith(f"{directory.rstrip('/')}/") for directory in directories)
    return innermost_directory + path if is_nested else None
