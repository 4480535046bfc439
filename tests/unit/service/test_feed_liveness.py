"""A device's websocket that is half-open, or that closes before its first frame."""

import json
import math
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed

from oko.actors.runtime import Topic
from oko.core.callers import Caller
from oko.io.system.timeouts import Timeouts
from oko.service.transport.terminal_streams import TerminalStreams
from oko.service.transport.websocket import FeedConnection

TEST_TIMEOUT_SECONDS = 1000  # on the mock clock


def build_socket(*, pong_delay=math.inf, request_interval=math.inf):
    async def receive_request():
        await trio.sleep(request_interval)
        return json.dumps({"id": 1, "method": "feed.ping"})

    return SimpleNamespace(
        closed=None,
        ping=partial(trio.sleep, pong_delay),
        get_message=receive_request,
        send_message=AsyncMock(),
    )


def measure_connection_seconds(socket, device_id="phone"):
    """Returns the time on the mock clock for which `socket` is served."""
    connection = FeedConnection(
        socket=socket,
        access=Mock(caller=Caller(device=device_id)),
        broadcaster=SimpleNamespace(events=Topic(), encode_snapshot=lambda _: "{}"),
        feed=Mock(ask=AsyncMock()),
        terminal_streams=TerminalStreams(None),
        **dict.fromkeys(
            ("home", "fleet", "transcripts", "terminals", "resolver", "router", "get_remote_screens")
        ),
    )

    async def serve_client():
        with trio.move_on_after(TEST_TIMEOUT_SECONDS):
            await connection.serve_client(["{}"], is_brief=False)
        return trio.current_time()

    return trio.run(serve_client, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_device_that_answers_no_ping_is_dropped():
    assert measure_connection_seconds(build_socket()) == 2 * Timeouts.liveness


@pytest.mark.parametrize("delay_name", ["pong_delay", "request_interval"])
def test_a_pong_or_a_request_keeps_a_device_connected(delay_name):
    socket = build_socket(**{delay_name: 0.9 * Timeouts.liveness})

    assert measure_connection_seconds(socket) == TEST_TIMEOUT_SECONDS


def test_a_program_with_the_token_need_not_answer_a_ping():
    assert measure_connection_seconds(build_socket(), device_id=None) == TEST_TIMEOUT_SECONDS


def test_a_connection_that_closes_before_its_first_frame_ends_with_no_error():
    socket = build_socket()
    socket.send_message.side_effect = ConnectionClosed(None)

    assert measure_connection_seconds(socket) == 0
