"""A `PtyStream` on 1 KB queues. The clock is frozen, so no test can pass by waiting for a timer."""

import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from oko.actors.terminals import pty_stream as console_module
from oko.actors.terminals.pty_stream import Pty, PtyStream
from oko.io.keeper.reader import PtyReader
from oko.io.terminal.journal import Journal
from tests.support.macos import small_pty

pytestmark = [pytest.mark.linux, pytest.mark.timeout(60)]

PASTE_INPUT = b"a" * (64 << 10) + b"\r"


@pytest.fixture
def open_console(tmp_path, monkeypatch):
    """Yields the `PtyStream`, the slave, and a list that grows with each screen update."""
    small_pty.simulate_small_pty(console_module, monkeypatch.setattr)
    master, slave = small_pty.open_small_pty()
    Journal(str(tmp_path)).reset_file(120, 40)

    @asynccontextmanager
    async def open_console():
        screen_updates = []
        stream = PtyStream(
            Pty(master, os.devnull, PtyReader(master, str(tmp_path))), str(tmp_path), screen_updates.append
        )
        async with trio.open_nursery() as nursery:
            stream.start(nursery)
            yield stream, slave_file, screen_updates
            nursery.cancel_scope.cancel()
        stream.close()

    with open(master, "rb", buffering=0), open(slave, "rb", buffering=0) as slave_file:
        yield open_console


@asynccontextmanager
async def start_agent(console, slave):
    agent = await trio.lowlevel.open_process([sys.executable, small_pty.__file__], stdin=slave, stdout=slave)
    try:
        with console:
            await wait_for_text(console, "ready")
            yield agent
    finally:
        agent.kill()
        with trio.CancelScope(shield=True):
            await agent.wait()


async def wait_for_text(stream, text):
    await stream.activity_signal.wait_until(lambda: text in stream.screen.get_text())


async def write_output(slave, data):
    await trio.to_thread.run_sync(small_pty.write_all, data, slave.fileno(), abandon_on_cancel=True)


async def test_batched_output_does_not_block_its_writer(open_console, mock_clock):
    async with open_console() as (stream, slave, screen_updates):
        await write_output(slave, b"first")
        await wait_for_text(stream, "first")

        await write_output(slave, small_pty.FRAME_BYTES * 12 + b"last")

        assert screen_updates == [True]
        stream.drain_output()
        assert "last" in stream.screen.get_text()


async def test_batched_output_reaches_the_screen_when_the_agent_exits(open_console, mock_clock):
    async with open_console() as (stream, slave, _):
        await write_output(slave, b"first")
        await wait_for_text(stream, "first")

        await write_output(slave, b" and last")
        slave.close()

        await stream.activity_signal.wait_until(lambda: stream.closed)
        assert "first and last" in stream.screen.get_text()


async def test_a_long_frame_is_one_screen_update(open_console, mock_clock):
    async with open_console() as (stream, slave, screen_updates):
        with stream:
            await write_output(slave, b"x" * 10 * small_pty.QUEUE_BYTES + b"\r\nlast")
            await wait_for_text(stream, "last")

        assert screen_updates == [True]


@pytest.mark.parametrize(
    "constants",
    [
        {"_CHUNK_TIMEOUT_SECONDS": 30, "_EXCHANGE_TIMEOUT_SECONDS": 30},
        {"_CHUNK_TIMEOUT_SECONDS": 0, "_MAX_CHUNK_TIMEOUTS": 0},
    ],
    ids=["fast agent", "slow agent"],
)
async def test_a_paste_causes_a_bounded_number_of_screen_updates(
    open_console, mock_clock, monkeypatch, constants
):
    for name, value in constants.items():
        monkeypatch.setattr(console_module, name, value)
    async with open_console() as (stream, slave, screen_updates), start_agent(stream, slave):
        screen_updates.clear()

        stream.write(PASTE_INPUT)

        await wait_for_text(stream, f"read {len(PASTE_INPUT)} bytes")
        assert screen_updates.count(True) <= 6  # the agent redrew after each of 65 chunks


async def test_a_paste_to_a_stopped_agent_does_not_block_the_event_loop_and_is_delivered_later(
    open_console, mock_clock
):
    async with open_console() as (stream, slave, _), start_agent(stream, slave) as agent:
        agent.send_signal(signal.SIGSTOP)
        await trio.to_thread.run_sync(os.waitid, os.P_PID, agent.pid, os.WSTOPPED)

        stream.write(PASTE_INPUT)
        await trio.testing.wait_all_tasks_blocked()
        assert not stream.is_flushed

        agent.send_signal(signal.SIGCONT)
        await wait_for_text(stream, f"read {len(PASTE_INPUT)} bytes")
