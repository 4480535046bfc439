"""The client for trio."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any

import trio
from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection, open_websocket_url

from oko.api.namespaces import Namespaces
from oko.api.operation import AsyncTransport, Operation
from oko.client import events
from oko.client.codec import Params, decode_response, encode_request
from oko.io.rpc.connection import (
    NoService,
    connect_to_service,
    decode_response_line,
    encode_request_line,
)
from oko.io.system.timeouts import Timeouts

_MAX_FRAME_BYTES = 1 << 30
_HANDSHAKE_TIMEOUT_SECONDS = 10


class AsyncClient(Namespaces[AsyncTransport]):
    """Like `Client`. Cancelling a call ends a wait; any other operation completes in the service."""

    def __init__(self, socket: str | None = None) -> None:
        self._socket = socket
        super().__init__(self)

    async def acall(self, method: str, params: Params) -> Any:
        """Calls any method, with JSON parameters and result."""
        unsent_bytes, line = bytearray(encode_request_line(method, params)), bytearray()
        with (
            closing(await trio.to_thread.run_sync(connect_to_service, self._socket)) as connection,
            trio.socket.from_stdlib_socket(connection.socket.dup()) as socket,
        ):
            while not await _try_exchange_request(socket, unsent_bytes, line):
                await trio.to_thread.run_sync(
                    connection.check_service_responsive, method, abandon_on_cancel=True
                )
        return decode_response_line(bytes(line), method)

    async def invoke[R](self, operation: Operation[..., Any, R], request: object) -> R:
        result = await self.acall(operation.name, encode_request(operation, request))
        return decode_response(result, operation.response_type)

    @asynccontextmanager
    async def feed(
        self, *, messages: Iterable[str] = (), screens: Iterable[str] = ()
    ) -> AsyncIterator[AsyncFeed]:
        """Yields all events, and the listed agents' messages and screens. Raises NoService when closed."""
        url = events.get_feed_url(await self.acall("service.status", {}))
        websocket_context = open_websocket_url(
            url, max_message_size=_MAX_FRAME_BYTES, connect_timeout=_HANDSHAKE_TIMEOUT_SECONDS
        )
        async with AsyncExitStack() as exit_stack:
            try:
                feed = AsyncFeed(await exit_stack.enter_async_context(websocket_context))
            except HandshakeError as error:
                raise events.build_open_error(error) from error
            await feed.subscribe(events.build_subscribe_requests(messages, screens))
            yield feed


async def _try_exchange_request(
    socket: trio.socket.SocketType, unsent_bytes: bytearray, line: bytearray
) -> bool:
    """Sends `unsent_bytes`, and appends the reply to `line`. Returns False on a liveness timeout."""
    with trio.move_on_after(Timeouts.liveness) as timeout_scope:
        with suppress(ConnectionError):  # a service that closes the connection sends its reason first
            while unsent_bytes:
                del unsent_bytes[: await socket.send(unsent_bytes)]
        with suppress(ConnectionError):
            while not line.endswith(b"\n") and (data := await socket.recv(1 << 18)):
                line += data
    return not timeout_scope.cancelled_caught


class AsyncFeed(AsyncIterator[events.Event]):
    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket
        self._buffered_frames: deque[Any] = deque()

    async def subscribe(self, requests: Iterable[str]) -> None:
        for request in requests:
            with suppress(ConnectionClosed):  # the next receive reports it
                await self._socket.send_message(request)
            while not events.is_reply(frame := await self._receive_frame()):
                self._buffered_frames.append(frame)

    async def __anext__(self) -> events.Event:
        while True:
            frame = self._buffered_frames.popleft() if self._buffered_frames else await self._receive_frame()
            if event := events.parse_event(frame):
                return event

    async def _receive_frame(self) -> Any:
        try:
            return json.loads(await self._socket.get_message())
        except ConnectionClosed as error:
            raise NoService(events.FEED_CLOSED_MESSAGE) from error
