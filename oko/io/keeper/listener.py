"""The keeper's lock file, which shows that it is running, and its listening socket."""

import os
from contextlib import suppress

from oko.io.system import sockets
from oko.io.system.files import lock_file
from oko.io.system.home import Home

LOCK_FILE = "keeper.lock"


class KeeperListener:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = lock_file(home.get_path(LOCK_FILE), timeout_seconds=2.0)
        self._open_listener()

    def recreate_if_missing(self) -> None:
        """Recreates a removed or replaced lock or socket file, which a service needs to find the agents."""
        with suppress(OSError):  # as when another keeper holds the lock; the next call retries
            if get_file_identity(self._home.get_path(LOCK_FILE)) != get_file_identity(self._lock.fileno()):
                self._lock = lock_file(self._home.get_path(LOCK_FILE))
            if get_file_identity(self._home.keeper_socket_path) != self._socket_identity:
                stale_listener = self.listener
                self._open_listener()
                stale_listener.close()

    def close(self) -> None:
        """Lets another keeper start."""
        self.listener.close()
        self._lock.close()

    def _open_listener(self) -> None:
        self.listener = sockets.open_listener(self._home.keeper_socket_path)
        self._socket_identity = get_file_identity(self._home.keeper_socket_path)


def get_file_identity(file: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mode
