"""Unix sockets at paths of any length. The thin CLI imports this."""

import os
import socket
from collections.abc import Callable
lazy import tempfile

_MAX_ADDRESS_BYTES = 100  # the kernel takes 103 bytes on macOS and 107 on Linux


def connect_socket(path: str) -> socket.socket:
    return _open_socket(socket.socket.connect, path)


def open_listener(path: str) -> socket.socket:
    """The caller holds the lock for `path`, so an existing socket there is stale."""
    if os.path.lexists(path):
        os.unlink(path)
    listener = _open_socket(socket.socket.bind, path)
    os.chmod(path, 0o600)
    listener.listen(1024)
    return listener


def _open_socket(operation: Callable[[socket.socket, str], None], path: str) -> socket.socket:
    unix_socket = socket.socket(socket.AF_UNIX)
    try:
        if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
            operation(unix_socket, path)
        else:
            with tempfile.TemporaryDirectory(dir="/tmp") as short_directory:
                os.symlink(os.path.dirname(os.path.abspath(path)), f"{short_directory}/to")
                operation(unix_socket, f"{short_directory}/to/{os.path.basename(path)}")
    except OSError:
        unix_socket.close()
        raise
    return unix_socket
