"""A CLI that is slow to start or to draw is not at a dialog. On a mock clock."""

import pytest
import trio

from oko.core.screen_state import Dialog, DialogKind, StartupScreen
from oko.harness.observation import REDRAW_SECONDS
from tests.support.terminals.simulated_terminal import SimulatedTerminal

UNKNOWN_SCREEN = Dialog(DialogKind.UNKNOWN, "A banner")


async def wait_for_dialog(terminal):
    monitor = terminal.monitor
    return await monitor.poll_until(lambda: isinstance(monitor.classify_screen(), Dialog), 50)


@pytest.mark.parametrize("screen_state", [UNKNOWN_SCREEN, StartupScreen()])
async def test_a_starting_cli_is_at_a_dialog_only_once_it_sleeps(autojump_clock, tmp_path, screen_state):
    terminal = SimulatedTerminal(str(tmp_path), "gemini", screen_state, has_prompted=False)
    terminal.is_runnable = True
    assert not await wait_for_dialog(terminal)

    terminal.is_runnable = False
    await trio.sleep(1)
    assert terminal.monitor.classify_screen() is None
    assert await wait_for_dialog(terminal)


@pytest.mark.parametrize(("has_prompted", "age_seconds"), [(True, 0), (False, 3600)])
async def test_a_runnable_cli_can_be_at_a_dialog_after_its_start(
    autojump_clock, tmp_path, has_prompted, age_seconds
):
    terminal = SimulatedTerminal(str(tmp_path), "gemini", UNKNOWN_SCREEN, has_prompted=has_prompted)
    terminal.is_runnable = True
    terminal.monitor.launch.started_at -= age_seconds

    assert await wait_for_dialog(terminal)


@pytest.mark.parametrize(("is_runnable", "expected_seconds"), [(False, REDRAW_SECONDS), (True, 5)])
async def test_an_unrecognised_screen_gets_more_time_while_the_cli_is_runnable(
    autojump_clock, tmp_path, is_runnable, expected_seconds
):
    terminal = SimulatedTerminal(str(tmp_path), "gemini", UNKNOWN_SCREEN)
    terminal.is_runnable = is_runnable

    assert await wait_for_dialog(terminal)
    assert trio.current_time() == pytest.approx(expected_seconds, abs=0.2)
