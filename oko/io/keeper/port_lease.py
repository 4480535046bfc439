"""The other end of `ports.py`: leasing the listening sockets that a keeper holds, and ending its hold."""

import os
import secrets
import socket
from contextlib import suppress
from typing import NamedTuple

from oko.io.keeper import protocol
from oko.io.keeper.ports import DEVICES_FILE, PORTS_SOCKET
from oko.io.system import sockets
from oko.io.system.home import Home

_KEEPER_TIMEOUT_SECONDS = 5.0


class PortListener(NamedTuple):
    id: str  # new at each bind, so an equal id proves that the port was never left open
    port: int
    listener: socket.socket
    revision: int = 0  # of the devices' file, at the last revocation

    @classmethod
    def bind_port(cls, port: int) -> PortListener:
        """On loopback. With `port` 0 the kernel picks one."""
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        return cls(secrets.token_hex(16), listener.getsockname()[1], listener)


class PortLease:
    """While it exists, the keeper accepts no connection on its ports. With no keeper, it has no ports."""

    def __init__(self, home: Home) -> None:
        self.listeners: dict[str, PortListener] = {}  # by name
        self._connection: socket.socket | None = None
        with suppress(OSError, EOFError, ValueError):
            self._connection = sockets.connect_socket(home.get_path(PORTS_SOCKET))
            self._connection.settimeout(_KEEPER_TIMEOUT_SECONDS)
            self._receive_listeners(protocol.MessageReceiver(self._connection))

    def _receive_listeners(self, receiver: protocol.MessageReceiver) -> None:
        while True:
            receiver.receive()
            for message in receiver.drain_messages():
                if message["op"] == "leased":
                    return
                if message["fd"] is not None:
                    listener = socket.socket(fileno=message["fd"])
                    port = listener.getsockname()[1]
                    self.listeners[message["name"]] = PortListener(
                        message["id"], port, listener, message["revision"]
                    )


def release_held_ports(home: Home) -> None:
    """With no service and no agent: signs every device out, and waits until the keeper has exited."""
    with suppress(OSError):
        os.unlink(home.get_path(DEVICES_FILE))
        with sockets.connect_socket(home.get_path(PORTS_SOCKET)) as connection:
            connection.settimeout(_KEEPER_TIMEOUT_SECONDS)
            while connection.recv(1 << 16):  # the kernel closes the descriptors that this skips
                pass
