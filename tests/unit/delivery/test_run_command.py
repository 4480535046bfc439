"""A CLI's own command that opens an unrecognised screen, on a mock clock."""

from functools import partial
from unittest.mock import AsyncMock, Mock

import trio

from oko.actors.runtime import ConditionSignal
from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.actors.terminals.submitter import TextSubmitter
from oko.core.screen_state import Composer, Dialog, DialogKind
from oko.harness.observation import REDRAW_SECONDS


async def test_a_command_returns_once_an_unrecognised_screen_has_settled(autojump_clock):
    def classify_screen():
        if monitor.pty_stream.write.call_count < 2:  # the paste, then Return
            return Composer(busy=False, draft="/menu")
        return Dialog(DialogKind.UNKNOWN, "A menu") if trio.current_time() >= REDRAW_SECONDS else None

    monitor = Mock(classify_screen=classify_screen, wait_until=ConditionSignal().wait_until)
    monitor.poll_until = partial(ScreenMonitor.poll_until, monitor)
    monitor.pty_stream.closed = False
    monitor.driver.get_insert_key.return_value = monitor.driver.encode_paste.return_value = b""
    monitor.wait_for_submit_delay = AsyncMock()

    await TextSubmitter(monitor, Mock()).run_command("/menu")

    assert REDRAW_SECONDS <= trio.current_time() < 2 * REDRAW_SECONDS
