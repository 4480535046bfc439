"""The processes that wait on something."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires, RouteEffect


@frozen(kw_only=True)
class WaitView:
    id: str
    session: str | None
    name: str | None
    what: str
    where: str
    kind: str
    since: str
    due: str | None
    measurement: str | None


@frozen
class ListWaitsResponse:
    waits: list[WaitView]


@frozen
class InterruptWaitRequest:
    wait: str


class Waits[T](Namespace[T]):
    list = Operation(
        "waits.list",
        NoParameters,
        ListWaitsResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    list.add_command("List the waits of running processes, each with its agent and its due time.")

    interrupt = Operation(
        "waits.interrupt", InterruptWaitRequest, WaitView, Access.ANY_SESSION, Requires.TERMINALS
    )
    interrupt.add_route(RouteEffect.ACT, "wait")
    interrupt.add_command(
        "Terminate the waiting process and its children. Its agent sees the call fail, and continues.",
        Argument("wait", "its id, such as 4021-1"),
        example="4021-1",
    )
