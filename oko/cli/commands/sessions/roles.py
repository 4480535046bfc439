"""`oko sessions role`."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders


@renders("sessions role clear", call=call_with_names)
def format_cleared_role(reply: Any) -> Iterator[str]:
    yield f"{reply['session']}: role cleared"


@renders("sessions role list", call=call_with_names)
def format_roles(reply: Any) -> list[str]:
    return [*format_role(role) for role in reply["roles"]] or ["no roles are recorded"]


@renders("sessions role set", "sessions role show", call=call_with_names)
def format_role(role: Any) -> Iterator[str]:
    session_label = role["name"] or role["session"]
    if role["role"] is None:
        yield f"{session_label}: no role"
        return
    role_label = f"executor under {role['supervisor']}" if role["supervisor"] else role["role"]
    yield f"{session_label}: {role_label}, recorded by {role['recordedBy']} at {role['recordedAt']}"
    if role["executors"]:
        yield f"  executors: {', '.join(role['executors'])}"
