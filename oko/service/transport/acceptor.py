"""Accepts connections while there is capacity, and rejects the others with a reason."""

import logging
import os
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

import trio
from attrs import define

from oko.core.limits import MAX_CONNECTIONS

_RESERVED_DESCRIPTOR_COUNT = 8  # a request may need these just to identify its caller
_RETRY_DELAY_SECONDS = 0.1

log = logging.getLogger(__name__)


@define(eq=False)
class ConnectionAcceptor:
    """A failure in one connection does not affect the others."""

    _nursery: trio.Nursery
    _handle_connection: Callable[[trio.SocketStream], Awaitable[None]]
    _encode_refusal: Callable[[str], bytes]
    _connection_count: int = 0

    def start_listening(self, listener: socket.socket) -> trio.CancelScope:
        """Cancelling the returned scope closes `listener`, and leaves its connections open."""
        listener.setblocking(False)
        self._nursery.start_soon(self._run_accept_loop, listener, scope := trio.CancelScope())
        return scope

    async def _run_accept_loop(self, listener: socket.socket, scope: trio.CancelScope) -> None:
        with scope, listener, ExitStack() as reserved_resources:
            while True:
                with suppress(OSError):
                    reserved_resources.enter_context(listener.dup())  # reserves a descriptor for a rejection
                await trio.lowlevel.wait_readable(listener)
                reserved_resources.close()
                try:
                    self._accept_or_reject(listener.accept()[0])
                except BlockingIOError, ConnectionError:
                    pass
                except OSError:
                    await trio.sleep(_RETRY_DELAY_SECONDS)

    def _accept_or_reject(self, peer: socket.socket) -> None:
        if reason := self._find_rejection_reason(peer):
            with peer:
                peer.send(self._encode_refusal(reason), socket.MSG_DONTWAIT)
        else:
            stream = trio.SocketStream(trio.socket.from_stdlib_socket(peer))
            self._connection_count += 1
            self._nursery.start_soon(self._serve_connection, stream)

    def _find_rejection_reason(self, peer: socket.socket) -> str | None:
        descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if self._connection_count >= (max_connections := min(MAX_CONNECTIONS, descriptor_limit // 4)):
            return (
                f"the service has its limit of {max_connections:,} connections here; "
                "try again when some have closed"
            )
        try:
            with ExitStack() as duplicate_sockets:
                for _ in range(_RESERVED_DESCRIPTOR_COUNT):
                    duplicate_sockets.callback(os.close, os.dup(peer.fileno()))
        except OSError:
            return (
                f"the service has exhausted its {descriptor_limit:,} descriptors. If that persists, "
                f"`kill {os.getpid()}` stops it but not the agents; raise `ulimit -n` before `oko up`"
            )
        return None

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        try:
            async with stream:
                await self._handle_connection(stream)
        except* trio.BrokenResourceError, trio.ClosedResourceError, ConnectionError:
            pass
        except* Exception:
            log.exception("a connection failed")
        finally:
            self._connection_count -= 1
