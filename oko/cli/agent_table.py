"""The table of `oko sessions agents`: complete in a pipe, and truncated to fit a terminal."""

import os
from unicodedata import combining, east_asian_width
lazy from collections.abc import Iterator, Sequence
lazy from typing import Any

from oko.core.text import (
    escape_control_characters,
    format_agent_state,
    format_duration,
    format_percent,
    format_record_cost,
)

_COLUMN_GAP = "  "
_NUMERIC_COLUMNS = ("SILENT", "TOKENS", "CONTEXT", "COST")
_MIN_ID_LENGTH = 8
# Applied in order on a narrow terminal: (column, minimum width in cells). Width 0 drops the column.
_SHRINK_STEPS = (
    *(("TITLE", 30), ("DIRECTORY", 24), ("MODEL", 18), ("TITLE", 20), ("DIRECTORY", 14), ("HARNESS", 0)),
    *(("MODEL", 12), ("TITLE", 14), ("TOKENS", 0), ("MODEL", 0), ("CONTEXT", 0), ("COST", 0)),
    *(("DIRECTORY", 0), ("TITLE", 0)),
)


def format_agent_table(agents: Sequence[Any], width: int | None) -> Iterator[str]:
    if not agents:
        return
    rows = [_build_cells(agent, width is not None) for agent in agents]
    if width:
        for row, agent, short_id in zip(rows, agents, shorten_ids(agents), strict=True):
            row["AGENT"] = escape_control_characters(agent["name"] or short_id)
            del row["SESSION"]
        for heading in "CONTEXT", "COST":
            if all(row[heading] == "-" for row in rows):
                rows = [{key: cell for key, cell in row.items() if key != heading} for row in rows]
    rows.insert(0, {heading: heading for heading in rows[0]})
    column_widths = {heading: max(_measure_width(row[heading]) for row in rows) for heading in rows[0]}
    if width:
        _shrink_columns(column_widths, width)
    for row in rows:
        yield _COLUMN_GAP.join(
            _fit_cell(row[heading], heading, column_width) for heading, column_width in column_widths.items()
        ).rstrip()


def _build_cells(agent: Any, is_interactive: bool) -> dict[str, str]:
    tokens = sum(agent["tokens"].values()) if agent["tokens"] else None
    cells = {
        "AGENT": agent["name"],
        "SESSION": agent["session"],
        "HARNESS": agent["harness"],
        "STATE": format_agent_state(agent),
        "ROLE": agent["role"],
        "MODEL": agent["model"],
        "SILENT": format_duration(agent["silentSeconds"]),
        "TOKENS": None if tokens is None else _format_count(tokens) if is_interactive else str(tokens),
        "CONTEXT": format_percent(agent.get("contextPercent")),  # an older service omits both keys
        "COST": format_record_cost(agent),
        "DIRECTORY": _abbreviate_home(agent["cwd"]) if is_interactive and agent["cwd"] else agent["cwd"],
        "TITLE": agent["title"],
    }
    escape_text = escape_control_characters if is_interactive else str
    return {heading: escape_text(" ".join((cell or "-").split())) for heading, cell in cells.items()}


def shorten_ids(agents: Sequence[Any]) -> list[str]:
    """UUIDv7 ids share a prefix, also with later sessions, so they keep their full timestamp."""
    ids = [agent["session"] or "" for agent in agents]
    short_ids = [
        session_id[: 13 if session_id[14:15] == "7" else _MIN_ID_LENGTH] + separator + host
        if len(session_id) == 36
        else session_id + separator + host
        for session_id, separator, host in (full_id.partition("@") for full_id in ids)
    ]
    return [
        short_id if short_ids.count(short_id) == 1 else session_id
        for short_id, session_id in zip(short_ids, ids, strict=True)
    ]


def _format_count(count: int) -> str:
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.{int(count < 10 * size)}f}{unit}"
    return str(count)


def _abbreviate_home(directory: str) -> str:
    home = os.path.expanduser("~")
    return f"~{directory[len(home) :]}" if f"{directory}/".startswith(f"{home}/") else directory


def _shrink_columns(column_widths: dict[str, int], max_width: int) -> None:
    def compute_overflow() -> int:
        return sum(column_widths.values()) + len(_COLUMN_GAP) * (len(column_widths) - 1) - max_width

    full_title_width = column_widths["TITLE"]
    for heading, min_width in _SHRINK_STEPS:
        if compute_overflow() <= 0:
            break
        if heading not in column_widths:
            continue
        if min_width:
            column_widths[heading] = min(
                column_widths[heading], max(min_width, column_widths[heading] - compute_overflow())
            )
        else:
            del column_widths[heading]
    if "TITLE" in column_widths:
        column_widths["TITLE"] = min(full_title_width, column_widths["TITLE"] - compute_overflow())


def _fit_cell(cell: str, heading: str, max_width: int) -> str:
    if _measure_width(cell) > max_width:
        truncate_left = heading == "DIRECTORY"
        cell = cell[-max_width:] if truncate_left else cell[:max_width]
        while _measure_width(cell) >= max_width:
            cell = cell[1:] if truncate_left else cell[:-1]
        cell = f"…{cell}" if truncate_left else f"{cell}…"
    padding = " " * (max_width - _measure_width(cell))
    return padding + cell if heading in _NUMERIC_COLUMNS else cell + padding


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(character) in "WF" else not combining(character) for character in text)
