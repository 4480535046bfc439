"""A channel on which the CLI listens: JSON messages over a WebSocket on a Unix socket."""

from contextlib import suppress

import msgspec
import trio
from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection, wrap_client_stream

from oko.core.limits import MAX_CHANNEL_MESSAGE_BYTES
from oko.io.channels import ChannelEndpoint

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.05, 5.0


async def run_websocket_client(path: str, endpoint: ChannelEndpoint) -> None:
    retry_seconds = _MIN_RETRY_SECONDS
    while True:
        with suppress(
            OSError, ConnectionClosed, HandshakeError, trio.BrokenResourceError, msgspec.DecodeError
        ):
            await _run_connection(path, endpoint)
        await trio.sleep(retry_seconds)
        retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)


async def _run_connection(path: str, endpoint: ChannelEndpoint) -> None:
    async with await trio.open_unix_socket(path) as stream, trio.open_nursery() as nursery:
        websocket = await wrap_client_stream(
            nursery, stream, "localhost", "/", max_message_size=MAX_CHANNEL_MESSAGE_BYTES
        )
        endpoint.handle_connect()
        try:
            nursery.start_soon(_write_messages, websocket, endpoint)
            while True:
                endpoint.handle_message(msgspec.json.decode(await websocket.get_message()))
        finally:
            endpoint.handle_disconnect()


async def _write_messages(websocket: WebSocketConnection, endpoint: ChannelEndpoint) -> None:
    while True:
        for message in await endpoint.drain_outgoing():
            await websocket.send_message(msgspec.json.encode(message).decode())
