"""The HTTP port, from a request's first byte to the websocket's frames, in-process."""

import logging
import re
import traceback
from queue import SimpleQueue
from threading import Thread
from types import SimpleNamespace

import trio
import trio.testing

from fuzz.engine import run_fuzzer
from oko.io.rpc.http import ReplayStream
from oko.io.system.home import Home
from oko.service.in_process import InProcessWiring
from oko.service.sign_in.endpoints import build_local_endpoint
from oko.service.sign_in.ports import WebPorts
from oko.service.transport import websocket

PORT = 7000  # only in the requests
TOKEN = b"0123456789abcdef"
inputs, outcomes = SimpleQueue(), SimpleQueue()


class ScriptedClient(ReplayStream):
    """A client that sends each chunk once the service is idle, and then disconnects."""

    socket = SimpleNamespace(getsockname=lambda: ("127.0.0.1", PORT), getpeername=lambda: ("127.0.0.1", 0))

    def __init__(self, data: bytes) -> None:
        chunks = iter(re.split(rb"(?<=\r\n\r\n)", data))

        async def deliver_chunk():
            await trio.testing.wait_all_tasks_blocked()
            if chunk := next(chunks, b""):
                requests.put_data(chunk)
            else:
                requests.put_eof()

        self.responses, requests = (
            trio.testing.MemorySendStream(),
            trio.testing.MemoryReceiveStream(deliver_chunk),
        )
        super().__init__(trio.StapledStream(self.responses, requests), b"", on_close=lambda: None)


async def serve_inputs() -> None:
    websocket.OPERATIONS = {}  # their handlers have side effects; `fuzz.rpc` covers them
    ports = WebPorts(home := Home.from_environment(), None)
    ports.token = TOKEN.decode()
    ports.local = build_local_endpoint(ports.local.listener._replace(port=PORT))
    ports.start_serving(lambda *_: trio.CancelScope(), lambda *_: None)
    async with InProcessWiring.open(home) as wiring:
        handler = wiring.build_http_handler(ports)
        while True:
            client = ScriptedClient(inputs.get())
            try:
                with trio.fail_after(9):
                    await handler.serve_connection(ports.local, client)
                client.responses.close()
                outcomes.put(client.responses.get_data_nowait())
            except Exception as error:
                traceback.print_exception(error)  # with the members of a group
                outcomes.put(error)


def check_input(data: bytes) -> None:
    inputs.put(data)
    if isinstance(response := outcomes.get(), Exception):
        raise response
    assert not response or response.startswith(b"HTTP/1.1 ")
    if TOKEN not in data:
        assert TOKEN not in response
        assert b"HTTP/1.1 101" not in response
        assert b'"secret"' not in response


class RaisingHandler(logging.Handler):
    def emit(self, record):
        raise AssertionError(self.format(record))


def build_request(target: bytes, *headers: bytes) -> bytes:
    return b"\r\n".join([b"GET %b HTTP/1.1" % target, b"Host: 127.0.0.1:%d" % PORT, *headers, b"", b""])


def build_frame(opcode: int, payload: bytes) -> bytes:
    return bytes([opcode, 0x80 | len(payload), 0, 0, 0, 0]) + payload


KEEP_ALIVE_HEADERS = (
    b"Connection: keep-alive",
    b"Origin: http://localhost:%d" % PORT,
)
UPGRADE = build_request(
    b"/feed",
    b"Connection: Upgrade",
    b"Upgrade: websocket",
    b"Sec-WebSocket-Version: 13",
    b"Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==",
    b"Sec-WebSocket-Extensions: permessage-deflate",
    b"Sec-WebSocket-Protocol: oko, " + TOKEN,
)
PING = b'{"id":1,"method":"feed.ping"}'

logging.getLogger().addHandler(RaisingHandler(logging.ERROR))
Thread(target=trio.run, args=[serve_inputs], daemon=True).start()
run_fuzzer(
    check_input,
    [
        build_request(b"/?token=" + TOKEN),
        build_request(b"/sign-in", b"Oko-Ticket: " + TOKEN, b"Oko-Secret: a").replace(b"GET", b"POST"),
        build_request(b"/?ticket=a%ff", b"Content-Length: 2") + b"ab",
        build_request(b"/proof?device=a&nonce=1", *KEEP_ALIVE_HEADERS)
        + build_request(b"/0/main.js", *KEEP_ALIVE_HEADERS, b"Transfer-Encoding: chunked"),
        UPGRADE + build_frame(0x81, PING) + build_frame(0x89, b"a") + build_frame(0x88, b"\x03\xe8"),
        UPGRADE + build_frame(0x02, PING[:9]) + build_frame(0x80, PING[9:]),
    ],
)
