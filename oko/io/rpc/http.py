"""Minimal HTTP for the dashboard and the feed's handshake: bodiless requests, and complete responses."""

from collections.abc import Callable, Mapping, Sequence, Set
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11
import trio
from attrs import define, field, frozen

from oko.core.limits import MAX_HTTP_HEAD_BYTES
from oko.io.system.timeouts import Timeouts


class HttpRejectedError(Exception):
    def __init__(self, status: HTTPStatus, cause: str, headers: Mapping[str, str] = frozendict()) -> None:
        super().__init__(cause)
        self.status = status
        self._headers = headers

    @property
    def response(self) -> bytes:
        body = f"{self}\n".encode()
        headers = {"content-type": "text/plain", "connection": "close", **self._headers}
        return build_response_head(self.status, body, headers) + body


@frozen
class HttpRequest:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Sequence[tuple[bytes, bytes]]
    consumed_bytes: bytes  # the bytes consumed from the stream
    is_complete: bool  # no body, and no trailing data

    def get_header_values(self, header: str) -> list[str]:
        return [value.decode("latin-1") for name, value in self.headers if name == header.encode()]

    def get_header(self, header: str) -> str:
        """The first value, or an empty string."""
        return next(iter(self.get_header_values(header)), "")

    def get_header_items(self, header: str) -> list[str]:
        return [item.strip() for value in self.get_header_values(header) for item in value.split(",")]

    @property
    def is_keep_alive(self) -> bool:
        """Browsers request keep-alive, and send the next request only after a response."""
        return self.is_complete and "keep-alive" in map(str.lower, self.get_header_items("connection"))

    @property
    def protocols(self) -> list[str]:
        return self.get_header_items("sec-websocket-protocol")

    def check_host_and_origin(self, hosts: Set[str], origins: Set[str]) -> None:
        """Checks Host and Origin, because any web page can make the browser connect to loopback."""
        if [host.lower() in hosts for host in self.get_header_values("host")] != [True]:
            raise HttpRejectedError(HTTPStatus.FORBIDDEN, f"the Host must be {' or '.join(sorted(hosts))}")
        if any(origin.lower() not in origins for origin in self.get_header_values("origin")):
            raise HttpRejectedError(HTTPStatus.FORBIDDEN, "pages from other origins may not connect")


async def read_request_head(stream: trio.abc.ReceiveStream) -> HttpRequest | None:
    """None if the client disconnects, or sends no request before the timeout."""
    parser, consumed_bytes = (
        h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HTTP_HEAD_BYTES - 1),
        b"",
    )
    try:
        with trio.fail_after(Timeouts.network):
            while (event := parser.next_event()) is h11.NEED_DATA:
                consumed_bytes += (
                    data := await stream.receive_some(MAX_HTTP_HEAD_BYTES - len(consumed_bytes))
                )
                parser.receive_data(bytes(data))
    except h11.RemoteProtocolError as error:
        reason = "the request is not valid HTTP"
        if len(consumed_bytes) >= MAX_HTTP_HEAD_BYTES:
            reason = f"a request's head is at most {MAX_HTTP_HEAD_BYTES:,} bytes"
        raise HttpRejectedError(HTTPStatus(error.error_status_hint), reason) from error
    except trio.TooSlowError:
        return None
    if not isinstance(event, h11.Request):
        return None
    path, _, query = event.target.decode("latin-1").partition("?")
    is_complete = not parser.trailing_data[0] and isinstance(parser.next_event(), h11.EndOfMessage)
    return HttpRequest(
        event.method.decode(), path, dict(parse_qsl(query)), list(event.headers), consumed_bytes, is_complete
    )


def build_response_head(status: HTTPStatus, body: bytes, headers: Mapping[str, str]) -> bytes:
    fixed_headers = {"content-length": str(len(body)), "x-content-type-options": "nosniff"}
    headers = {"cache-control": "no-store", **headers, **fixed_headers}
    lines = (f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{''.join(lines)}\r\n".encode()


async def send_response(stream: trio.abc.SendStream, response: bytes) -> bool:
    """False if the client does not read `response` before the timeout."""
    with trio.move_on_after(Timeouts.network) as cancel_scope:
        await stream.send_all(response)
    return not cancel_scope.cancelled_caught


@define(eq=False)
class ReplayStream(trio.abc.Stream):
    """A stream that first replays the bytes already read from it."""

    _stream: trio.abc.Stream
    _buffer: bytes = field(repr=False)
    _on_close: Callable[[], object]

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if not self._buffer:
            return bytes(await self._stream.receive_some(max_bytes))
        await trio.lowlevel.checkpoint()
        data = self._buffer[:max_bytes]
        self._buffer = self._buffer[len(data) :]
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self._on_close()
        await self._stream.aclose()
