"""The operations that exist only on a websocket. They are in no namespace, so no client has them."""

from enum import StrEnum

from attrs import frozen

from oko.api.operation import Access, AnyOperation, NoParameters, Operation


class SubscriptionKind(StrEnum):
    MESSAGES = "messages"
    SCREEN = "screen"
    STYLED = "styled"  # the screen, with its colours


@frozen
class Subscription:
    id: str
    to: SubscriptionKind = SubscriptionKind.MESSAGES


@frozen
class PingResponse:
    at: str  # the service's clock, against which a request's `expiresAt` is checked


@frozen
class OpenTerminalRequest:
    id: str


@frozen
class OpenTerminalResponse:
    stream: int
    terminal: str
    has_light_background: bool  # as reported to the agent, which chose its colours for it


@frozen
class TerminalStreamId:
    stream: int


@frozen
class TerminalOutput:
    data: str = ""  # base64
    size: tuple[int, int] | None = None  # if set, `data` repaints a reset terminal of these columns and rows
    end: str | None = None  # how the agent ended; the stream is then closed


@frozen
class TerminalInput:
    stream: int
    index: int  # the number of earlier writes to this stream, by which a lost one is detected
    keys: str


@frozen
class TerminalSize:
    stream: int
    size: tuple[int, int] | None  # None withdraws the requested size, as a detach does


SUBSCRIBE = Operation(
    "feed.subscribe", Subscription, Subscription, access=Access.NO_SESSION, is_read_only=True
)
UNSUBSCRIBE = Operation(
    "feed.unsubscribe", Subscription, Subscription, access=Access.NO_SESSION, is_read_only=True
)
# A browser's scripts cannot send the protocol's own ping.
PING = Operation("feed.ping", NoParameters, PingResponse, access=Access.NO_SESSION, is_read_only=True)

OPEN_TERMINAL = Operation(
    "terminal.open", OpenTerminalRequest, OpenTerminalResponse, Access.NO_SESSION, is_read_only=True
)
READ_TERMINAL = Operation(
    "terminal.read",
    TerminalStreamId,
    TerminalOutput,
    Access.NO_SESSION,
    cancel_on_disconnect=True,
    is_read_only=True,
)
WRITE_TERMINAL = Operation("terminal.write", TerminalInput, NoParameters, Access.NO_SESSION)
RESIZE_TERMINAL = Operation("terminal.resize", TerminalSize, NoParameters, Access.NO_SESSION)
CLOSE_TERMINAL = Operation(
    "terminal.close", TerminalStreamId, NoParameters, Access.NO_SESSION, is_read_only=True
)

# A host's link serves these too.
TERMINAL_OPERATIONS: dict[str, AnyOperation] = {
    operation.name: operation
    for operation in (OPEN_TERMINAL, READ_TERMINAL, WRITE_TERMINAL, RESIZE_TERMINAL, CLOSE_TERMINAL)
}
FEED_OPERATIONS: dict[str, AnyOperation] = TERMINAL_OPERATIONS | {
    operation.name: operation for operation in (SUBSCRIBE, UNSUBSCRIBE, PING)
}
