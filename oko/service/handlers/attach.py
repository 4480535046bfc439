"""`sessions.attach`: after its reply, the connection carries a terminal."""

import json
import math
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import Factory, define, frozen

from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.lease import TerminalLease
from oko.actors.terminals.terminal import Terminal
from oko.actors.terminals.viewer import Viewer
from oko.api.attach import AttachOperations, AttachRequest, AttachResponse
from oko.core.errors import Refusal
from oko.core.inbox.operator_events import OperatorAttended, OperatorDetached, OperatorEvent
from oko.core.limits import MAX_REQUEST_BYTES
from oko.core.terminals import clamp_terminal_size
from oko.io.rpc.attach_protocol import (
    ALERT_FRAME,
    END_FRAME,
    FRAME_COUNT_STRUCT,
    KEYS_FRAME,
    LEASE_FRAME,
    OUTPUT_FRAME,
    RELEASE_FRAME,
    SIZE_FRAME,
    SIZE_STRUCT,
    FrameDecoder,
    compile_local_key_pattern,
    encode_frame,
    is_typing,
)
from oko.io.storage.config import Config, reload_config
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

type EventType = Callable[[str], OperatorEvent]  # takes the terminal id

_ATTENDANCE_INTERVAL_SECONDS = 1.0
_RECEIVE_BYTES, _MAX_LOCAL_KEYS = 1 << 16, 8
_FD_STRUCT = struct.Struct("i")


@frozen
class AttachHandlers:
    _fleet: FleetState
    _resolver: SessionResolver
    _home: Home
    _config: Config
    # By terminal: the time of the last `OperatorAttended`, and the inbox's change count then.
    _attendances: dict[str, tuple[float, int]] = Factory(dict)

    @handles(AttachOperations.attach)
    async def attach_terminal(self, context: RequestContext, request: AttachRequest) -> AttachResponse:
        """Only on the unix socket. The client then sends its size, as the first frame."""
        terminal, actor = await self._resolver.resolve_running_terminal(
            request.id, read_only=request.read_only
        )
        if context.upgrade_connection is None:
            raise Refusal(
                "sessions.attach is served only on the unix socket; subscribe to the screen instead"
            )

        def publish_event(event_type: EventType) -> None:
            if context.caller.is_operator and not request.read_only:
                self._publish_event(event_type, terminal)

        context.upgrade_connection(partial(_serve_attachment, actor, request, publish_event))
        name, config = self._fleet.terminals[terminal].launch.name, reload_config(self._home, self._config)
        return AttachResponse(terminal, name, config.detach_key, config.next_key)

    def _publish_event(self, event_type: EventType, terminal: str) -> None:
        """Each key would wake the inbox ahead of its echo, so one that can change nothing is skipped."""
        now, change_count = trio.current_time(), self._fleet.inbox.change_count
        attended_at, known_count = self._attendances.get(terminal, (-math.inf, 0))
        if event_type is not OperatorAttended:
            self._attendances.pop(terminal, None)
        elif known_count == change_count and now - attended_at < _ATTENDANCE_INTERVAL_SECONDS:
            return
        else:
            self._attendances[terminal] = now, change_count
        self._fleet.operator_events.publish_event(event_type(terminal))


async def _serve_attachment(
    terminal: Ref[Terminal],
    request: AttachRequest,
    publish_event: Callable[[EventType], None],
    stream: trio.SocketStream,
    buffered_bytes: bytes,
) -> None:
    with suppress(Refusal):  # the terminal has exited, which closing the connection signals
        viewer = await terminal.ask(Terminal.add_viewer, clamp_terminal_size(request.size), request.read_only)
        publish_event(OperatorAttended)
        try:
            await _Attachment(terminal, viewer, publish_event, stream).run(buffered_bytes)
        finally:
            publish_event(OperatorDetached)
            terminal.tell(Terminal.remove_viewer, viewer)


