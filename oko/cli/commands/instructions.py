"""Track the instructions that were sent to executors."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders
from oko.cli.commands.sessions.sending import excerpt_sender_text
from oko.cli.output import format_fields, format_read_errors, format_table, format_truncation_notice


@renders("instructions list", call=call_with_names)
def format_instructions(reply: Any) -> Iterator[str]:
    columns = ("id", "state", "defect", "session")
    rows = (
        (*(instruction[key] for key in columns), excerpt_sender_text(instruction, 60))
        for instruction in reply["instructions"]
    )
    yield from format_table((*columns[:-1], "agent", "text"), rows, "no instructions")
    yield from format_truncation_notice(reply)
    yield from format_read_errors(reply.get("unread", ()))


@renders("instructions show", "instructions retract", "instructions settle", call=call_with_names)
def format_instruction(instruction: Any) -> Iterator[str]:
    yield f"{instruction['id']} ({instruction['state']})"
    yield from format_fields(
        instruction, "session", "defect", "sender", "at", "delivery", "judgedBy", "reason"
    )
    yield f"\n{instruction['text']}"
