"""The context that a handler receives with each request."""

from collections import deque
from collections.abc import Awaitable, Callable

import trio
from attrs import Factory, frozen

from oko.actors.state.principal import Principal
from oko.core.limits import MAX_WAITS_IN_FLIGHT

# Takes over a connection, with the bytes that were already read from it.
type StreamHandler = Callable[[trio.SocketStream, bytes], Awaitable[None]]


class ReplyRollbacks:
    """Callbacks that undo the effect of a connection's recent replies. They run if the connection breaks."""

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque(maxlen=MAX_WAITS_IN_FLIGHT)

    def add_callback(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    @property
    def has_callbacks(self) -> bool:
        return bool(self._callbacks)

    def run_callbacks(self) -> None:
        while self._callbacks:
            self._callbacks.pop()()


@frozen
class RequestContext(Principal):
    # Takes effect once the response is sent.
    upgrade_connection: Callable[[StreamHandler], None] | None = None
    rollbacks: ReplyRollbacks = Factory(ReplyRollbacks)
    request_key: str | None = None  # the idempotency key of another machine's request
    request_address: str | None = None  # by which that request names the agent that it launches
    peer_key: str | None = None  # the supervisor of that machine which the request concerns
    peer_items: tuple[str, ...] = ()  # that supervisor's item for each attempt of a task
