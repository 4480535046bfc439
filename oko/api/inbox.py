"""The inbox: what needs a person."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires, RouteEffect
from oko.core.entries import ReadError
from oko.core.inbox.items import InboxItem


@frozen
class ListInboxRequest:
    all: bool = False  # also the items that left by being read


@frozen
class InboxIdsRequest:
    ids: tuple[str, ...]


@frozen
class InboxItems:
    items: Sequence[InboxItem]
    errors: Sequence[ReadError] = ()  # the sources that could not be read, whose items may be missing


@frozen
class InboxCounts:
    counts: dict[str, int]  # of the items that `inbox.list` returns, by kind, most urgent first


_IDS_ARGUMENT = Argument(
    "ids", "an item's id or the start of one, or an agent's name or id for all its items", metavar="ID"
)


class Inbox[T](Namespace[T]):
    list = Operation(
        "inbox.list", ListInboxRequest, InboxItems, Access.ANY_SESSION, Requires.TERMINALS, is_read_only=True
    )
    list.add_route(RouteEffect.READ)
    list.add_command(
        "List what needs you: dialogs, agents that died, undelivered texts, signs and finished turns.",
        Argument("--all", "also the items that were read"),
        words="inbox",
    )
    list.add_tool(
        "inbox",
        read_only=True,
        description="List the dialogs, deaths, undelivered texts, signs and finished turns of your "
        "executors and of the sessions that you started. It marks nothing as read.",
    )

    count = Operation("inbox.count", NoParameters, InboxCounts, Access.ANY_SESSION, is_read_only=True)
    count.add_route(RouteEffect.READ)

    read = Operation("inbox.read", InboxIdsRequest, InboxItems, Access.NO_SESSION, Requires.TERMINALS)
    read.add_route(RouteEffect.ACT, "ids")
    read.add_command("Show inbox items in full, and mark them as read.", _IDS_ARGUMENT, example="parser")

    unread = Operation("inbox.unread", InboxIdsRequest, InboxItems, Access.NO_SESSION, Requires.TERMINALS)
    unread.add_route(RouteEffect.ACT, "ids")
    unread.add_command("Mark inbox items as unread.", _IDS_ARGUMENT, example="parser")
