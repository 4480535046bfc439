"""The far end of a link: copies bytes between stdio and the service's socket. The thin CLI imports this."""

import os
import threading
from contextlib import suppress

_CHUNK_BYTES = 1 << 16


def relay_stdio(socket_descriptor: int) -> None:
    """Returns when either side closes. The service completes the requests that it has read."""
    has_ended = threading.Event()

    def copy_bytes(source: int, destination: int) -> None:
        with suppress(OSError):
            while data := os.read(source, _CHUNK_BYTES):
                while data:
                    data = data[os.write(destination, data) :]
        has_ended.set()

    for descriptors in ((0, socket_descriptor), (socket_descriptor, 1)):
        threading.Thread(target=copy_bytes, args=descriptors, daemon=True).start()
    has_ended.wait()
