"""The unix socket: one JSON-RPC message a line."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial

import psutil
import trio
from attrs import frozen

from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.callers import identify_caller
from oko.actors.transcripts import Catalog
from oko.api import OPERATIONS
from oko.core.errors import Refusal
from oko.core.limits import MAX_REQUEST_BYTES
from oko.io.rpc.connection import get_error_code
from oko.io.system import ssh_agent
from oko.io.system.home import Home
from oko.io.system.origins import read_environment
from oko.io.system.processes import get_peer_pid
from oko.service.context import ReplyRollbacks, StreamHandler
from oko.service.router import RequestRouter
from oko.service.transport.rpc import INVALID_REQUEST, RpcConnection, encode_error


def encode_refusal(cause: str) -> bytes:
    return encode_error(None, get_error_code(Refusal()), cause) + b"\n"


@frozen
class SocketHandler:
    _home: Home
    _fleet: FleetState
    _catalog: Ref[Catalog]
    _router: RequestRouter

    async def serve_connection(self, stream: trio.SocketStream) -> None:
        pid, line_stream = get_peer_pid(stream), LineStream(stream)
        env = read_environment(pid)
        caller = await identify_caller(pid, self._fleet, self._catalog, self._home)
        if caller.is_operator:
            if pid and not psutil.pid_exists(pid):  # 0 is a process in another PID namespace
                return  # it may have been an agent's, killed while the service was stopped
            await ssh_agent.retarget_link(self._home, env.get(ssh_agent.SSH_SOCKET_VARIABLE))
        route_request = partial(
            self._router.route_request,
            caller=caller,
            upgrade_connection=line_stream.upgrade_connection,
            rollbacks=line_stream.rollbacks,
        )
        connection = RpcConnection(OPERATIONS, route_request, line_stream.send_reply)
        await connection.serve_requests(line_stream.receive_requests())
        if line_stream.stream_handler:
            await line_stream.stream_handler(stream, bytes(line_stream.pending_bytes))


class LineStream:
    """Splits a stream into lines, until an operation upgrades the connection to another handler."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream_handler: StreamHandler | None = None
        self.pending_bytes = bytearray()
        self.rollbacks = ReplyRollbacks()
        self._stream = stream
        self._write_lock = trio.Lock()

    def upgrade_connection(self, stream_handler: StreamHandler) -> None:
        self.stream_handler = stream_handler

    @contextmanager
    def _handle_disconnect(self) -> Iterator[None]:
        """A write fails if the peer has closed. On Linux a read fails too, if it left a reply unread."""
        try:
            yield
        except trio.BrokenResourceError:
            self.rollbacks.run_callbacks()

    async def send_reply(self, reply: bytes) -> None:
        # A client's disconnect must not cancel the requests that it made.
        with self._handle_disconnect():
            async with self._write_lock:
                await self._stream.send_all(reply + b"\n")

    async def receive_requests(self) -> AsyncIterator[bytes]:
        with self._handle_disconnect():
            async for data in self._stream:
                if self.stream_handler:
                    self.pending_bytes += data
                    return
                first_chunk, *remaining_chunks = data.split(b"\n")
                self.pending_bytes += first_chunk
                if len(self.pending_bytes) > MAX_REQUEST_BYTES:
                    reason = f"a request is at most {MAX_REQUEST_BYTES:,} bytes"
                    await self.send_reply(encode_error(None, INVALID_REQUEST, reason))
                    return
                for next_line_prefix in remaining_chunks:
                    if self.pending_bytes.strip():
                        yield bytes(self.pending_bytes)
                    self.pending_bytes = bytearray(next_line_prefix)
        if self.pending_bytes.strip():
            yield bytes(self.pending_bytes)
