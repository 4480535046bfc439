"""The `terminal.*` operations of one websocket or one link.

The client pulls the output, so a slow one accumulates nothing but its viewer's bounded backlog.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any, Protocol

import trio
from attrs import Factory, define, field

from oko.api import feed
from oko.api.feed import OpenTerminalResponse, TerminalInput, TerminalOutput
from oko.api.operation import AnyOperation, NoParameters
from oko.core.errors import Refusal, UsageError
from oko.core.keys import reject_suspend_key
from oko.core.limits import MAX_TERMINAL_STREAMS, MAX_TEXT_BYTES
from oko.core.terminals import clamp_terminal_size
from oko.io.system.timeouts import Timeouts


class TerminalSource(Protocol):
    terminal: str
    has_light_background: bool

    async def run(self) -> None:
        """Returns after `close`, once the input that was accepted before it has been written."""

    async def read_output(self) -> TerminalOutput: ...

    def write_input(self, request: TerminalInput) -> None: ...

    def request_size(self, size: tuple[int, int] | None) -> None: ...

    def close(self) -> None: ...


@define(eq=False)
class _TerminalStream:
    source: TerminalSource
    lifetime_scope: trio.CancelScope = Factory(trio.CancelScope)  # has a deadline while no read is pending
    read_scope: trio.CancelScope | None = None
    write_count: int = 0


@define(eq=False)
class TerminalStreams:
    _open_source: Callable[[str], Awaitable[TerminalSource]]
    _streams: dict[int, _TerminalStream] = Factory(dict)
    _stream_ids: Iterator[int] = Factory(lambda: count(1))
    _nursery: trio.Nursery = field(init=False)

    @asynccontextmanager
    async def serve_streams(self) -> AsyncIterator[None]:
        async with trio.open_nursery() as self._nursery:
            yield
            for stream_id in list(self._streams):
                self._close_stream(stream_id)

    async def handle_request(self, operation: AnyOperation, request: Any) -> object:
        """Has no checkpoint before a write or a resize, so they take effect in the order of their arrival."""
        if operation is feed.OPEN_TERMINAL:
            return await self._open_stream(request.id)
        if operation is feed.READ_TERMINAL:
            return await self._read_output(request.stream)
        try:
            if operation is feed.WRITE_TERMINAL:
                self._write_input(request)
            elif operation is feed.RESIZE_TERMINAL:
                size = request.size and clamp_terminal_size(request.size)
                self._get_stream(request.stream).source.request_size(size)
            else:
                self._close_stream(request.stream)
        except Refusal:
            self._close_stream(request.stream)  # later keys must not reach the agent without the refused ones
            raise
        return NoParameters()

    async def _open_stream(self, raw_id: str) -> OpenTerminalResponse:
        source, stream_id = await self._open_source(raw_id), next(self._stream_ids)
        stream = self._streams[stream_id] = _TerminalStream(source)
        stream.lifetime_scope.deadline = trio.current_time() + Timeouts.network
        self._nursery.start_soon(source.run)
        self._nursery.start_soon(self._close_on_expiry, stream_id, stream.lifetime_scope)
        if len(self._streams) > MAX_TERMINAL_STREAMS:
            self._close_stream(stream_id)
            raise Refusal(f"a connection has at most {MAX_TERMINAL_STREAMS} terminal streams; close one")
        return OpenTerminalResponse(stream_id, source.terminal, source.has_light_background)

    async def _close_on_expiry(self, stream_id: int, lifetime_scope: trio.CancelScope) -> None:
        """A suspended device keeps its connection open, and would otherwise keep the agent at its size."""
        with lifetime_scope:
            await trio.sleep_forever()
        self._close_stream(stream_id)

    async def _read_output(self, stream_id: int) -> TerminalOutput:
        stream = self._get_stream(stream_id)
        if stream.read_scope:
            raise UsageError(f"terminal stream {stream_id} already has a pending read")
        stream.lifetime_scope.deadline = math.inf
        try:
            with trio.CancelScope() as stream.read_scope:
                output = await stream.source.read_output()
                if output.end is not None:
                    self._close_stream(stream_id)
                return output
        except Refusal:
            self._close_stream(stream_id)
            raise
        finally:
            stream.read_scope = None
            stream.lifetime_scope.deadline = trio.current_time() + Timeouts.network
        raise _build_closed_error(stream_id)

    def _write_input(self, request: TerminalInput) -> None:
        stream = self._get_stream(request.stream)
        if request.index != stream.write_count:
            raise Refusal(f"input was lost: expected `index` {stream.write_count}, got {request.index}")
        if len(keys := request.keys.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise Refusal(f"one write takes at most {MAX_TEXT_BYTES:,} bytes; got {len(keys):,}")
        reject_suspend_key(keys)
        stream.source.write_input(request)
        stream.write_count += 1

    def _get_stream(self, stream_id: int) -> _TerminalStream:
        if stream_id not in self._streams:
            raise _build_closed_error(stream_id)
        return self._streams[stream_id]

    def _close_stream(self, stream_id: int) -> None:
        if stream := self._streams.pop(stream_id, None):
            stream.source.close()
            stream.lifetime_scope.cancel()
            if stream.read_scope:
                stream.read_scope.cancel()


def _build_closed_error(stream_id: int) -> Refusal:
    return Refusal(f"terminal stream {stream_id} is closed")
