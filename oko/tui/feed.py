"""The websocket connection to the service, which reconnects by itself."""

import asyncio
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from oko import __version__
from oko.core.errors import Refusal
from oko.io.rpc.connection import OutcomeUnknown, unwrap_result
from oko.tui.model.fleet import Json

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.05, 1.0


class Feed(Protocol):
    async def receive_events(self, on_event: Callable[[Json], None]) -> None:
        """Runs until it is cancelled. A lost connection is the event `{type: "disconnected"}`."""

    async def call(self, method: str, **params: Any) -> Any:
        """Raises Refusal if the service refuses or is disconnected."""


class WebSocketFeed:
    def __init__(self, fetch_url: Callable[[], str]) -> None:
        """`fetch_url` blocks. It is called for each connection, since a URL is valid for one service run."""
        self._fetch_url = fetch_url
        self._socket: ClientConnection | None = None
        self._request_ids = itertools.count(1)
        self._pending_responses: dict[int, asyncio.Future[Json | None]] = {}

    async def receive_events(self, on_event: Callable[[Json], None]) -> None:
        retry_seconds = _MIN_RETRY_SECONDS
        while True:
            with suppress(Refusal, OSError, WebSocketException):
                url = f"{await asyncio.to_thread(self._fetch_url)}&brief=1"
                # No proxy may see the token, and keepalive pings would be a timer at rest.
                socket = await connect(url, proxy=None, ping_interval=None, compression=None, max_size=None)
                retry_seconds = _MIN_RETRY_SECONDS
                await self._read_frames(socket, on_event)
            on_event({"type": "disconnected"})
            await asyncio.sleep(retry_seconds)
            retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)

    async def call(self, method: str, **params: Any) -> Any:
        if self._socket is None:
            raise Refusal(f"the service is disconnected, so {method} was not sent")
        request_id = next(self._request_ids)
        request = {"jsonrpc": "2.0", "oko": __version__, "id": request_id, "method": method, "params": params}
        future = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            with suppress(WebSocketException):  # `_read_frames` then resolves the future
                await self._socket.send(json.dumps(request))
            if (response := await future) is None:
                raise OutcomeUnknown(f"the service disconnected during {method}, so the outcome is unknown")
            return unwrap_result(response)
        finally:
            del self._pending_responses[request_id]

    async def _read_frames(self, socket: ClientConnection, on_event: Callable[[Json], None]) -> None:
        self._socket = socket
        try:
            async for text in socket:
                if "type" in (frame := json.loads(text)):
                    on_event(frame)
                elif (future := self._pending_responses.get(frame["id"])) and not future.done():
                    future.set_result(frame)
                await asyncio.sleep(0)  # buffered frames do not yield, so a key would wait behind a burst
        finally:
            self._socket = None
            socket.transport.abort()  # a closing handshake would wait for a service that may be frozen
            for future in self._pending_responses.values():
                if not future.done():
                    future.set_result(None)
