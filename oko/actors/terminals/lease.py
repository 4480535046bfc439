"""A viewer's terminal, which the service reads and writes through a descriptor that the client has passed."""

import os
import re
import select
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

import trio

_READ_BYTES = 4096


class TerminalLease:
    """It handles only what needs no waiting. For anything else it ends, and the client relays frames again.

    It is not used while the client's socket is readable. So a service that was stopped leaves the terminal
    alone if the client has since exited, or taken its input back.
    """

    def __init__(self, terminal_fd: int, socket_fd: int) -> None:
        """`relay_keys` closes `terminal_fd`."""
        self._terminal_fd = terminal_fd
        self._socket_poll = select.poll()
        self._socket_poll.register(socket_fd, select.POLLIN)
        self._is_echo_pending = False
        self._relay_scope = trio.CancelScope()
        self._is_released = not _is_usable_terminal(terminal_fd)

    def release(self) -> None:
        self._is_released = True
        self._relay_scope.cancel()

    def write_output(self, output: bytes) -> bytes:
        """Never blocks. Returns the bytes that were not written."""
        if not self._is_valid():
            return output
        try:
            written_bytes = os.write(self._terminal_fd, output)
        except OSError:  # the terminal is full or closed
            return output
        if self._is_echo_pending:
            self._is_echo_pending = False
            os.sched_yield()  # the terminal's reader may be queued on this CPU, behind the output's parsing
        return output[written_bytes:]

    async def relay_keys(
        self, local_key_pattern: re.Pattern[bytes], try_write_keys: Callable[[bytes], bool]
    ) -> bytes:
        """Runs until the lease ends. Returns the keys that were read, and are for the client to handle."""
        try:
            with self._relay_scope, suppress(OSError):
                while not self._is_released:
                    await trio.lowlevel.wait_readable(self._terminal_fd)
                    if not self._is_valid():
                        break
                    keys, self._is_echo_pending = os.read(self._terminal_fd, _READ_BYTES), True
                    if not keys or local_key_pattern.search(keys) or not try_write_keys(keys):
                        return keys
            return b""
        finally:
            self._is_released = True
            trio.lowlevel.notify_closing(self._terminal_fd)
            os.close(self._terminal_fd)

    def _is_valid(self) -> bool:
        return not (self._is_released or self._socket_poll.poll(0)) and _is_in_raw_mode(self._terminal_fd)


def _is_in_raw_mode(fd: int) -> bool:
    """False once a shell has the terminal, as after the client got SIGSTOP. A line editor keeps ISIG set."""
    with suppress(termios.error):
        return not termios.tcgetattr(fd)[tty.LFLAG] & termios.ISIG
    return False


def _is_usable_terminal(fd: int) -> bool:
    """False for this process's controlling terminal, where a read in the background would stop it."""
    with suppress(OSError):
        os.tcgetpgrp(fd)
        return False
    return os.isatty(fd) and not os.get_blocking(fd)
