"""Runs a program in a PTY attached to a terminal emulator."""

import os
import select
import subprocess
import sys
import termios
import time
from contextlib import suppress

import psutil

from oko.io.terminal.screen import TerminalScreen
from tests.support.oko import OKO_PATH, TIMEOUT_SECONDS

LOGIN_TTY_SCRIPT = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class PtyTerminal:
    def __init__(self, command, env, cwd, size=(120, 40)):
        self.output = b""
        self._pending_input = bytearray()
        self.screen = TerminalScreen(*size, self._pending_input.extend)
        self.master, self.slave = os.openpty()  # the slave stays open, so an exit causes no read error
        os.set_blocking(self.master, False)
        self.resize(*size)
        self.first_settings = termios.tcgetattr(self.slave)
        command = [sys.executable, "-ISc", LOGIN_TTY_SCRIPT, *map(str, command)]
        self.child = subprocess.Popen(command, stdin=self.slave, cwd=cwd, env=env)

    @classmethod
    def run_oko(cls, oko, *arguments, **options):
        return cls([OKO_PATH, *arguments], oko.env | {"TERM": "xterm-256color"}, oko.project, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.child.poll() is None:
            for process in [*psutil.Process(self.child.pid).children(recursive=True), self.child]:
                with suppress(psutil.Error):
                    process.kill()
        self.child.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, columns, rows):
        self.screen.resize(columns, rows)
        termios.tcsetwinsize(self.master, (rows, columns))

    def write(self, *keys):
        for key in keys:
            self._pending_input += key
            while self._pending_input:
                self.pump_io(1)

    def pump_io(self, timeout_seconds):
        """Writes pending input and reads output. Returns whether any output was read."""
        readable_fds, writable_fds, _ = select.select(
            [self.master], [self.master] * bool(self._pending_input), [], timeout_seconds
        )
        if writable_fds:
            with suppress(BlockingIOError):
                del self._pending_input[: os.write(self.master, self._pending_input)]
        if readable_fds:
            self.screen.feed(output := os.read(self.master, 1 << 16))
            self.output = self.output[-(1 << 20) :] + output
        return bool(readable_fds)

    def wait_until(self, condition, timeout_seconds=TIMEOUT_SECONDS):
        """Evaluates `condition` after each complete frame and at least every 20 ms between frames."""
        deadline = time.monotonic() + timeout_seconds
        while self.screen.is_mid_frame or not (result := condition()):
            assert time.monotonic() < deadline, f"cursor at {self.screen.cursor} of\n{self.screen.get_text()}"
            self.pump_io(0.02)
        return result

    def wait_until_displayed(self, text):
        self.wait_until(lambda: text in self.screen.get_text())

    def wait_for_exit(self):
        self.wait_until(lambda: self.child.poll() is not None)
        while self.pump_io(0):
            pass
        return self.child.returncode
