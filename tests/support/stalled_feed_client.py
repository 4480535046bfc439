"""A feed client that subscribes and never reads, like a frozen browser tab."""

import json
import select
import socket
from contextlib import contextmanager

from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.uri import parse_uri


class StalledFeedClient:
    def __init__(self, connection, uri):
        self._connection, self._protocol = connection, ClientProtocol(uri, max_size=None)
        self._protocol.send_request(self._protocol.connect())
        self._flush_output()
        while self._protocol.state is State.CONNECTING:
            self._protocol.receive_data(connection.recv(1))

    def ask(self, method, params, request_id=1):
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        self._protocol.send_text(json.dumps(request).encode())
        self._flush_output()

    def _flush_output(self):
        self._connection.sendall(b"".join(self._protocol.data_to_send()))

    def is_dropped_within(self, seconds):
        """Detects a disconnect without reading: a write to a closed socket triggers a TCP reset."""
        poller = select.poll()
        poller.register(self._connection, select.POLLHUP)
        for _ in range(seconds * 4):
            try:
                self._protocol.send_pong(b"")
                self._flush_output()
            except ConnectionError:
                return True
            if poller.poll(250):
                return True
        return False


@contextmanager
def open_stalled_feed_client(oko, *subscriptions):
    uri = parse_uri(oko.call("service.status")["feed"])
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect((uri.host, uri.port))
        client = StalledFeedClient(connection, uri)
        for agent, stream in subscriptions:
            client.ask("feed.subscribe", {"id": agent, "to": stream})
        yield client
