"""One PTY: its output goes to the screen, the journal and the viewers; its input is written in order."""

import fcntl
import math
import os
import select
import struct
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

import trio
from attrs import define

from oko.actors.runtime import ConditionSignal
from oko.core.limits import MAX_TEXT_BYTES
from oko.io.keeper.reader import PtyReader
from oko.io.terminal.journal import Journal

_MAX_READ_BYTES = 1 << 18  # per read, before yielding to other terminals
_LOW_OUTPUT_BYTES, _HIGH_OUTPUT_BYTES = 8192, 14_000  # a full PTY blocks its writer
_MAX_READ_DELAY_SECONDS, _MIN_READ_DELAY_SECONDS = 0.2, 0.05
# macOS queues 1 KB in each direction, so a frame or a paste crosses the PTY in many small chunks.
_HAS_SMALL_QUEUES = sys.platform == "darwin"
_FULL_QUEUE_BYTES = 1000
_FRAME_DELAY_SECONDS, _PASTE_DELAY_SECONDS = 0.002, 0.02  # batching windows for those output chunks
_CHUNK_TIMEOUT_SECONDS, _EXCHANGE_TIMEOUT_SECONDS = (
    0.0002,
    0.002,
)  # seconds for which a paste may block the event loop
_MIN_EXCHANGE_BYTES = 4096
_ECHO_TIMEOUT_SECONDS, _ECHO_PROBE_KEYS = 0.0005, 4
_MAX_CHUNK_TIMEOUTS = 4  # consecutive; then the agent, not the event loop, limits the paste
_RESIZE_TIMEOUT_SECONDS, _FRAME_COMPLETION_SECONDS = 2.0, 0.15  # waits after a window resize
# Clears the screen, and sets what a CLI sets once at startup: bracketed paste mode and a title.
_STARTUP_SEQUENCE = b"\x1b[H\x1b[2J\x1b[?2004h\x1b]2;Oko\x07"
_MAX_INPUT_BACKLOG_BYTES = 4 * MAX_TEXT_BYTES


@define
class Pty:
    master: int
    tty: str
    reader: PtyReader
    is_adopted: bool = False  # the agent's original keeper has exited, so its exit may not be reported


