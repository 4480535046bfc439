"""The lock and the socket that make one process the service of a state directory."""

import os
import socket
from contextlib import suppress
from io import FileIO

from oko.core.errors import Refusal
from oko.io.system import sockets
from oko.io.system.files import lock_file
from oko.io.system.home import Home

_LOCK_TIMEOUT_SECONDS = 0.1  # a command that tests the lock holds it briefly


class ServiceAlreadyRunningError(Refusal):
    def __init__(self, home: Home) -> None:
        super().__init__(f"an Oko service already runs for {home.directory}")


class ServiceLock:
    """Raises ServiceAlreadyRunningError, or OSError."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._directory_stat = os.stat(home.ensure_directory())
        self._lock = self._acquire_lock(_LOCK_TIMEOUT_SECONDS)
        self._socket: os.stat_result | None = None
        with suppress(OSError), sockets.connect_socket(home.socket_path):
            raise ServiceAlreadyRunningError(home)  # and its lock file was removed

    @property
    def has_directory(self) -> bool:
        return _is_same_file(self._home.directory, self._directory_stat)

    def listen(self) -> socket.socket:
        listener = sockets.open_listener(self._home.socket_path)
        self._socket = os.stat(self._home.socket_path)
        return listener

    def recreate_if_missing(self) -> socket.socket | None:
        """Recreates a removed or replaced lock or socket file. Returns the new listener, if any."""
        has_socket = _is_same_file(self._home.socket_path, self._socket)
        if not _is_same_file(self._lock.name, os.fstat(self._lock.fileno())):
            self._home.ensure_directory()
            try:
                stale_lock, self._lock = self._lock, self._acquire_lock(0)
                stale_lock.close()
            except ServiceAlreadyRunningError:
                if not has_socket:  # otherwise the other service connects to this one, and exits
                    raise
        return None if has_socket else self.listen()

    def remove_socket(self) -> None:
        with suppress(OSError):
            if _is_same_file(self._home.socket_path, self._socket):
                os.unlink(self._home.socket_path)

    def _acquire_lock(self, timeout_seconds: float) -> FileIO:
        try:
            return lock_file(self._home.get_path("service.lock"), timeout_seconds)
        except BlockingIOError:
            raise ServiceAlreadyRunningError(self._home) from None


def _is_same_file(path: str, expected_stat: os.stat_result | None) -> bool:
    try:
        return expected_stat is not None and os.path.samestat(os.stat(path), expected_stat)
    except OSError:
        return False
