"""Record what blocks a session's work."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders
from oko.cli.output import format_table, format_truncation_notice
from oko.core.text import truncate_to_line


@renders("blockers record")
def format_recorded_blocker(blocker: Any) -> Iterator[str]:
    yield f"{blocker['id']}: {blocker['item']} waits on {blocker['waitsOn']}"


@renders("blockers list", call=call_with_names)
def format_blockers(reply: Any) -> Iterator[str]:
    columns = ("id", "state", "at", "session", "item", "waitsOn")
    rows = (
        (
            *(blocker[key] for key in columns),
            truncate_to_line(blocker["cause"] or blocker["reason"] or "", 80),
        )
        for blocker in reply["blockers"]
    )
    yield from format_table(("id", "state", "at", "agent", "item", "waits on", "reason"), rows, "no blockers")
    yield from format_truncation_notice(reply)


@renders("blockers clear")
def format_cleared_blocker(blocker: Any) -> Iterator[str]:
    yield f"{blocker['id']} is cleared"
