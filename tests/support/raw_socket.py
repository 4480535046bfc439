"""A raw client of the service's Unix socket."""

import json

from oko.io.system import sockets

TIMEOUT_SECONDS = 60


class RawSocketClient:
    def __init__(self, oko, timeout_seconds=TIMEOUT_SECONDS):
        self.socket = sockets.connect_socket(str(oko.state / "oko.sock"))
        self.socket.settimeout(timeout_seconds)
        self._reply_file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reply_file.close()
        self.socket.close()

    def send(self, request):
        self.socket.sendall(
            (request if isinstance(request, bytes) else json.dumps(request).encode()) + b"\r\n"
        )

    def read_reply(self):
        return json.loads(self._reply_file.readline())

    def answer(self, request):
        self.send(request)
        return self.read_reply()
