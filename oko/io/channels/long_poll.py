"""A channel on which Oko listens: the CLI posts its state, and the held response carries the commands."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11
import msgspec
import trio

from oko.core.limits import MAX_CHANNEL_MESSAGE_BYTES
from oko.harness.channel import Message
from oko.io.channels import ChannelEndpoint
from oko.io.rpc import http
from oko.io.system import sockets
from oko.io.system.processes import get_peer_pid
from oko.io.system.timeouts import Timeouts

_HOLD_SECONDS = 300.0  # Claude Code abandons a request after 10 minutes
_REPOLL_TIMEOUT_SECONDS = 30.0
_LISTEN_RETRY_SECONDS = 2.0
_REQUEST_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    h11.ProtocolError,
    trio.BrokenResourceError,
    trio.TooSlowError,
)
_RESPONSE_HEADERS = {"content-type": "application/json", "connection": "close"}

log = logging.getLogger(__name__)


class LongPollServer:
    """Serves one process at a time. Several can load the extension, and `is_accepted` chooses by pid."""

    def __init__(self, path: str, is_accepted: Callable[[int], bool], endpoint: ChannelEndpoint) -> None:
        self._path = path
        self._is_accepted = is_accepted
        self._endpoint = endpoint
        self._client_pid: int | None = None
        self._instance_id: object = None  # changes when the CLI loads the extension again
        self._sequence_number = 0
        self._request_scope = trio.CancelScope()  # cancelled when a newer request arrives
        self._client_changed = trio.Event()
        self._listen_scope: trio.CancelScope | None = None

    def check_socket(self) -> None:
        """Recreates the listener if the socket's file has been deleted."""
        if self._listen_scope and not os.path.exists(self._path):
            self._listen_scope.cancel()

    def recheck_clients(self) -> None:
        """Call when `is_accepted` may have changed."""
        if self._client_pid and not self._is_accepted(self._client_pid):
            self._disconnect_client()
        self._notify_other_clients()

    def _notify_other_clients(self) -> None:
        self._client_changed.set()
        self._client_changed = trio.Event()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    await self._accept_connections(nursery)
                except OSError:  # such as a full disk, or no free descriptor
                    await trio.sleep(_LISTEN_RETRY_SECONDS)

    async def _accept_connections(self, nursery: trio.Nursery) -> None:
        """Returns when `check_socket` finds the file deleted."""
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        with (
            trio.socket.from_stdlib_socket(sockets.open_listener(self._path)) as listener,
            trio.CancelScope() as self._listen_scope,
        ):
            while True:
                connection, _ = await listener.accept()
                nursery.start_soon(self._serve_connection, trio.SocketStream(connection))

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        async with stream:
            try:
                pid = get_peer_pid(stream)
                if not self._can_serve(pid):
                    # If it were closed immediately, the client would reconnect twice a second.
                    with trio.move_on_after(_REPOLL_TIMEOUT_SECONDS):
                        await self._client_changed.wait()
                    return
                with trio.fail_after(Timeouts.network):
                    message = msgspec.json.decode(await _read_body(stream), type=dict)
                await self._handle_request(stream, pid, message)
            except _REQUEST_ERRORS as error:
                log.debug("a request at %s failed: %r", self._path, error)

    def _can_serve(self, pid: int) -> bool:
        if pid == self._client_pid:
            return True
        if not self._is_accepted(pid):
            return False
        if self._client_pid and not self._is_accepted(self._client_pid):
            self._disconnect_client()
        return self._client_pid is None

    async def _handle_request(self, stream: trio.SocketStream, pid: int, message: Message) -> None:
        if message["instance"] != self._instance_id:
            self._disconnect_client()
            self._client_pid, self._instance_id = pid, message["instance"]
            self._endpoint.handle_connect()
        if message["sequence"] <= self._sequence_number:  # a newer request has superseded it
            await _write_commands(stream, [])
            return
        self._sequence_number = message["sequence"]
        self._request_scope.cancel()
        self._endpoint.handle_message(message)
        commands: list[Message] = []
        with self._open_scope(_HOLD_SECONDS):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._disconnect_on_close, stream)
                commands = await self._endpoint.drain_outgoing()
                nursery.cancel_scope.cancel()
        with suppress(trio.BrokenResourceError, trio.TooSlowError):
            await _write_commands(stream, commands)
        if (message["instance"], message["sequence"]) == (self._instance_id, self._sequence_number):
            with self._open_scope(math.inf):
                await trio.sleep(_REPOLL_TIMEOUT_SECONDS)
                self._disconnect_client()

    def _open_scope(self, timeout_seconds: float) -> trio.CancelScope:
        self._request_scope = trio.move_on_after(timeout_seconds)
        return self._request_scope

    async def _disconnect_on_close(self, stream: trio.SocketStream) -> None:
        scope = self._request_scope
        with suppress(trio.BrokenResourceError):
            await stream.receive_some(1)
        if scope is self._request_scope:
            self._disconnect_client()

    def _disconnect_client(self) -> None:
        self._request_scope.cancel()
        if self._client_pid is not None:
            self._client_pid, self._instance_id, self._sequence_number = None, None, 0
            self._endpoint.handle_disconnect()
            self._notify_other_clients()


async def _read_body(stream: trio.SocketStream) -> bytearray:
    parser, body = h11.Connection(h11.SERVER), bytearray()
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Data):
            body += event.data
        if isinstance(event, h11.ConnectionClosed) or len(body) > MAX_CHANNEL_MESSAGE_BYTES:
            raise ValueError(f"the body is incomplete, or over {MAX_CHANNEL_MESSAGE_BYTES:,} bytes")
    return body


async def _write_commands(stream: trio.SocketStream, commands: list[Message]) -> None:
    body = msgspec.json.encode(commands)
    async with stream:
        with trio.fail_after(Timeouts.network):
            await stream.send_all(http.build_response_head(HTTPStatus.OK, body, _RESPONSE_HEADERS) + body)
