"""Blockers."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation
from oko.api.pagination import LimitRequest, build_limit_argument
from oko.core.governance.blockers import Blocker


@frozen(kw_only=True)
class RecordBlockerRequest:
    session: str | None = None
    item: str | None = None
    waits_on: str | None = None
    reason: str | None = None


@frozen(kw_only=True)
class ListBlockersRequest(LimitRequest):
    session: str | None = None
    all: bool = False


@frozen
class ListBlockersResponse:
    blockers: list[Blocker]
    more: bool  # whether older blockers are omitted


@frozen
class ClearBlockerRequest:
    id: str


class Blockers[T](Namespace[T]):
    record = Operation("blockers.record", RecordBlockerRequest, Blocker, Access.ANY_SESSION)
    record.add_command(
        "Record that an item is blocked until an open defect is repaired.\n\n"
        "A blocker that does not name both is refused, and the refusal is recorded.",
        Argument("--item", "the blocked work: a defect, or any name for it"),
        Argument("--waits-on", "the open defect that it waits on", metavar="DEFECT"),
        Argument("--reason", "why the defect blocks the item", metavar="TEXT"),
        Argument("--session", "the session that owns the item; by default the caller's", metavar="ID"),
        example='--item D3 --waits-on D7 --reason "the tests need the new schema"',
    )

    list = Operation(
        "blockers.list", ListBlockersRequest, ListBlockersResponse, Access.ANY_SESSION, is_read_only=True
    )
    list.add_command(
        "List the active blockers, and those that were refused.",
        Argument("--session", "only this session's", metavar="ID"),
        Argument("--all", "include cleared blockers"),
        build_limit_argument(),
        example="--session parser",
    )

    clear = Operation("blockers.clear", ClearBlockerRequest, Blocker, Access.ANY_SESSION)
    clear.add_command(
        "Clear a blocker. It is cleared automatically when either of its defects is finished.",
        Argument("id", "the blocker, such as B2"),
        example="B2",
    )
