"""A blocking client of the websocket feed."""

import json
import time
from collections import deque
from contextlib import ExitStack, suppress

from websockets.sync.client import connect

TIMEOUT_SECONDS = 180  # one deadline for the lifetime of a client


class FeedClient:
    def __init__(self, url, **options):
        self._connection = ExitStack()
        self.socket = self._connection.enter_context(
            connect(url, max_size=None, proxy=None, ping_interval=None, close_timeout=1, **options)
        )
        self._pending_events = deque()
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self.snapshot = self._receive_frame("the snapshot")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def receive_event(self, description="an event"):
        return self._pending_events.popleft() if self._pending_events else self._receive_frame(description)

    def skip_event(self, description, timeout_seconds):
        assert time.monotonic() < self._deadline, f"timed out waiting for {description}"
        with suppress(TimeoutError):
            self.socket.recv(timeout_seconds)

    def wait_until(self, predicate, description="the event"):
        while not predicate(event := self.receive_event(description)):
            pass
        return event

    def request(self, method, **params):
        """Returns the full JSON-RPC response. Earlier events are queued for `receive_event`."""
        self.socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        while "jsonrpc" not in (frame := self._receive_frame(method)):
            self._pending_events.append(frame)
        return frame

    def _receive_frame(self, description):
        try:
            return json.loads(self.socket.recv(max(self._deadline - time.monotonic(), 0)))
        except TimeoutError:
            raise AssertionError(f"timed out waiting for {description}") from None
