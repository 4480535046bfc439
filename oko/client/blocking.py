"""The synchronous client."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from oko.api.namespaces import Namespaces
from oko.api.operation import Operation, SyncTransport
from oko.client import events
from oko.client.codec import Params, decode_response, encode_request
from oko.io.rpc.connection import NoService, connect_to_service


class Client(Namespaces[SyncTransport]):
    """With no `socket` it uses this user's service, and starts it if necessary. It is thread-safe."""

    def __init__(self, socket: str | None = None) -> None:
        self._socket = socket
        super().__init__(self)

    def call(self, method: str, params: Params) -> Any:
        """Calls any method, with JSON parameters and result."""
        with closing(connect_to_service(self._socket)) as connection:
            return connection.call(method, params)

    def invoke[R](self, operation: Operation[..., Any, R], request: object) -> R:
        result = self.call(operation.name, encode_request(operation, request))
        return decode_response(result, operation.response_type)

    @contextmanager
    def feed(
        self, *, messages: Iterable[str] = (), screens: Iterable[str] = ()
    ) -> Iterator[Iterator[events.Event]]:
        """Yields all events, and the listed agents' messages and screens. Raises NoService when closed."""
        url = events.get_feed_url(self.call("service.status", {}))
        with ExitStack() as exit_stack:
            try:
                # With pings, a pause in the reader would be mistaken for a dead service.
                socket = exit_stack.enter_context(
                    connect(url, max_size=None, proxy=None, ping_interval=None, close_timeout=1)
                )
            except (OSError, WebSocketException) as error:
                raise events.build_open_error(error) from error
            buffered_frames = []
            for request in events.build_subscribe_requests(messages, screens):
                with suppress(ConnectionClosed):  # the next receive reports it
                    socket.send(request)
                while not events.is_reply(frame := _receive_frame(socket)):
                    buffered_frames.append(frame)
            frames = chain(buffered_frames, iter(lambda: _receive_frame(socket), None))
            yield filter(None, map(events.parse_event, frames))


def _receive_frame(socket: ClientConnection) -> Any:
    try:
        return json.loads(socket.recv())
    except ConnectionClosed as error:
        raise NoService(events.FEED_CLOSED_MESSAGE) from error
