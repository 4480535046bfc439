"""The control pass, and handovers."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import ID_ARGUMENT, Argument
from oko.api.operation import Access, Namespace, Operation, Requires
from oko.api.pagination import LimitRequest, build_limit_argument
from oko.api.terminals import AgentIdRequest
from oko.core.control.rate_limits import ControlAction, ControlRecord
from oko.core.roles import RoleName


@frozen(kw_only=True)
class ShowControlRequest(LimitRequest):
    limit: int = 20


@frozen(kw_only=True)
class ControlState:
    on: bool
    since: str | None
    continue_after_usage_limit: bool
    typed: Sequence[ControlRecord]


@frozen
class SetControlRequest:
    on: bool


@frozen
class RunControlRequest:
    dry_run: bool = False


@frozen
class RunControlResponse:
    dry_run: bool
    steps: list[ControlAction]


@frozen
class HandoverResponse:
    session: str
    role: RoleName
    supervisor: str | None
    text: str


class ControlOperations[T](Namespace[T]):
    control_set = Operation(
        "sessions.control_set", SetControlRequest, ControlState, Access.NO_SESSION, Requires.TERMINALS
    )
    control_set.add_command(
        "Let Oko type handovers and continuations to idle sessions that have a role. This uses their quota.",
        words="sessions control on",
    )
    control_set.add_command("Stop Oko from typing anything automatically.", words="sessions control off")

    control_show = Operation(
        "sessions.control_show", ShowControlRequest, ControlState, Access.ANY_SESSION, is_read_only=True
    )
    control_show.add_command(
        "Show whether the control pass is on, and what it has typed.", build_limit_argument(20)
    )

    control_run = Operation(
        "sessions.control_run", RunControlRequest, RunControlResponse, Access.NO_SESSION, Requires.TERMINALS
    )
    control_run.add_command(
        "Run one control pass now, whether or not it is on.",
        Argument("--dry-run", "print what it would type, and type nothing"),
        example="--dry-run",
    )

    handover = Operation(
        "sessions.handover", AgentIdRequest, HandoverResponse, Access.ANY_SESSION, Requires.TERMINALS
    )
    handover.add_command(
        "Print the message that tells a session its role. Nothing is typed.", ID_ARGUMENT, example="lead"
    )