@define(eq=False)
class _Attachment:
    _terminal: Ref[Terminal]
    _viewer: Viewer
    _publish_event: Callable[[EventType], None]
    _stream: trio.SocketStream
    _send_lock: trio.StrictFIFOLock = Factory(trio.StrictFIFOLock)
    _output_frame_count: int = 0
    _received_fd: int | None = None  # until its `LEASE_FRAME` is complete

    async def run(self, buffered_bytes: bytes) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_output, nursery.cancel_scope)
                with suppress(Refusal):
                    await self._receive_input(nursery, buffered_bytes)
                    nursery.cancel_scope.cancel()
        finally:
            self._end_lease()
            self._replace_received_fd(None)

    async def _send_output(self, attachment_scope: trio.CancelScope) -> None:
        viewer = self._viewer
        while output := await viewer.receive_output():
            self._end_lease()
            self._output_frame_count += 1
            await self._send_frame(OUTPUT_FRAME, output)
        self._end_lease()
        exit_details = {
            "cause": viewer.disconnect_reason,
            "status": viewer.exit_status,
            "reconnect": viewer.should_reconnect,
        }
        await self._send_frame(END_FRAME, json.dumps(exit_details).encode())
        attachment_scope.cancel()

    async def _send_frame(self, kind: bytes, payload: bytes) -> None:
        async with self._send_lock:
            await self._stream.send_all(encode_frame(kind, payload))

    async def _receive_input(self, nursery: trio.Nursery, data: bytes) -> None:
        frames, terminal, viewer = FrameDecoder(), self._terminal, self._viewer
        while data and len(frames.pending_bytes) < MAX_REQUEST_BYTES:
            for kind, payload in frames.feed(data):
                self._end_lease()
                if kind == KEYS_FRAME and not viewer.read_only and not self._try_write_keys(payload):
                    await terminal.ask(Terminal.write_viewer_keys, viewer, payload)
                elif kind == SIZE_FRAME and len(payload) == SIZE_STRUCT.size:
                    size = clamp_terminal_size(SIZE_STRUCT.unpack(payload))
                    await terminal.ask(Terminal.resize_viewer, viewer, size)
                elif kind == ALERT_FRAME:
                    viewer.add_alerts(payload)
                elif kind == LEASE_FRAME:
                    await self._start_lease(nursery, payload)
            data = await self._receive_bytes()

    async def _receive_bytes(self) -> bytes:
        data, ancillary_data, _, _ = await self._stream.socket.recvmsg(
            _RECEIVE_BYTES, socket.CMSG_LEN(_FD_STRUCT.size)
        )
        for level, kind, fd_bytes in ancillary_data:
            if (level, kind, len(fd_bytes)) == (socket.SOL_SOCKET, socket.SCM_RIGHTS, _FD_STRUCT.size):
                self._replace_received_fd(fd := _FD_STRUCT.unpack(fd_bytes)[0])
                os.set_inheritable(fd, False)
        return data

    def _replace_received_fd(self, fd: int | None) -> None:
        if self._received_fd is not None:
            os.close(self._received_fd)
        self._received_fd = fd

    def _try_write_keys(self, keys: bytes) -> bool:
        is_written = self._viewer.try_write_keys(keys)
        if is_typing(keys):
            self._publish_event(OperatorAttended)
        return is_written

    async def _start_lease(self, nursery: trio.Nursery, offer: bytes) -> None:
        """Declines while the client has output frames to write, which direct output would overtake."""
        is_current = offer.startswith(FRAME_COUNT_STRUCT.pack(self._output_frame_count))
        if self._received_fd is None or self._viewer.read_only or not is_current:
            self._replace_received_fd(None)
            await self._send_frame(RELEASE_FRAME, b"")
            return
        self._viewer.lease = lease = TerminalLease(self._received_fd, self._stream.socket.fileno())
        self._received_fd = None
        local_key_pattern = compile_local_key_pattern(offer[FRAME_COUNT_STRUCT.size :][:_MAX_LOCAL_KEYS])

        async def run_lease() -> None:
            await self._send_frame(
                RELEASE_FRAME, await lease.relay_keys(local_key_pattern, self._try_write_keys)
            )

        nursery.start_soon(run_lease)

    def _end_lease(self) -> None:
        if lease := self._viewer.lease:
            self._viewer.lease = None
            lease.release()
