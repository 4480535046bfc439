"""The life cycle of a defect."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, RouteEffect
from oko.api.pagination import LimitRequest, build_limit_argument
from oko.core.entries import ReadError
from oko.core.governance.defect_detail import DefectDetail
from oko.core.governance.defects import Defect, DefectReport, DefectState


@frozen(kw_only=True)
class RecordDefectRequest(DefectReport):
    cwd: str | None = None  # the base directory of a relative `foundIn`


@frozen(kw_only=True)
class ListDefectsRequest(LimitRequest):
    state: DefectState | None = None
    owner: str | None = None


@frozen
class ListDefectsResponse:
    defects: list[Defect]
    more: bool
    unread: Sequence[ReadError] = ()


@frozen
class RecordIdRequest:
    id: str


@frozen
class AddNoteRequest:
    id: str
    text: str | None = None
    evidence: str | None = None


@frozen
class AssignDefectRequest:
    id: str
    owner: str | None = None
    nobody: bool = False


@frozen
class MarkRepairedRequest:
    id: str
    revision: str
    cwd: str | None = None


@frozen
class IdWithReasonRequest:
    id: str
    reason: str | None = None


_DEFECT_ARGUMENT = Argument("id", "the defect, such as D3")
_REASON_ARGUMENT = Argument("--reason", "the reason, for its history")
_CWD_PARAMETER = {"cwd": "a directory of the commit's repository, if not the one that you started in"}


class Defects[T](Namespace[T]):
    record = Operation("defects.record", RecordDefectRequest, DefectDetail, Access.ANY_SESSION)
    record.add_command(
        "Record a defect, which instructions can then refer to.",
        Argument("--title", "a one-line summary of the failure"),
        Argument("--product", "the product that fails"),
        Argument("--surface", "the part of that product"),
        Argument(
            "--found-in",
            "the faulty commit, which is charged to the session that made it",
            metavar="REPO@COMMIT",
        ),
        Argument("--impact", "who is affected, and how"),
        Argument("--evidence", "what demonstrates it"),
        Argument("--repair", "the proposed fix"),
        Argument("--criterion", "how to verify the repair"),
        example='--title "The parser drops the last line"',
    )
    record.add_tool("defect_record", parameters=_CWD_PARAMETER)

    list = Operation(
        "defects.list", ListDefectsRequest, ListDefectsResponse, Access.ANY_SESSION, is_read_only=True
    )
    list.add_route(RouteEffect.READ)
    list.add_command(
        "List the defects.",
        Argument("--state", "only those in this state"),
        Argument("--owner", "only this session's", metavar="ID"),
        build_limit_argument(),
        example="--state open",
    )
    list.add_tool("defects", read_only=True)

    show = Operation("defects.show", RecordIdRequest, DefectDetail, Access.ANY_SESSION, is_read_only=True)
    show.add_route(RouteEffect.READ, "id")
    show.add_command(
        "Show a defect, with its history and every intervention on it.", _DEFECT_ARGUMENT, example="D3"
    )
    show.add_tool("defect_show", read_only=True)

    note = Operation("defects.note", AddNoteRequest, DefectDetail, Access.ANY_SESSION)
    note.add_command(
        "Add a comment or evidence to a defect's history.",
        _DEFECT_ARGUMENT,
        Argument("--text", "a comment"),
        Argument("--evidence", "further evidence of the defect"),
        example='D3 --evidence "test_last_line fails on main"',
    )
    note.add_tool("defect_note")

    assign = Operation("defects.assign", AssignDefectRequest, DefectDetail, Access.ANY_SESSION)
    assign.add_command(
        "Set a defect's owner, without sending anything.",
        _DEFECT_ARGUMENT,
        Argument("--owner", "the session to assign it to", metavar="ID"),
        Argument("--nobody", "remove its owner"),
        example="D3 --owner parser",
    )

    repaired = Operation("defects.repaired", MarkRepairedRequest, DefectDetail, Access.ANY_SESSION)
    repaired.add_command(
        "Mark a defect repaired. Its owner earns a point if it made the commit.",
        _DEFECT_ARGUMENT,
        Argument("--revision", "the commit that repairs it", metavar="REPO@COMMIT"),
        example="D3 --revision .@HEAD",
    )
    repaired.add_tool("defect_repaired", parameters=_CWD_PARAMETER)

    close = Operation("defects.close", IdWithReasonRequest, DefectDetail, Access.ANY_SESSION)
    close.add_route(RouteEffect.ACT, "id")
    close.add_command(
        "Close a defect, so that it is no longer open work.", _DEFECT_ARGUMENT, _REASON_ARGUMENT, example="D3"
    )
    close.add_tool("defect_close")

    withdraw = Operation("defects.withdraw", IdWithReasonRequest, DefectDetail, Access.ANY_SESSION)
    withdraw.add_command(
        "Withdraw an invalid defect. Its charge and its credit are reverted.",
        _DEFECT_ARGUMENT,
        _REASON_ARGUMENT,
        example='D3 --reason "It is intended"',
    )

    reopen = Operation("defects.reopen", IdWithReasonRequest, DefectDetail, Access.ANY_SESSION)
    reopen.add_command(
        "Reopen a defect. The point for its repair is reverted.",
        _DEFECT_ARGUMENT,
        _REASON_ARGUMENT,
        example='D3 --reason "It fails again"',
    )
