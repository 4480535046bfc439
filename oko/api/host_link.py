"""The link between two machines' services. Only its handshake is a method of the socket."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from oko.api.operation import Access, AnyOperation, Namespace, NoParameters, Operation, Requires
from oko.core.hosts.protocol import Handshake, RequestOutcome, RequestReport, ScreenUpdate
from oko.core.hosts.teams import PeerSend, TeamReport, TeamState
from oko.core.send_report import SendReport


@frozen(kw_only=True)
class ForwardedCall:
    key: str  # unique; the idempotency key of an act, and what `link.cancel` takes for a read
    method: str
    params: Mapping[str, Any]


@frozen
class KeyRequest:
    key: str


@frozen(kw_only=True)
class WatchScreenRequest:
    key: str
    id: str
    styled: bool = False
    digest: str | None = None  # of the screen that the caller has; the reply waits until it differs


@frozen
class DirectoryRequest:
    cwd: str


@frozen
class DirectoryInfo:
    is_in_repository: bool


class HostLinkOperations[T](Namespace[T]):
    open_link = Operation("hosts.open_link", Handshake, Handshake, Access.NO_SESSION, Requires.SERVICE)


PING = Operation("link.ping", NoParameters, NoParameters, Access.NO_SESSION)
WATCH_ROWS = Operation("link.watch", NoParameters, NoParameters, Access.NO_SESSION)
READ = Operation("link.read", ForwardedCall, RequestOutcome, Access.NO_SESSION, cancel_on_disconnect=True)
WATCH_SCREEN = Operation(
    "link.screen", WatchScreenRequest, ScreenUpdate, Access.NO_SESSION, cancel_on_disconnect=True
)
CANCEL = Operation("link.cancel", KeyRequest, NoParameters, Access.NO_SESSION)
ACT = Operation("link.act", ForwardedCall, RequestReport, Access.NO_SESSION)
# Waits for a running request of that key, and fences a key that was never received.
SETTLE = Operation("link.settle", KeyRequest, RequestReport, Access.NO_SESSION)
SYNC_TEAM = Operation("link.sync_team", TeamState, TeamReport, Access.NO_SESSION)
INSPECT_DIRECTORY = Operation("link.inspect_directory", DirectoryRequest, DirectoryInfo, Access.NO_SESSION)
# Only as the method of a `link.act`.
DELIVER = Operation("link.deliver", PeerSend, SendReport, Access.NO_SESSION)

LINK_OPERATIONS: Mapping[str, AnyOperation] = {
    operation.name: operation
    for operation in (PING, WATCH_ROWS, READ, WATCH_SCREEN, CANCEL, ACT, SETTLE, SYNC_TEAM, INSPECT_DIRECTORY)
}