class PtyStream:
    startup_sequence: ClassVar[bytes] = _STARTUP_SEQUENCE

    def __init__(self, pty: Pty, directory: str, on_change: Callable[[bool], None]) -> None:
        """`on_change` receives whether more output is likely to follow."""
        self._pty = pty
        self._on_change = on_change
        self._journal = Journal(directory)
        self._has_replayed = False
        self.screen = self._journal.replay_screen(self._reply_to_query)
        self._has_replayed = True
        self.activity_signal = ConditionSignal()  # notified on output, and when input is flushed
        self._viewers: list[Callable[[bytes], None]] = []
        self.closed = False
        self.output_at = trio.current_time()
        self.last_input_at = -math.inf
        self._read_buffer = bytearray()  # read from the PTY, and not yet on the screen
        self._is_at_eof = False
        self._was_queue_full = False  # at the last read, so its writer probably has more
        self._write_buffer = bytearray()
        self._input_pending = ConditionSignal()
        self._waiter_count = 0
        self._keys_until_echo_probe = 0
        self._read_delay_scope = trio.CancelScope()
        self._resume_signal = ConditionSignal()
        self._needs_redraw = False
        pty.reader.on_resume = self._handle_resume

    def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._pump_output)
        nursery.start_soon(self._pump_input)
        nursery.start_soon(self._redraw_after_truncation)

    def close(self) -> None:
        self._pty.reader.on_resume = None
        if self._read_buffer:
            self._journal.append_output(bytes(self._read_buffer))
        self._journal.close()
        self.screen.close()

    def __enter__(self) -> None:
        """Inside the `with` block, output is read immediately. Otherwise low-rate output is batched."""
        self._waiter_count += 1
        self._read_delay_scope.cancel()

    def __exit__(self, *_: object) -> None:
        self._waiter_count -= 1

    @property
    def is_viewed(self) -> bool:
        return bool(self._viewers)

    def add_viewer(self, on_output: Callable[[bytes], None]) -> None:
        self._viewers.append(on_output)
        self._read_delay_scope.cancel()

    def remove_viewer(self, on_output: Callable[[bytes], None]) -> None:
        self._viewers.remove(on_output)

    def drain_output(self) -> int:
        """Processes the pending output, and returns its size in bytes."""
        self._read_output()
        output = bytes(self._read_buffer)
        self._read_buffer.clear()
        if self._is_at_eof and not self.closed:
            self.hang_up()
        if output:
            self._process_output(output)
        size = len(output)
        if not self.closed:
            for chunk in self._pty.reader.read_spool():
                self._process_output(chunk)
                size += len(chunk)
        return size

    def hang_up(self) -> None:
        self.closed = True
        self.notify_change()

    def notify_change(self) -> None:
        """For a change that no output accompanies."""
        self.activity_signal.notify_all()
        self._on_change(False)

    def write(self, data: bytes) -> None:
        """Never blocks, so cancellation cannot split a paste, and writes cannot interleave."""
        if len(self._write_buffer) < _MAX_INPUT_BACKLOG_BYTES:
            self._write_buffer += data
            self._flush_input()
            if self._write_buffer:
                self._input_pending.notify_all()

    def press_keys(self, keys: bytes) -> None:
        self.last_input_at = trio.current_time()
        self.write(keys)

    def process_echo(self) -> None:
        """After a viewer's key. Blocks briefly, which costs less than a wake-up of the output task.

        For an agent that echoes more slowly, it tries only at every `_ECHO_PROBE_KEYS`th key.
        """
        self._keys_until_echo_probe -= 1
        if self._keys_until_echo_probe > 0 or self._read_buffer or self.closed:
            return
        self._keys_until_echo_probe, output = _ECHO_PROBE_KEYS, b""
        # The output task handles the end of output, a revoked read, and a descriptor above select's limit.
        with suppress(OSError, ValueError):
            if select.select([self._pty.master], [], [], _ECHO_TIMEOUT_SECONDS)[0]:
                self._keys_until_echo_probe, output = 0, self._pty.reader.read()
        if output:
            self._process_output(output)

    @property
    def is_flushed(self) -> bool:
        """Whether all input is in the PTY, where the service's exit cannot truncate it."""
        return not self._write_buffer

    def is_input_consumed(self) -> bool:
        """Whether the agent has read all that was written to it."""
        if self._write_buffer:
            return False
        with suppress(OSError):
            slave = os.open(self._pty.tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                return not struct.unpack("i", fcntl.ioctl(slave, termios.FIONREAD, bytes(4)))[0]
            finally:
                os.close(slave)
        return True

    def resize_screen(self, columns: int, rows: int) -> None:
        if (columns, rows) != self.screen.size:
            self.drain_output()
            self.screen.resize(columns, rows)
            self._journal.compact_file(self.screen)
            self._set_window_size(columns, rows)

    async def request_redraw(self) -> None:
        """Makes a running CLI redraw its screen."""
        if not self.screen.has_bracketed_paste:
            self._process_output(self.startup_sequence)
        columns, rows = self.screen.size
        with self:
            await self._resize_and_wait(columns - 1, rows)
            await self._resize_and_wait(columns, rows)
        self._journal.compact_file(self.screen)

    async def _resize_and_wait(self, columns: int, rows: int) -> None:
        resized_at = trio.current_time()
        self._set_window_size(columns, rows)
        await self.activity_signal.wait_until(
            lambda: self.output_at > resized_at or self.closed, _RESIZE_TIMEOUT_SECONDS
        )
        await trio.sleep(_FRAME_COMPLETION_SECONDS)

    def truncate_journal(self) -> None:
        columns, rows = self.screen.size
        self._journal.reset_file(columns, rows, self.screen.render_viewport(rows))

    def _set_window_size(self, columns: int, rows: int) -> None:
        with suppress(OSError, termios.error):
            termios.tcsetwinsize(self._pty.master, (rows, columns))

    def _reply_to_query(self, response: bytes) -> None:
        if self._has_replayed:  # queries replayed from the journal are stale
            self.write(response)

    def _read_output(self) -> None:
        while len(self._read_buffer) < _MAX_READ_BYTES and not (self.closed or self._is_at_eof):
            try:
                chunk = self._pty.reader.read()
            except BlockingIOError:
                break
            except OSError:  # once the agent has closed its end, Linux raises EIO and macOS returns EOF
                chunk = b""
            self._is_at_eof, self._was_queue_full = not chunk, len(chunk) >= _FULL_QUEUE_BYTES
            self._read_buffer += chunk

    def _handle_resume(self, is_truncated: bool) -> None:
        self.drain_output()
        self._on_change(False)
        self._needs_redraw |= is_truncated
        self._resume_signal.notify_all()

    async def _redraw_after_truncation(self) -> None:
        while True:
            await self._resume_signal.wait_until(lambda: self._needs_redraw)
            self._needs_redraw = False
            await self.request_redraw()

    async def _wait_for_output(self) -> None:
        await trio.lowlevel.wait_readable(self._pty.master)
        if self._pty.reader.is_spooled:
            await self._resume_signal.wait_until(lambda: not self._pty.reader.is_spooled)

    def _process_output(self, output: bytes) -> None:
        for viewer in self._viewers:  # first, so that an echo waits for neither the journal nor the screen
            viewer(output)
        self._journal.append_output(output)
        self.screen.feed(output)
        if self._journal.is_snapshot_due:
            self._journal.compact_file(self.screen)
        self.output_at = trio.current_time()
        self.activity_signal.notify_all()
        self._on_change(True)

    def _flush_input(self) -> None:
        try:
            del self._write_buffer[: os.write(self._pty.master, self._write_buffer)]
        except BlockingIOError:
            pass
        except OSError:
            self._write_buffer.clear()

    async def _pump_output(self) -> None:
        read_delay_seconds = 0.0
        while not self.closed:
            if not read_delay_seconds:
                await self._wait_for_output()
                if _HAS_SMALL_QUEUES:
                    await self._batch_chunks()
            if not (size := self.drain_output()):
                self._on_change(False)
            is_awaited = self._waiter_count or self._viewers
            if read_delay_seconds := 0.0 if is_awaited else _compute_read_delay(read_delay_seconds, size):
                # All terminals' delays end on the same tick, so one process wake-up serves them all.
                seconds_until_tick = read_delay_seconds - trio.current_time() % read_delay_seconds
                with trio.move_on_after(seconds_until_tick) as self._read_delay_scope:
                    if _HAS_SMALL_QUEUES:
                        await self._buffer_output_while(lambda: len(self._read_buffer) < _HIGH_OUTPUT_BYTES)
                    else:
                        await trio.sleep_forever()

    async def _batch_chunks(self) -> None:
        """Saves a screen update for each chunk of a long frame, and for each redraw during a paste."""
        self._read_output()
        delay_seconds = _PASTE_DELAY_SECONDS if self._write_buffer else _FRAME_DELAY_SECONDS
        with trio.move_on_after(delay_seconds) as self._read_delay_scope:
            await self._buffer_output_while(lambda: self._was_queue_full or bool(self._write_buffer))

    async def _buffer_output_while(self, condition: Callable[[], bool]) -> None:
        """Keeps the PTY empty: a full one blocks the agent's writes, and any output in it blocks its exit."""
        while (
            condition() and len(self._read_buffer) < _MAX_READ_BYTES and not (self.closed or self._is_at_eof)
        ):
            await self._wait_for_output()
            self._read_output()

    async def _pump_input(self) -> None:
        timeout_count = 0
        while not self.closed:
            await self._input_pending.wait_until(lambda: bool(self._write_buffer))
            await trio.lowlevel.wait_writable(self._pty.master)
            self._flush_input()
            is_long_paste = _HAS_SMALL_QUEUES and len(self._write_buffer) >= _MIN_EXCHANGE_BYTES
            if is_long_paste and timeout_count < _MAX_CHUNK_TIMEOUTS:
                timeout_count = 0 if self._exchange_chunks() else timeout_count + 1
                self.drain_output()  # the output task does not wake for what was read there
            if not self._write_buffer:
                timeout_count = 0
                self._read_delay_scope.cancel()
                self.activity_signal.notify_all()

    def _exchange_chunks(self) -> bool:
        """Writes without yielding, which costs more than a chunk. Returns False if nothing was written."""
        master, backlog_bytes = [self._pty.master], len(self._write_buffer)
        deadline = time.monotonic() + _EXCHANGE_TIMEOUT_SECONDS
        with suppress(ValueError):  # select takes no descriptor above 1,023, and macOS's poll takes no device
            while self._write_buffer and not self._is_at_eof and time.monotonic() < deadline:
                readable_fds, writable_fds, _ = select.select(master, master, [], _CHUNK_TIMEOUT_SECONDS)
                if readable_fds:
                    self._read_output()
                if writable_fds:
                    self._flush_input()
                elif not readable_fds:
                    break
        return len(self._write_buffer) < backlog_bytes


def _compute_read_delay(previous_delay_seconds: float, output_bytes: int) -> float:
    """Returns the seconds to batch output for: the longest delay unlikely to block the writer."""
    if not 0 < output_bytes < _HIGH_OUTPUT_BYTES:
        return 0.0
    if output_bytes >= _LOW_OUTPUT_BYTES:
        return previous_delay_seconds / 2 if previous_delay_seconds > _MIN_READ_DELAY_SECONDS else 0.0
    if previous_delay_seconds and output_bytes < _LOW_OUTPUT_BYTES / 2:
        return min(2 * previous_delay_seconds, _MAX_READ_DELAY_SECONDS)
    return previous_delay_seconds or _MAX_READ_DELAY_SECONDS
