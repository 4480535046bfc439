"""The instructions that executors hold."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.defects import IdWithReasonRequest, RecordIdRequest
from oko.api.operation import Access, Namespace, Operation, RouteEffect
from oko.api.pagination import LimitRequest, build_limit_argument
from oko.core.delivery.records import Instruction, InstructionState
from oko.core.entries import ReadError


@frozen(kw_only=True)
class ListInstructionsRequest(LimitRequest):
    session: str | None = None
    defect: str | None = None
    state: InstructionState | None = None


@frozen
class ListInstructionsResponse:
    instructions: list[Instruction]
    more: bool
    unread: Sequence[ReadError] = ()


@frozen
class SettleInstructionRequest(IdWithReasonRequest):
    as_: InstructionState | None = None


_INSTRUCTION_ARGUMENT = Argument("id", "the instruction, such as I7")


class Instructions[T](Namespace[T]):
    list = Operation(
        "instructions.list",
        ListInstructionsRequest,
        ListInstructionsResponse,
        Access.ANY_SESSION,
        is_read_only=True,
    )
    list.add_route(RouteEffect.READ)
    list.add_command(
        "List the instructions that were sent to executors.",
        Argument("--session", "only this executor's", metavar="ID"),
        Argument("--defect", "only those on this defect", metavar="ID"),
        Argument("--state", "only those in this state"),
        build_limit_argument(),
        example="--state pending",
    )
    list.add_tool("instructions", read_only=True)

    show = Operation("instructions.show", RecordIdRequest, Instruction, Access.ANY_SESSION, is_read_only=True)
    show.add_route(RouteEffect.READ, "id")
    show.add_command(
        "Show an instruction, with its text as it was typed.", _INSTRUCTION_ARGUMENT, example="I7"
    )

    retract = Operation("instructions.retract", IdWithReasonRequest, Instruction, Access.ANY_SESSION)
    retract.add_command(
        "Retract an instruction, so that its defect can go to another executor.",
        _INSTRUCTION_ARGUMENT,
        Argument("--reason", "the reason"),
        example="I7",
    )

    settle = Operation("instructions.settle", SettleInstructionRequest, Instruction, Access.ANY_SESSION)
    settle.add_command(
        "Judge whether the executor acted on an instruction.",
        _INSTRUCTION_ARGUMENT,
        Argument(
            "--as", "your own verdict; without it the model judges", field="as_", choices=("acted", "ignored")
        ),
        Argument("--reason", "the reason; it requires --as"),
        example="I7 --as acted",
    )
    settle.add_tool("instruction_settle", parameters={"reason": "the reason; it requires `as`"})
