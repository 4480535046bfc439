"""Interrupts, on a mock clock. Two Esc at an idle composer would open a menu."""

from contextlib import nullcontext

import pytest
import trio

from oko.actors.terminals.interrupts import interrupt_turn
from oko.core.errors import Refusal
from oko.core.screen_state import Composer, Dialog, DialogKind
from oko.harness.channel import Send
from tests.support.clis import PROFILES
from tests.support.terminals.simulated_terminal import SimulatedTerminal

IDLE, BUSY = Composer(), Composer(busy=True)


@pytest.fixture
def create_terminal(tmp_path):
    return lambda *arguments, **options: SimulatedTerminal(str(tmp_path), *arguments, **options)


@pytest.fixture
async def schedule_call(nursery):
    async def call_later(delay_seconds, function, *arguments):
        await trio.sleep(delay_seconds)
        function(*arguments)

    return lambda *arguments: nursery.start_soon(call_later, *arguments)


def open_call(terminal):
    terminal.activity.turn_open, terminal.activity.running = True, ("call",)


def close_turn(terminal):
    terminal.activity.turn_open = False


def report_state(terminal, **fields):
    terminal.channel.handle_message({"session": "s", **fields})


async def run_interrupt(terminal):
    return await interrupt_turn(terminal.monitor, terminal.monitor.classify_screen())


async def accept_command(terminal, **fields):
    (command,) = await terminal.channel.drain_outgoing()
    report_state(terminal, results={command["id"]: None}, **fields)


@pytest.mark.parametrize("harness", PROFILES)
async def test_no_key_is_pressed_for_a_turn_that_has_ended_before_its_record(
    autojump_clock, create_terminal, schedule_call, harness
):
    open_call(terminal := create_terminal(harness, IDLE))
    schedule_call(2, close_turn, terminal)

    assert not await run_interrupt(terminal)
    assert terminal.pressed_keys == []


async def test_a_turn_with_an_unrecognised_spinner_is_interrupted(
    autojump_clock, create_terminal, schedule_call
):
    open_call(terminal := create_terminal("claude", IDLE))
    schedule_call(4, close_turn, terminal)

    assert await run_interrupt(terminal)
    assert terminal.pressed_keys == [b"\x1b"]


async def test_no_key_is_pressed_at_a_dialog_that_opens_before_the_spinner(
    autojump_clock, create_terminal, schedule_call
):
    open_call(terminal := create_terminal("claude", IDLE))
    schedule_call(1, terminal.draw_screen, Dialog(DialogKind.PERMISSION, "Proceed?"))

    with pytest.raises(Refusal, match="which an interrupt would answer"):
        await run_interrupt(terminal)
    assert terminal.pressed_keys == []


@pytest.mark.parametrize("harness", PROFILES)
@pytest.mark.parametrize("redraw_seconds", [1, 4], ids=["late record", "late redraw"])
async def test_the_key_is_not_repeated_for_a_late_record_or_redraw(
    autojump_clock, create_terminal, schedule_call, harness, redraw_seconds
):
    open_call(terminal := create_terminal(harness, BUSY))
    schedule_call(redraw_seconds, terminal.draw_screen, IDLE)
    schedule_call(4, close_turn, terminal)

    assert await run_interrupt(terminal)
    assert len(terminal.pressed_keys) == 1


@pytest.mark.parametrize("harness", PROFILES)
async def test_the_key_is_repeated_for_a_displayed_turn_unless_it_has_several_esc(
    autojump_clock, create_terminal, schedule_call, harness
):
    terminal = create_terminal(harness, BUSY)
    schedule_call(1, terminal.draw_screen, BUSY)
    schedule_call(4, terminal.draw_screen, IDLE)

    assert await run_interrupt(terminal)

    key = terminal.pressed_keys[0]
    assert terminal.pressed_keys == [key] * (2 if key.count(b"\x1b") == 1 else 1)


@pytest.mark.parametrize(("footer", "key_count"), [(" ◎ Working", 3), (" -- INSERT -- · ◎ Working", 4)])
async def test_copilot_gets_one_more_esc_in_insert_mode(autojump_clock, create_terminal, footer, key_count):
    terminal = create_terminal("copilot", BUSY)
    terminal.screen.lines = ["❯", "───", footer]

    assert terminal.monitor.driver.encode_interrupt(terminal.screen) == b"\x1b[27u" * key_count


async def test_an_interrupted_turn_does_not_wait_for_the_record_of_the_previous_one(
    autojump_clock, create_terminal, nursery
):
    terminal = create_terminal("claude", IDLE, has_channel=True)
    terminal.channel.handle_connect()
    for is_busy in (True, False, True):
        report_state(terminal, busy=is_busy)
    nursery.start_soon(lambda: accept_command(terminal, interruptCount=1))

    assert await run_interrupt(terminal)

    open_call(terminal)  # Claude Code records no end of that turn
    assert terminal.monitor.classify_screen() == IDLE


async def test_a_turn_that_the_channel_has_ended_is_not_interrupted(autojump_clock, create_terminal):
    open_call(terminal := create_terminal("pi", BUSY, has_channel=True))
    terminal.channel.handle_connect()
    for is_busy in (True, False):
        report_state(terminal, busy=is_busy)

    assert not await run_interrupt(terminal)
    assert (terminal.pressed_keys, terminal.monitor.classify_screen()) == ([], IDLE)


@pytest.mark.parametrize("is_redirect", [False, True])
async def test_only_a_pending_redirect_lets_an_interrupt_return_during_a_turn(
    autojump_clock, create_terminal, nursery, is_redirect
):
    terminal = create_terminal("claude", IDLE, has_channel=True)
    terminal.channel.handle_connect()
    nursery.start_soon(lambda: accept_command(terminal, busy=True, pending=["c1"]))
    await terminal.channel.execute_command(Send("c1", "s", "Go.", steer=is_redirect))
    nursery.start_soon(lambda: accept_command(terminal, busy=True, interruptCount=1))

    with nullcontext() if is_redirect else pytest.raises(Refusal, match="a is still at work"):
        assert await run_interrupt(terminal)


@pytest.mark.parametrize("timeout_seconds", [0.25, 2.5, 3])
async def test_an_interrupt_is_refused_after_exactly_its_timeout(
    autojump_clock, create_terminal, monkeypatch, nursery, timeout_seconds
):
    monkeypatch.setenv("OKO_TIMEOUTS", f"key_response={timeout_seconds}")
    terminal = create_terminal("claude", BUSY, has_channel=True)
    terminal.channel.handle_connect()
    report_state(terminal, busy=True)
    nursery.start_soon(lambda: accept_command(terminal, busy=True))

    with pytest.raises(Refusal, match="a is still at work"):
        await run_interrupt(terminal)

    assert trio.current_time() == timeout_seconds
