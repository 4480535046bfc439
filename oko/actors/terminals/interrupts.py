"""Interrupts a turn, by channel or keystrokes. The caller holds `input_lock`.

At an idle composer, two Esc open a menu in most CLIs. So a key is pressed only for a turn that the screen
displays, or that outlasts the transcript's lag.
"""

from collections.abc import Callable

from oko.actors.terminals.channel import generate_command_id
from oko.actors.terminals.key_actions import execute_command, press_key
from oko.actors.terminals.screen_monitor import RECORD_LAG_SECONDS, ScreenMonitor, is_busy, is_idle
from oko.core.errors import Refusal
from oko.core.screen_state import Dialog, ScreenState
from oko.core.text import truncate_to_line
from oko.harness.channel import Interrupt
from oko.io.system.timeouts import Timeouts

_REPEAT_DELAY_SECONDS = 2.0  # longer than any CLI's interval for a double Esc


async def interrupt_turn(monitor: ScreenMonitor, screen_state: ScreenState) -> bool:
    """False if there was no turn to interrupt."""
    name, channel = monitor.launch.name, monitor.channel
    if is_busy(screen_state) and channel.is_idle:  # only the record of the turn's end is missing
        await monitor.poll_until(lambda: is_idle(monitor.classify_screen()), RECORD_LAG_SECONDS)
        return False
    if is_busy(screen_state) and not (channel.is_interruptible or monitor.jobs.is_session_hidden()):
        screen_state = await _wait_for_turn_display(monitor)
    if isinstance(screen_state, Dialog):
        raise Refusal(
            f"{name} is waiting on a dialog ({truncate_to_line(screen_state.text, 160)}), "
            f"which an interrupt would answer; `oko sessions answer {name} deny` does that on purpose"
        )
    if not is_busy(screen_state):
        return False

    initial_state = channel.state if channel.has_pending_redirects else None

    def has_stopped() -> bool:
        current_state, state = monitor.classify_screen(), channel.state
        # A redirect that the turn had not consumed starts the next turn immediately.
        is_in_next_turn = initial_state and state and state.interrupt_count != initial_state.interrupt_count
        return monitor.pty_stream.closed or bool(is_in_next_turn) or is_idle(current_state)

    if channel.is_interruptible:
        await execute_command(monitor, Interrupt(generate_command_id()), f"the interrupt of {name} failed")
        is_stopped = await monitor.poll_until(has_stopped, Timeouts.key_response)
    elif monitor.jobs.is_session_hidden():
        raise Refusal(
            f"only a key interrupts {name} now, and its terminal shows something else than its session"
        )
    else:
        is_stopped = await _interrupt_by_keys(monitor, has_stopped)
    if is_stopped:
        return True
    raise Refusal(f"the interrupt was given, and {name} is still at work; `oko sessions end {name}` ends it")


async def _wait_for_turn_display(monitor: ScreenMonitor) -> ScreenState:
    """A turn that only the transcript or the channel reports may have ended already."""

    def is_decided() -> bool:
        screen_state = monitor.classify_screen()
        return screen_state is not None and (not is_busy(screen_state) or monitor.is_turn_displayed())

    await monitor.poll_until(is_decided, RECORD_LAG_SECONDS)
    return await monitor.wait_for_stable_screen()


async def _interrupt_by_keys(monitor: ScreenMonitor, has_stopped: Callable[[], bool]) -> bool:
    """Returns whether the turn has stopped within `Timeouts.key_response`."""
    driver, pty_stream = monitor.driver, monitor.pty_stream
    await press_key(monitor, driver.encode_interrupt(pty_stream.screen))
    was_read = await monitor.wait_for_input_read()
    timeout_seconds = Timeouts.key_response
    if was_read and driver.repeats_interrupt_key and timeout_seconds > _REPEAT_DELAY_SECONDS:
        if await monitor.poll_until(has_stopped, _REPEAT_DELAY_SECONDS):
            return True
        timeout_seconds -= _REPEAT_DELAY_SECONDS
        # In vim mode, the first Esc only leaves insert mode. A screen that predates that key proves nothing.
        screen_state = await monitor.wait_for_stable_screen()
        is_redrawn = pty_stream.output_at > pty_stream.last_input_at
        if is_redrawn and is_busy(screen_state) and monitor.is_turn_displayed():
            await press_key(monitor, driver.encode_interrupt(pty_stream.screen))
    return await monitor.poll_until(has_stopped, timeout_seconds)
