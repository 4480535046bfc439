"""Measure each executor's standing, from its repairs, its faulty commits and its compiler errors."""

import os
import sys
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders, runs
from oko.cli.output import format_read_errors, format_table, print_reply
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_COMPILER_OUTPUT_BYTES
from oko.core.text import truncate_to_line
from oko.core.user_input import decode_text
lazy from oko.core.governance.compilers import parse_compiler_errors

_STANDING_KEYS = ("standing", "level", "creditedPoints", "chargedCommits", "compilerErrors")
_TABLE_HEADINGS = ("standing", "level", "repair points", "faulty commits", "compiler errors")


@runs("scorecard standing")
def show_standing(args: Args) -> None:
    print_reply(args, call_with_names(args), lambda reply: _format_standing(reply, bool(args.session)))


def _format_standing(scorecard: Any, include_opening: bool) -> Iterator[str]:
    sessions = scorecard["sessions"]
    rows = ([row["name"] or row["session"], row["model"], *map(row.get, _STANDING_KEYS)] for row in sessions)
    yield from format_table(
        ("agent", "model", *_TABLE_HEADINGS), rows, "no executors, and no agent with a score"
    )
    if scorecard["models"]:
        rows = ([row["model"], *map(row.get, _STANDING_KEYS)] for row in scorecard["models"])
        yield from ("", *format_table(("model", *_TABLE_HEADINGS), rows, ""))
    if scorecard["marks"]:
        yield from ("", *_format_entry_table(scorecard["marks"]))
    if include_opening:
        yield f"\nopening: {sessions[0]['opening']}"
    yield from dict.fromkeys(f"\nsends are refused: {row['blocked']}" for row in sessions if row["blocked"])


@runs("scorecard charge")
def charge_errors(args: Args) -> None:
    repo = os.path.join(get_working_directory(), os.path.expanduser(args.repo))
    reply = call_with_names(args, repo=repo, errors=_read_compiler_errors(args.errors))
    print_reply(args, reply, _format_charges)


def _format_charges(reply: Any) -> Iterator[str]:
    counts = ", ".join(f"{len(reply[key]):,} {key}" for key in ("charged", "unresolved", "uncharged"))
    yield (
        f"errors: {reply['errors']:,} ({counts})"
        if reply["errors"]
        else "no error was found in that output; only a compiler's text is read, not its JSON"
    )
    if entries := reply["charged"] + reply["unresolved"]:
        yield from _format_entry_table(entries)
    for error in reply["uncharged"]:
        yield f"uncharged: {_format_error(error)}: {error['cause']}"
    for entry in {item["commit"]: item for item in reversed(reply["unresolved"])}.values():
        yield (
            f"sends to its candidates are refused until `oko scorecard resolve {entry['id']} --session <id>`"
        )
    yield from format_read_errors(reply["unread"])


def _read_compiler_errors(path: str) -> list[Any]:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
            output = file.read(MAX_COMPILER_OUTPUT_BYTES + 1)
    except OSError as error:
        raise Refusal(f"the compiler's output in {path} cannot be read: {error.strerror}") from error
    if len(output) > MAX_COMPILER_OUTPUT_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_COMPILER_OUTPUT_BYTES:,} bytes; split it")
    text = decode_text(output, "replace")
    if "\0" in text[:1024]:
        raise UsageError(f"{path} is not UTF-8 text; save the compiler's output as that")
    return [error._asdict() for error in parse_compiler_errors(text)]


@renders("scorecard resolve", call=call_with_names)
def format_resolved_entries(reply: Any) -> Iterator[str]:
    return _format_entry_table(reply["resolved"])


def _format_entry_table(entries: Any) -> Iterator[str]:
    rows = (
        (
            entry["id"],
            entry["kind"],
            entry["session"] or (" or ".join(entry["candidates"]) if entry["trouble"] else "nobody"),
            entry["commit"][:12],
            entry["defect"] or _format_error(entry),
        )
        for entry in entries
    )
    return format_table(("id", "kind", "agent", "commit", "for"), rows, "")


def _format_error(error: Any) -> str:
    location = f"{error['file']}:{error['line']} " if error["file"] else ""
    return location + truncate_to_line(error["message"] or "", 70)
