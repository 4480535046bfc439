"""A JSON-RPC client on the stdio of a host's relay. Whatever the host sends is data."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec
import trio

from oko.actors.runtime import ConditionSignal, WakeupTimer
from oko.api.host_link import PING
from oko.api.operation import NoParameters, Operation
from oko.core.errors import Refusal
from oko.core.hosts.commands import redirect_quoted_commands
from oko.core.hosts.protocol import RequestError
from oko.core.text import escape_control_characters, truncate_to_line
from oko.io.hosts.frames import FrameReader
from oko.io.rpc.connection import build_error
from oko.io.storage.codec import encode, structure_untrusted
from oko.io.system.timeouts import Timeouts

METHOD_NOT_FOUND = -32601

_BUSY_PING_SECONDS = 2.0  # so that a request to a hung host does not wait for the idle interval too
_MAX_CPU_SHARE = 0.1  # of the event loop, for one host's frames; beyond it they are read more slowly
_CPU_BURST_SECONDS = 2.0
_MIN_FRAME_CPU_SECONDS = 1e-4  # covers the work that a frame causes in other tasks
_MAX_ERROR_CHARACTERS = 20_000


class NotSent(Refusal):
    """No byte of the request was written, so it had no effect."""


class ReplyLost(Refusal):
    """The request may have been executed, and no valid reply has arrived."""


class UnknownMethod(Refusal):
    """The host's service does not have the method."""


class Link:
    """Any task may call it. `run` serves it, and returns once it is closed."""

    def __init__(self, host: str, stream: trio.abc.Stream) -> None:
        self.host = host
        self.close_cause: str | None = None
        self.has_reached_eof = False
        self.notification_handlers: dict[str, Callable[[Any], None]] = {}  # each may raise ValueError
        self._stream = stream
        self._request_ids = count(1)
        self._replies: dict[int, trio.MemorySendChannel[dict[str, Any]]] = {}
        self._unsent_bytes = bytearray()
        self._write_signal = ConditionSignal()
        self._ping_timer = WakeupTimer()
        self._ping_scope = trio.CancelScope()
        self._run_scope = trio.CancelScope()

    async def run(self) -> None:
        try:
            with self._run_scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write_requests)
                    await self._read_frames()
        finally:
            self.close("the link was closed")

    def close(self, cause: str) -> None:
        self.close_cause = self.close_cause or cause
        self._run_scope.cancel()
        for reply_channel in self._replies.values():
            reply_channel.close()

    async def call[R](self, operation: Operation[..., Any, R], request: object) -> R:
        """Raises NotSent, ReplyLost, or the host's refusal. The response is validated, not yet qualified."""
        if self.close_cause:
            raise NotSent(f"{self.host} is not connected ({self.close_cause}), so nothing was sent")
        request_id = next(self._request_ids)
        self._replies[request_id], reply_channel = trio.open_memory_channel[dict[str, Any]](1)
        self._send_frame({"id": request_id, "method": operation.name, "params": request})
        if operation is not PING:
            self._ping_timer.schedule_in(_BUSY_PING_SECONDS)
        try:
            reply = await reply_channel.receive()
            if "error" in reply:
                raise build_host_error(self.host, structure_untrusted(reply["error"], RequestError))
            return structure_untrusted(reply.get("result"), operation.response_type)
        except trio.EndOfChannel:
            raise ReplyLost(f"the link to {self.host} was lost: {self.close_cause}") from None
        except ValueError as error:
            raise build_invalid_reply_error(self.host, error) from error
        finally:
            del self._replies[request_id]

    def notify(self, operation: Operation[..., Any, Any], request: object) -> None:
        if not self.close_cause:
            self._send_frame({"method": operation.name, "params": request})

    async def monitor_liveness(self) -> None:
        """The host's service answers each ping, so this also detects one that hangs behind a working sshd."""
        while not self.close_cause:
            self._ping_timer.schedule_in(Timeouts.host_ping)
            await self._ping_timer.wait()
            with trio.move_on_after(Timeouts.host_reply) as self._ping_scope, suppress(Refusal):
                await self.call(PING, NoParameters())
            if self._ping_scope.cancelled_caught:
                self.close(f"it sent nothing for {Timeouts.host_reply:g} s")

    def _send_frame(self, frame: dict[str, object]) -> None:
        self._unsent_bytes += encode({"jsonrpc": "2.0"} | frame) + b"\n"
        self._write_signal.notify_all()

    async def _write_requests(self) -> None:
        """The only writer, so a cancelled call leaves no half frame. The reader reports a closed pipe."""
        with suppress(trio.BrokenResourceError):
            while await self._write_signal.wait_until(lambda: self._unsent_bytes):
                await self._stream.send_all(data := bytes(self._unsent_bytes[: 1 << 16]))
                del self._unsent_bytes[: len(data)]
                if self._unsent_bytes:  # a ping waits behind a long request, which the host is reading
                    self._extend_ping_deadline()

    async def _read_frames(self) -> None:
        reader, budget_restored_at = FrameReader(), -math.inf
        try:
            async for data in self._stream:
                started_at, frame_count = time.thread_time(), 0
                for frame in reader.read_frames(bytes(data)):
                    self._handle_frame(frame)
                    frame_count += 1
                cpu_seconds = max(time.thread_time() - started_at, frame_count * _MIN_FRAME_CPU_SECONDS)
                now = trio.current_time()
                budget_restored_at = max(budget_restored_at, now) + cpu_seconds / _MAX_CPU_SHARE
                delay_seconds = max(budget_restored_at - now - _CPU_BURST_SECONDS / _MAX_CPU_SHARE, 0)
                self._extend_ping_deadline(delay_seconds)
                if delay_seconds:
                    await trio.sleep(delay_seconds)
        except ValueError as error:
            self.close(f"it sent a frame that Oko does not take: {_format_untrusted(error)}")
        else:
            self.has_reached_eof = True
            self.close("the connection was closed")

    def _extend_ping_deadline(self, extra_seconds: float = 0.0) -> None:
        self._ping_scope.deadline = trio.current_time() + extra_seconds + Timeouts.host_reply

    def _handle_frame(self, frame: dict[str, Any]) -> None:
        """Ignores a request, an unknown notification, and a reply that no call awaits."""
        method, request_id = frame.get("method"), frame.get("id")
        if method is None and request_id is None and "error" in frame:
            raise ValueError(f"an error for no request: {msgspec.json.encode(frame['error']).decode()}")
        if method is None and type(request_id) is int and (reply_channel := self._replies.get(request_id)):
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                reply_channel.send_nowait(frame)
        elif request_id is None and (handler := self.notification_handlers.get(str(method))):
            handler(frame.get("params"))


def sanitize_host_message(host: str, message: str) -> str:
    text = escape_control_characters(message[:_MAX_ERROR_CHARACTERS])
    return f"on {host}: {redirect_quoted_commands(text, host)}"


def build_host_error(host: str, error: RequestError) -> Refusal:
    if error.code == METHOD_NOT_FOUND:
        return UnknownMethod(
            f"{sanitize_host_message(host, error.message)}. Upgrade Oko there, then run "
            f"`oko --host {host} down`, which leaves its agents running"
        )
    return build_error(error.code, sanitize_host_message(host, error.message))


def build_invalid_reply_error(host: str, error: ValueError) -> ReplyLost:
    return ReplyLost(f"the reply of {host} is not valid: {_format_untrusted(error)}")


def _format_untrusted(error: ValueError) -> str:
    return escape_control_characters(truncate_to_line(str(error), 300))
