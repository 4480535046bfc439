"""Record and track the failures that instructions refer to."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import (
    format_fields,
    format_read_errors,
    format_table,
    format_truncation_notice,
    print_reply,
)
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.text import truncate_to_line
lazy from oko.cli.commands.sessions.sending import format_delivery_table

_REPORT_KEYS = ("product", "surface", "foundIn", "impact", "evidence", "repair", "criterion")


@runs("defects record")
def record_defect(args: Args) -> None:
    defect = call_operation(args, cwd=get_working_directory() if args.found_in else None)
    print_reply(args, defect, format_outcome)


@renders("defects list", call=call_with_names)
def format_defects(reply: Any) -> Iterator[str]:
    rows = (
        (defect["id"], defect["state"], defect["owner"], truncate_to_line(defect["title"]))
        for defect in reply["defects"]
    )
    yield from format_table(("id", "state", "owner", "title"), rows, "no defects")
    yield from format_truncation_notice(reply)
    yield from format_read_errors(reply.get("unread", ()))


@renders("defects show", call=call_with_names)
def format_defect(defect: Any) -> Iterator[str]:
    yield _format_heading(defect)
    yield from format_fields(defect, "owner", "recordedBy", "recordedAt", *_REPORT_KEYS, "revision")
    if defect["holders"]:
        yield f"held by: {', '.join(defect['holders'])}"
    if defect["notes"]:
        yield ""
    for note in defect["notes"]:
        yield f"{note['at']} {note['by']}: {note['kind']}" + (f": {note['text']}" if note["text"] else "")
    yield ""
    yield from format_delivery_table(defect["interventions"])


@runs("defects repaired")
def mark_repaired(args: Args) -> None:
    print_reply(args, call_with_names(args, cwd=get_working_directory()), format_outcome)


def _format_heading(defect: Any) -> str:
    return f"{defect['id']} ({defect['state']}): {defect['title']}"


@renders(
    "defects note",
    "defects assign",
    "defects close",
    "defects withdraw",
    "defects reopen",
    call=call_with_names,
)
def format_outcome(defect: Any) -> Iterator[str]:
    yield _format_heading(defect)
    yield from format_fields(defect, "owner", "revision")
    yield from (note["text"] for note in defect["notes"][-1:] if note["kind"] == "scorecard")
