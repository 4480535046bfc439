"""The exit statuses of adopted agents, which another process reaps. Linux 6.15 keeps them in a pidfd."""

import fcntl
import os
import select
import selectors
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
lazy import ctypes

_SYS_PIDFD_OPEN = 434  # uv's builds of Python have no `os.pidfd_open`
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")  # its `mask` and `exit_code`
_REAP_TIMEOUT_SECONDS = 3.0  # a container's init may reap late, or never


class AdoptedExitWatcher:
    """Calls `on_exit` with a terminal and its agent's status. On any other system it never does."""

    def __init__(self, selector: selectors.BaseSelector, on_exit: Callable[[str, int], None]) -> None:
        self._on_exit = on_exit
        self._terminals: dict[int, str] = {}  # by pidfd
        self._reap_deadline = 0.0
        if sys.platform == "linux":
            # `selector` would report a pidfd from the exit on, and the status is set only by the reap.
            self._epoll = select.epoll()
            selector.register(self._epoll, selectors.EVENT_READ, self._report_exits)

    def watch_agent(self, terminal: str, pid: int) -> None:
        if sys.platform == "linux":
            with suppress(OSError, ImportError):
                if (pidfd := ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, pid, 0)) >= 0:
                    self._epoll.register(pidfd, select.EPOLLHUP)
                    self._terminals[pidfd] = terminal

    def handle_hangup(self) -> None:
        self._reap_deadline = time.monotonic() + _REAP_TIMEOUT_SECONDS

    @property
    def is_reap_pending(self) -> bool:
        """Whether the keeper must stay for the status of an agent whose PTY has just closed."""
        return bool(self._terminals) and time.monotonic() < self._reap_deadline

    def _report_exits(self) -> None:
        if sys.platform == "linux":
            statuses = {}
            for pidfd, _ in self._epoll.poll(0):
                self._epoll.unregister(pidfd)
                statuses[self._terminals.pop(pidfd)] = _read_exit_status(pidfd)
                os.close(pidfd)
            for terminal, status in statuses.items():
                if status is not None:
                    self._on_exit(terminal, status)


def _read_exit_status(pidfd: int) -> int | None:
    with suppress(OSError):
        reply = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        mask, wait_status = _PIDFD_INFO.unpack(reply)
        if mask & _PIDFD_INFO_EXIT:
            return os.waitstatus_to_exitcode(wait_status)
    return None
