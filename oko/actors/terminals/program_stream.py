"""A plain program's PTY, which also reports the events from which the program's state is inferred."""

import os
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from oko.actors.terminals.pty_stream import Pty, PtyStream
from oko.core.programs.typed_text import InputMode

_MAX_CANONICAL_LINE_BYTES = 1023 if sys.platform == "darwin" else 4095  # the terminator takes one more
_LOCAL_MODES_INDEX = 3  # in the result of `tcgetattr`


class StreamListener(Protocol):
    def handle_output(self, output: bytes, *, has_bell: bool) -> None: ...

    def handle_resize(self) -> None: ...


class ProgramStream(PtyStream):
    startup_sequence = b""  # the program's modes are unknown, so none is assumed

    def __init__(self, pty: Pty, directory: str, on_change: Callable[[bool], None]) -> None:
        super().__init__(pty, directory, on_change)
        self.listener: StreamListener | None = None
        self._has_bell = False
        self.screen.set_bell_callback(self._record_bell)

    def read_input_mode(self) -> InputMode:
        try:
            local_modes = termios.tcgetattr(self._pty.master)[_LOCAL_MODES_INDEX]
        except termios.error:  # the program has closed its end
            local_modes = termios.ICANON | termios.ECHO
        return InputMode(
            has_bracketed_paste=self.screen.has_bracketed_paste,
            is_canonical=bool(local_modes & termios.ICANON),
            has_echo=bool(local_modes & termios.ECHO),
            max_line_bytes=_MAX_CANONICAL_LINE_BYTES,
        )

    def has_foreground_job(self, leader_pid: int) -> bool:
        """Whether the program has given its terminal to another process group, as a shell does."""
        with suppress(OSError):
            return os.tcgetpgrp(self._pty.master) not in (leader_pid, 0)
        return False

    def _record_bell(self) -> None:
        self._has_bell = True

    def _process_output(self, output: bytes) -> None:
        if output:
            self._has_bell = False
            super()._process_output(output)
            if self.listener:
                self.listener.handle_output(output, has_bell=self._has_bell)

    def _set_window_size(self, columns: int, rows: int) -> None:
        if self.listener:
            self.listener.handle_resize()
        super()._set_window_size(columns, rows)
