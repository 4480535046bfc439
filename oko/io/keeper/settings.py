"""The last service's `OKO_` variables and its model's key, which agents do not inherit.

An agent's `oko` command needs them when no service is up. They may hold a password, so they stay in memory.
"""

import json
import selectors
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

from oko.io.system import sockets
from oko.io.system.environment import SETTINGS_SOCKET
from oko.io.system.home import Home

_SEND_TIMEOUT_SECONDS = 0.5
ACCEPT_RETRY_SECONDS = 0.05


class SettingsServer:
    def __init__(self, home: Home, selector: selectors.BaseSelector) -> None:
        self._path = home.get_path(SETTINGS_SOCKET)
        self._selector = selector
        self._listener: socket.socket | None = None
        self._settings_by_name: dict[str, str] = {}

    def add_settings(self, settings: Mapping[str, str]) -> None:
        self._settings_by_name |= settings

    def publish_settings(self, settings: Mapping[str, str]) -> None:
        """Rebinds the socket, in case its file was removed."""
        self._settings_by_name = dict(settings)
        self.close()
        with suppress(OSError):
            listener = self._listener = sockets.open_listener(self._path)
            listener.setblocking(False)
            self._selector.register(
                listener, selectors.EVENT_READ, lambda: _send_reply(listener, self._settings_by_name)
            )

    def close(self) -> None:
        if self._listener:
            self._selector.unregister(self._listener)
            self._listener.close()
            self._listener = None


def _send_reply(listener: socket.socket, settings: Mapping[str, str]) -> None:
    try:
        peer, _ = listener.accept()
    except OSError:  # no descriptor is free
        time.sleep(ACCEPT_RETRY_SECONDS)
        return
    with peer, suppress(OSError):
        peer.settimeout(_SEND_TIMEOUT_SECONDS)
        peer.sendall(json.dumps(settings).encode())
