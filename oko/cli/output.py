"""Prints a reply as JSON, or as lines with terminal control characters escaped."""

import json
import sys
lazy from collections.abc import Callable, Iterable, Iterator, Sequence
lazy from typing import Any, TextIO

from oko.cli.parser import Args
from oko.core.text import escape_control_characters


def print_reply(args: Args, reply: Any, format_lines: Callable[[Any], Iterable[str]]) -> None:
    if args.json:
        print_json(reply)
    else:
        print_lines(format_lines(reply))


def print_json(reply: object) -> None:
    print(json.dumps(reply, indent=2 if sys.stdout.isatty() else None))


def print_lines(lines: Iterable[str], file: TextIO | None = None) -> None:
    (file or sys.stdout).write(escape_control_characters("".join(f"{line}\n" for line in lines)))


def format_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty_message: str,
    right_aligned: Sequence[str] = (),
) -> Iterator[str]:
    """Columns of plain text. A missing value is a dash."""
    cells = [["-" if cell in (None, "") else " ".join(str(cell).split()) for cell in row] for row in rows]
    if not cells:
        yield empty_message
        return
    cells.insert(0, [heading.upper() for heading in headings])
    column_widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    align_functions = [str.rjust if heading in right_aligned else str.ljust for heading in headings]
    for row in cells:
        columns = zip(align_functions, row, column_widths, strict=True)
        yield "  ".join(align_cell(cell, width) for align_cell, cell, width in columns).rstrip()


def format_fields(record: dict[str, Any], *keys: str) -> Iterator[str]:
    """One `key: value` line for each of `keys` that has a value."""
    return (f"{key}: {record[key]}" for key in keys if record.get(key) not in (None, ""))


def format_read_errors(rows: Iterable[Any]) -> Iterator[str]:
    for row in rows:
        yield f"unread: {row['source']}: {row['cause']}" if isinstance(row, dict) else f"unread: {row}"


def format_truncation_notice(reply: Any) -> list[str]:
    return ["older ones are omitted; --limit <n> shows more"] if reply["more"] else []


def filter_ended_agents(rows: Sequence[Any], *, include_ended: bool) -> tuple[list[Any], list[str]]:
    """Returns the rows to show, and a notice if any are left out."""
    displayed_rows = [row for row in rows if include_ended or row["state"] != "ended"]
    hidden_count = len(rows) - len(displayed_rows)
    return displayed_rows, [
        f"ended agents not shown: {hidden_count}; --all lists them"
    ] if hidden_count else []


def format_model_name(model: Any) -> str:
    if model["url"]:
        return f"{model['model']} at {model['url']}"
    return f"{model['model']} through {model['harness']}" if model["model"] else str(model["harness"])
