"""List the open waits of Stado and `oko wait`, or interrupt one."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.output import format_table


@renders("waits list")
def format_waits(reply: Any) -> Iterator[str]:
    rows = (
        (wait["id"], wait["name"] or wait["session"], wait["since"], wait["due"], wait["what"])
        for wait in reply["waits"]
    )
    return format_table(("id", "agent", "since", "due", "waits for"), rows, "no open waits")


@renders("waits interrupt")
def format_interrupted_wait(wait: Any) -> Iterator[str]:
    yield f"interrupted {wait['id']}: {wait['what']}"
