"""Request and connection limits of the Unix socket and HTTP listeners."""

import json
import resource
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

from oko import __version__
from oko.core.errors import Refusal
from oko.core.limits import (
    MAX_HTTP_HEAD_BYTES,
    MAX_REQUEST_BYTES,
    MAX_REQUEST_DEPTH,
    MAX_REQUESTS_IN_FLIGHT,
    MAX_WAITS_IN_FLIGHT,
)
from oko.service.transport.rpc import parse_request
from tests.support.polling import poll_until
from tests.support.raw_socket import RawSocketClient

ROLES_REQUEST = {"id": "x", "method": "sessions.roles"}


def get_service_process(oko):
    return psutil.Process(oko.get_json("up")["service"]["pid"])


def send_http_request(url, request):
    """Returns the response bytes received until the server closes the connection."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port), timeout=60) as connection:
        connection.sendall(request.format(host=parts.netloc, query=parts.query).encode())
        return connection.recv(1 << 16, socket.MSG_WAITALL)


@given(st.text(alphabet='\\"[]{},a'), st.integers(0, MAX_REQUEST_DEPTH + 2))
def test_only_brackets_outside_strings_count_as_nesting(text, depth):
    line = f"[{json.dumps(text)}," * depth + json.dumps(text * 40) + "]" * depth

    if depth <= MAX_REQUEST_DEPTH:
        assert parse_request(line) == json.loads(line)
    else:
        with pytest.raises(ValueError, match="nested more than"):
            parse_request(line)


def test_the_socket_implements_json_rpc_and_survives_invalid_requests(oko):
    oko.get_output("up")
    with RawSocketClient(oko) as raw_socket:
        for request, code, cause in (
            (b"{nonsense", -32700, "not JSON"),
            (b'"\xff"', -32700, "not JSON"),
            (b"[" * 1000, -32700, "nested more than"),
            (b"[" + b"[]," * 2_000_000 + b"0]", -32700, "more than 50,000 values"),
            ([1], -32600, "one object"),
            ({"id": 1}, -32600, '"method"'),
            ({"id": 1, "method": "sessions.role"}, -32601, "did you mean sessions.roles"),
            (
                {"id": 1, "method": "new.one", "oko": "9.0"},
                -32601,
                f"is Oko {__version__} and this is Oko 9.0",
            ),
            ({"id": 1, "method": "sessions.roles", "params": {"x" * 1_000_000: 1}}, -32602, "xxx ... xxx"),
        ):
            error = raw_socket.answer(request)["error"]
            assert (error["code"], cause in error["message"]) == (code, True), error
        response = raw_socket.answer(b"\xef\xbb\xbf" + json.dumps(ROLES_REQUEST).encode())
    assert response == {"jsonrpc": "2.0", "id": "x", "result": {"roles": []}}


def test_an_oversized_request_is_refused_by_both_listeners(oko):
    oko.get_output("up")

    with pytest.raises(Refusal, match=f"at most {MAX_REQUEST_BYTES:,} bytes"):
        oko.call("defects.record", title="x" * 2 * MAX_REQUEST_BYTES)
    with oko.open_feed() as feed, pytest.raises(ConnectionClosed, match="1009"):
        feed.request("defects.record", title="x" * MAX_REQUEST_BYTES)
    assert oko.call("defects.list")["defects"] == []


def test_waits_do_not_block_their_connection_and_end_with_it(oko):
    oko.start("a")
    service = get_service_process(oko)
    wait_request = {"id": 1, "method": "sessions.wait", "params": {"ids": ["a"], "until": "attention"}}
    with RawSocketClient(oko) as raw_socket:
        for _ in range(2 * MAX_REQUESTS_IN_FLIGHT):
            raw_socket.send(wait_request)

        for _ in range(2 * MAX_REQUESTS_IN_FLIGHT - MAX_WAITS_IN_FLIGHT):
            assert "requests wait on one connection" in raw_socket.read_reply()["error"]["message"]
        assert "result" in raw_socket.answer(ROLES_REQUEST)

    poll_until(
        lambda: (
            sum(connection.laddr.endswith("oko.sock") for connection in service.net_connections("unix")) <= 2
        )
    )


@pytest.mark.linux
def test_the_connection_limit_of_one_listener_does_not_affect_the_other(oko):
    status = oko.get_json("up")
    psutil.Process(status["service"]["pid"]).rlimit(resource.RLIMIT_NOFILE, (200, 200))
    url, get_request = status["dashboard"], "GET /?{query} HTTP/1.1\r\nHost: {host}\r\n\r\n"

    with ExitStack() as connections:
        for _ in range(250):
            connections.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        assert b"limit of 50 connections" in send_http_request(url, get_request)
        assert oko.call("sessions.roles") == {"roles": []}
    poll_until(lambda: send_http_request(url, get_request).startswith(b"HTTP/1.1 200"))

    with ExitStack() as connections:
        for _ in range(60):
            connections.enter_context(RawSocketClient(oko))
        assert "limit of 50 connections" in oko.run_expecting_error("status")
        assert send_http_request(url, get_request).startswith(b"HTTP/1.1 200")
    poll_until(lambda: oko.run("status").returncode == 0)


def test_an_http_head_is_limited_and_a_body_is_never_parsed_as_a_request(oko):
    url = oko.get_json("up")["dashboard"]
    get_request = "GET /?{query} HTTP/1.1\r\nHost: {host}\r\n"

    assert send_http_request(
        url, f"{get_request}Cookie: {'a' * (MAX_HTTP_HEAD_BYTES - 200)}\r\n\r\n"
    ).startswith(b"HTTP/1.1 200")
    assert f"at most {MAX_HTTP_HEAD_BYTES:,}".encode() in send_http_request(
        url, f"{get_request}Cookie: {'a' * MAX_HTTP_HEAD_BYTES}\r\n\r\n"
    )
    assert send_http_request(url, "\x16\x03\x01\x02\x00\r\n\r\n").startswith(b"HTTP/1.1 400")
    for trailing_data in ("Content-Length: 9\r\n\r\n", f"\r\n{get_request}\r\n"):
        assert b"connection: close" in send_http_request(
            url, f"{get_request}Connection: keep-alive\r\n{trailing_data}"
        )


def test_an_invalid_handshake_is_refused_and_logs_no_error(oko):
    url = oko.get_json("up")["feed"]
    get_request = (
        "GET /feed?{query} HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    )

    for header in ("Sec-WebSocket-Version: 13", "Sec-WebSocket-Extensions: é"):
        assert send_http_request(url, f"{get_request}{header}\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert "ERROR" not in (oko.state / "logs/service.log").read_text()
