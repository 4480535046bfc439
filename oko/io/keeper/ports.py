"""The keeper holds the dashboard's listening sockets, so that no other user can bind their ports.

A service leases them at a socket of their own, which outlasts the keeper's other duties: with no agent and
no service, a keeper releases its lock, and holds only the ports until the next keeper has them.
"""

import os
import selectors
import socket
import time
from contextlib import suppress
from functools import partial

from oko.io.keeper import protocol
from oko.io.keeper.listener import get_file_identity
from oko.io.keeper.protocol import KeeperMessage
from oko.io.keeper.settings import ACCEPT_RETRY_SECONDS
from oko.io.system import sockets
from oko.io.system.home import Home

PORTS_SOCKET = "ports.sock"
DEVICES_FILE = "devices.json"  # exists while a device is signed in

_MAX_PENDING_CLIENTS = 8
_UNAVAILABLE_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\n"
    b"content-type: text/html\r\ncache-control: no-store\r\nconnection: close\r\n\r\n"
    b'<!doctype html><meta name="viewport" content="width=device-width">'
    b'<meta name="color-scheme" content="light dark"><title>Oko is down</title>\n'
    b"<p>Oko is down. <code>oko up</code> starts it, and this page then reloads.</p>\n"
    # A `Refresh` header does not reload a URL that has a fragment.
    b"<script>setTimeout(() => location.reload(), 2000)</script>\n"
)


class PortHolder:
    def __init__(self, home: Home, selector: selectors.BaseSelector) -> None:
        self._home = home
        self._path = home.get_path(PORTS_SOCKET)
        self._selector = selector
        self._held_ports: dict[str, tuple[KeeperMessage, socket.socket]] = {}  # by name
        self._lease_listener: socket.socket | None = None
        self._socket_identity: object = None
        self._leases: list[socket.socket] = []
        self._pending_clients: list[socket.socket] = []

    @property
    def is_needed(self) -> bool:
        """Whether a device depends on these ports, and no later keeper has taken them over."""
        return self._owns_socket_file and os.path.exists(self._home.get_path(DEVICES_FILE))

    def hold_port(self, message: KeeperMessage) -> None:
        """With no descriptor, only releases the port of that name. A lease returns the other keys."""
        name, descriptor = message["name"], message["fd"]
        if held_port := self._held_ports.pop(name, None):
            self._close_socket(held_port[1])
        if descriptor is not None:
            self._held_ports[name] = message, socket.socket(fileno=descriptor)
            self._held_ports[name][1].setblocking(False)
        self.recreate_if_missing()

    def recreate_if_missing(self) -> None:
        if self._held_ports and not self._owns_socket_file:
            with suppress(OSError):
                listener = sockets.open_listener(self._path)
                listener.setblocking(False)
                if self._lease_listener:
                    self._close_socket(self._lease_listener)
                self._lease_listener, self._socket_identity = listener, get_file_identity(self._path)
                self._selector.register(listener, selectors.EVENT_READ, partial(self._grant_lease, listener))

    def update_accepting(self, *, has_service: bool) -> None:
        """Only while no service accepts connections does the keeper answer them, with HTTP 503."""
        should_accept = not (has_service or self._leases)
        for _, listener in self._held_ports.values():
            if should_accept == (listener in self._selector.get_map()):
                continue
            if should_accept:
                self._selector.register(
                    listener, selectors.EVENT_READ, partial(self._accept_client, listener)
                )
            else:
                self._selector.unregister(listener)

    def release_ports(self) -> None:
        while self._held_ports:
            self._close_socket(self._held_ports.popitem()[1][1])

    @property
    def _owns_socket_file(self) -> bool:
        with suppress(OSError):
            return bool(self._socket_identity) and get_file_identity(self._path) == self._socket_identity
        return False

    def _grant_lease(self, listener: socket.socket) -> None:
        """The lease lasts until the peer disconnects."""
        if peer := _accept_peer(listener):
            self._add_peer(peer, self._leases, b"")
            with suppress(OSError):
                for message, held_listener in self._held_ports.values():
                    protocol.send_message(peer, message | {"op": "port"}, held_listener.fileno())
                protocol.send_message(peer, {"op": "leased"})

    def _accept_client(self, listener: socket.socket) -> None:
        if len(self._pending_clients) >= _MAX_PENDING_CLIENTS:
            self._close_socket(self._pending_clients.pop(0))
        if peer := _accept_peer(listener):
            self._add_peer(peer, self._pending_clients, _UNAVAILABLE_RESPONSE)

    def _add_peer(self, peer: socket.socket, peers: list[socket.socket], response: bytes) -> None:
        """Sends `response` and closes `peer` once that is readable. Its bytes are never parsed."""

        def close_peer() -> None:
            with suppress(OSError):
                peer.recv(1 << 16)  # closing with unread data would reset the connection
                peer.send(response)
            peers.remove(peer)
            self._close_socket(peer)

        peers.append(peer)
        self._selector.register(peer, selectors.EVENT_READ, close_peer)

    def _close_socket(self, open_socket: socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(open_socket)
        open_socket.close()


def _accept_peer(listener: socket.socket) -> socket.socket | None:
    try:
        peer, _ = listener.accept()
    except BlockingIOError, ConnectionError:
        return None
    except OSError:  # no descriptor is free
        time.sleep(ACCEPT_RETRY_SECONDS)
        return None
    peer.setblocking(False)
    return peer
