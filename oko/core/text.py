"""Formats untrusted text for safe display. The thin CLI imports this, so it stays lightweight."""

lazy from collections.abc import Callable, Sequence
lazy from typing import Any

_CONTROL_PICTURES = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"}
_ESCAPE_TABLE = _CONTROL_PICTURES | {0x7F: "\u2421"} | {code: f"\\x{code:02x}" for code in range(0x80, 0xA0)}


def escape_control_characters(text: str) -> str:
    """Replaces each control character except newline and tab with a printable form."""
    return text.translate(_ESCAPE_TABLE)


def truncate_to_line(text: str, width: int = 100) -> str:
    """Collapses whitespace, and truncates `text` to `width` characters."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_first_items(
    items: Sequence[str], max_count: int, format_item: Callable[[str], str], conjunction: str = " and"
) -> str:
    """Lists up to `max_count` of `items`, and counts the others after `conjunction`."""
    omitted_count = len(items) - max_count
    suffix = f"{conjunction} {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(format_item, items[:max_count])) + suffix


def format_cost(cost_dollars: float | None, *, has_unpriced: bool = False) -> str | None:
    if cost_dollars is None:
        return None
    return ("<$0.01" if 0 < cost_dollars < 0.005 else f"${cost_dollars:,.2f}") + "+" * has_unpriced


def format_record_cost(record: Any) -> str | None:
    """For the JSON of an agent or a work item. An older service omits both keys."""
    return format_cost(record.get("cost"), has_unpriced=record.get("hasUnpriced", False))


def format_agent_state(record: Any) -> str:
    """For the JSON of an agent or a terminal. Adds a plain program's basis, or that a host is quiet."""
    basis = "quiet" if record.get("host") and record.get("quiet") else record.get("stateBasis")
    return f"{record['state']} ({basis})" if basis else record["state"]


def format_percent(percent: float | None) -> str | None:
    return None if percent is None else f"{max(percent, 1):.0f}%"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    if seconds < 172800:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86400:.0f} d"
