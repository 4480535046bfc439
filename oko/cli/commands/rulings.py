"""Record the operator's decisions, which no message to an executor may contradict."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.output import format_table
from oko.core.text import truncate_to_line


@renders("rulings supersede")
def format_superseded_ruling(reply: Any) -> Iterator[str]:
    yield f"{reply['superseded']['id']} is no longer in force"
    if reply["ruling"]:
        yield from format_recorded_ruling(reply["ruling"])


@renders("rulings list")
def format_rulings(reply: Any) -> Iterator[str]:
    rows = (
        (
            ruling["id"],
            ruling["saidAt"][:10],
            "superseded" if ruling["supersededAt"] else "in force",
            ", ".join(ruling["subjects"]),
            truncate_to_line(ruling["said"], 70),
        )
        for ruling in reply["rulings"]
    )
    yield from format_table(("id", "date", "state", "subjects", "text"), rows, "no rulings")
    for hook in reply["hooks"]:
        binding = f"unbound; {hook['command']}" if hook["command"] else ", ".join(hook["rulings"])
        yield f"hook {hook['hook']}: {binding}"
    yield from (f"unread: {error['cause']}" for error in reply["unread"])


@renders("rulings record")
def format_recorded_ruling(ruling: Any) -> Iterator[str]:
    yield (
        f"{ruling['id']} ({', '.join(ruling['subjects'])}), said on {ruling['saidAt'][:10]}: {ruling['said']}"
    )
    if ruling["stopped"]:
        yield (
            f"not typed, since they conflict with a ruling: the held messages {', '.join(ruling['stopped'])}"
        )
    if ruling["needsModel"]:
        yield (
            "no model is set to compare texts with it, so sends to executors are "
            "refused until `oko model set`"
        )
