"""A diff or a log, split into lines once. The view escapes only the visible lines."""

from typing import NamedTuple

from oko.core.text import format_count
from oko.tui.model.fleet import Json

_MAX_LISTED_FILES, _MAX_DIFF_LINES = 20, 20_000
_HUNK_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Document(NamedTuple):
    subject: tuple[str, str]  # the view, and the `id` parameter of its method
    lines: list[tuple[str, str]]  # each line's raw text and style


def parse_diff(reply: Json) -> list[tuple[str, str]]:
    """`reply` is the response of `work.diff`."""
    lines, files, is_header = [], reply["files"], False
    if len(files) > 1:
        for file in files[:_MAX_LISTED_FILES]:
            size = "binary" if file["added"] is None else f"+{file['added']} -{file['removed']}"
            lines.append((f"{size:>11}  {file['path']}", "dim"))
        if hidden_count := len(files[_MAX_LISTED_FILES:]):
            lines.append((f"{'':11}  and {format_count(hidden_count, 'more file')}", "dim"))
    patch_lines = _split_lines(reply["patch"])
    for line in patch_lines[:_MAX_DIFF_LINES]:
        is_header = line.startswith("diff --git ") or (is_header and not line.startswith("@@"))
        if not is_header:
            lines.append((line, _HUNK_STYLES.get(line[:1], "")))
        elif line.startswith("diff --git "):
            lines += [("", "")] * bool(lines) + [(line, "bold")]
        elif not line.startswith(("index ", "--- ", "+++ ")):
            lines.append((line, "dim"))
    if reply["truncated"] or len(patch_lines) > _MAX_DIFF_LINES:
        lines.insert(0, (f"Truncated: `oko diff {reply['name']}` shows the rest.", "bold yellow"))
        lines.append(lines[0])
    return lines or [("No changes.", "dim")]


def parse_log(reply: Json) -> list[tuple[str, str]]:
    """`reply` is the response of `work.log`."""
    if reply["path"] is None:
        return [("No command of .oko.toml has run.", "dim")]
    lines = [(line, "") for line in _split_lines(reply["text"])]
    if run := reply["run"]:
        outcome = "is running" if run["endedAt"] is None else run["failure"] or "succeeded"
        style = "cyan" if run["endedAt"] is None else "red" if run["failure"] else "green"
        lines.append((f"{run['kind']} {outcome}: {run['command']}", f"bold {style}"))
    return lines


def _split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, a lone CR or a form feed starts no line, so it cannot forge a diff line."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
