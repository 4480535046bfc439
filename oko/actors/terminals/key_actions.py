"""Dialog answers and key presses, by channel or keystrokes. The caller holds `input_lock`."""

from collections.abc import Callable, Generator, Sequence
from itertools import cycle

import trio
from attrs import frozen

from oko.actors.terminals.channel import generate_command_id
from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.core.answers import DialogAnswer, validate_answer
from oko.core.dialog_requests import RequestSource
from oko.core.errors import Refusal
from oko.core.keys import encode_key
from oko.core.screen_state import Composer, Decision, Dialog, DialogKind, ScreenState
from oko.core.terminals import compute_dialog_checksum
from oko.harness.channel import Answer, Command
from oko.harness.driver import PASTE_END, PASTE_START
from oko.harness.screens import ESCAPE_KEY, KITTY_ESCAPE_KEY
from oko.io.agent_state.requests import load_request
from oko.io.system.timeouts import Timeouts

_KEY_TIMEOUT_SECONDS = 0.15  # then a key that caused no output is assumed to be read
_LEFT_KEY, _DELETE_KEY = encode_key("left"), encode_key("delete")
# Ctrl+U, Backspace, Ctrl+K, Delete. Ctrl+C would be quicker, but may end a CLI or deny its dialog.
_ERASE_LINE_KEY, _BACKSPACE_KEY = b"\x15", b"\x7f"
_ERASE_KEYS = (_ERASE_LINE_KEY, _BACKSPACE_KEY, b"\x0b", _DELETE_KEY)
_STARTUP_INPUT_DELAY_SECONDS = 1.0  # a starting CLI discards its pending input
_SELECTION_TIMEOUT_SECONDS = 2.0  # then an arrow key that moved nothing is assumed to be discarded
_PROBE_TEXT = ","


@frozen
class AnswerOutcome:
    dialog: Dialog
    request: str  # its text, with each edit compared with its file before the answer
    has_embedded_text: bool  # the model receives the text with the denial
    should_steer: bool  # the turn continues, and a message can enter it


async def press_keys(monitor: ScreenMonitor, keys: Sequence[bytes]) -> None:
    """Writes each key separately, so that Esc and the next key are not parsed as one sequence."""
    is_reading = True  # False after one timeout, so that a hung agent still gets every key
    for key in keys:
        if is_reading and not monitor.pty_stream.is_input_consumed():
            is_reading = await monitor.wait_for_input_read()
            await trio.sleep(_KEY_TIMEOUT_SECONDS)
        await press_key(monitor, key)


async def press_key(monitor: ScreenMonitor, key: bytes) -> None:
    pty_stream = monitor.pty_stream
    pty_stream.drain_output()
    # Under the kitty keyboard protocol, a lone ESC byte is only the start of a sequence.
    monitor.press_keys(
        KITTY_ESCAPE_KEY if key == ESCAPE_KEY and pty_stream.screen.has_kitty_keyboard else key
    )
    await monitor.wait_until(
        lambda: pty_stream.output_at > pty_stream.last_input_at and pty_stream.is_input_consumed(),
        _KEY_TIMEOUT_SECONDS,
    )


async def execute_command(monitor: ScreenMonitor, command: Command, error_prefix: str) -> None:
    try:
        await monitor.channel.execute_command(command)
    except Refusal as refusal:
        raise Refusal(f"{error_prefix}: {refusal}") from refusal


def require_dialog(
    monitor: ScreenMonitor, screen_state: ScreenState, expected_checksum: str | None
) -> Dialog:
    name = monitor.launch.name
    if not isinstance(screen_state, Dialog):
        raise Refusal(f"{name} shows no dialog, so no key was pressed; `oko sessions screen {name}` shows it")
    if expected_checksum is not None and expected_checksum != compute_dialog_checksum(screen_state):
        raise Refusal(
            f"{name} now shows another dialog, so no key was pressed. It asks:\n{screen_state.text}"
        )
    return screen_state


async def answer_dialog(
    monitor: ScreenMonitor, dialog: Dialog, answer: DialogAnswer, *, can_embed_text: bool
) -> AnswerOutcome:
    """The caller must send `answer.text` as a message, unless the outcome has `has_embedded_text`."""
    name, decision = monitor.launch.name, answer.decision
    validate_answer(name, dialog, answer)
    cwd = (monitor.activity and monitor.activity.cwd) or monitor.launch.cwd
    request = await load_request(RequestSource(dialog, cwd)) if dialog.describe_edits else dialog.text

    def has_closed() -> bool:
        current_state = monitor.classify_screen()
        return monitor.pty_stream.closed or (
            current_state is not None and not dialog.has_same_request(current_state)
        )

    reason = answer.text if can_embed_text and dialog.accepts_reason and decision is Decision.DENY else None
    uses_channel = decision in dialog.channel_decisions if decision else bool(dialog.channel_decisions)
    try:
        if dialog.request_id and uses_channel:
            command = Answer(
                generate_command_id(), dialog.request_id, decision or Decision.ALLOW, reason, answer.answers
            )
            await execute_command(monitor, command, f"the answer to {name} failed")
        else:
            await _answer_by_keys(monitor, dialog, answer, has_closed)
        if not await monitor.wait_until(has_closed, Timeouts.key_response):
            raise Refusal(f"the answer was given, and {name} still shows a dialog that asks:\n{dialog.text}")
    except Refusal as refusal:
        if answer.text and not reason:
            raise Refusal(f"the text was not sent: {refusal}") from refusal
        raise
    continues_turn = decision is Decision.ALLOW or (
        monitor.driver.denial_continues_turn and dialog.kind is DialogKind.PERMISSION
    )
    return AnswerOutcome(
        dialog, request, bool(reason), should_steer=continues_turn and bool(monitor.channel.state)
    )


async def _answer_by_keys(
    monitor: ScreenMonitor, dialog: Dialog, answer: DialogAnswer, has_closed: Callable[[], bool]
) -> None:
    name, is_startup = monitor.launch.name, dialog.kind is DialogKind.STARTUP
    # A channel can report a dialog before it is drawn.
    if not await monitor.wait_until(
        lambda: not monitor.is_composer_displayed() or has_closed(), Timeouts.key_response
    ):
        raise Refusal(f"{name} has not drawn its dialog, so no key was pressed. It asks:\n{dialog.text}")
    delay_seconds = _STARTUP_INPUT_DELAY_SECONDS if is_startup else monitor.driver.dialog_input_delay_seconds
    if (warm_up_seconds := monitor.dialog_opened_at + delay_seconds - trio.current_time()) > 0:
        await monitor.wait_until(has_closed, warm_up_seconds)
    if answer.decision is None:
        keys = monitor.driver.encode_answers(dialog, answer.answers)
    elif is_startup:
        keys = await _move_selection(monitor, dialog, answer.decision)
    else:
        keys = dialog.get_keys(answer.decision)
    for index, key in enumerate(keys):
        await monitor.wait_for_submit_delay()
        await monitor.wait_for_stable_screen()
        if has_closed():  # the remaining keys would go to the next screen
            outcome = "the answer is incomplete" if index else "it was not answered"
            raise Refusal(f"the dialog of {name} has closed, so {outcome}. It asked:\n{dialog.text}")
        await press_key(monitor, key)


async def _move_selection(monitor: ScreenMonitor, dialog: Dialog, decision: Decision) -> Sequence[bytes]:
    """Presses arrow keys until the screen shows the choice as selected. Returns the key that confirms it."""
    deadline = trio.current_time() + Timeouts.key_response + _SELECTION_TIMEOUT_SECONDS
    while trio.current_time() < deadline and await monitor.wait_for_input_read():
        current_state = await monitor.wait_for_stable_screen()
        if not (isinstance(current_state, Dialog) and dialog.has_same_request(current_state)):
            break
        if len(keys := current_state.get_keys(decision)) == 1:
            return keys
        if keys:
            await press_key(monitor, keys[0])
        await monitor.wait_until(
            lambda: monitor.classify_screen() not in (None, current_state),  # noqa: B023 (called immediately)
            _SELECTION_TIMEOUT_SECONDS,
        )
    raise Refusal(
        f"the choice could not be selected in {monitor.launch.name}, so it was not confirmed. "
        f"It asked:\n{dialog.text}"
    )


async def resolve_draft(monitor: ScreenMonitor, screen_state: ScreenState) -> ScreenState:
    """Determines whether the text after a cursor at the start of the composer is a draft.

    A placeholder differs only in colour, so a probe character is pasted and deleted: it hides a placeholder.
    """
    if not isinstance(screen_state, Composer) or not monitor.is_ambiguous(screen_state):
        return screen_state

    def read_composer(*, has_probe: bool) -> Composer | None:
        current_state = monitor.classify_screen()
        if not isinstance(current_state, Composer):
            return None
        content = current_state.draft.lstrip() + current_state.trailing_text
        is_probe_displayed = content != screen_state.trailing_text and content.startswith(_PROBE_TEXT)
        return current_state if is_probe_displayed == has_probe else None

    monitor.pty_stream.write(PASTE_START + _PROBE_TEXT.encode() + PASTE_END)
    if probed_composer := await monitor.wait_until(
        lambda: read_composer(has_probe=True), Timeouts.key_response
    ):
        # Backspace would only move the cursor in vim's normal mode.
        monitor.pty_stream.write(
            (_LEFT_KEY if probed_composer.draft else b"")
            + monitor.driver.get_delete_key(monitor.pty_stream.screen)
        )
        if await monitor.wait_until(lambda: read_composer(has_probe=False), Timeouts.key_response):
            remaining_text = (probed_composer.draft.lstrip() + probed_composer.trailing_text).removeprefix(
                _PROBE_TEXT
            )
            monitor.classify_trailing_text(
                screen_state.trailing_text, is_draft=remaining_text[:1] == screen_state.trailing_text[:1]
            )
            return await monitor.wait_for_stable_screen()
    name = monitor.launch.name
    raise Refusal(
        f"Oko cannot tell whether the message box of {name} is empty; `oko sessions attach {name}` shows it"
    )


def generate_erase_keys() -> Generator[bytes, bool]:
    """Receives whether each key changed the screen, and repeats a key for as long as it does.

    Ctrl+U changes nothing on screen if the next row is identical, so it is retried after each Backspace
    until a retry has no effect.
    """
    should_retry = True
    for key in cycle(_ERASE_KEYS):
        while (yield key):
            if key == _BACKSPACE_KEY and should_retry and (should_retry := (yield _ERASE_LINE_KEY)):
                while (yield _ERASE_LINE_KEY):
                    pass


async def discard_draft(monitor: ScreenMonitor, screen_state: ScreenState) -> str | None:
    """Clears the composer, and returns the draft that it displayed."""
    name = monitor.launch.name
    if not isinstance(screen_state, Composer) or screen_state.busy or not screen_state.is_visible:
        raise Refusal(f"{name} is not idle, so no key was pressed; `oko sessions screen {name}` shows it")
    keys, deadline = generate_erase_keys(), trio.current_time() + Timeouts.discard
    key, previous_state = next(keys), None
    while (
        isinstance(
            current_state := await resolve_draft(monitor, await monitor.wait_for_stable_screen()), Composer
        )
        and current_state.draft
    ):
        if trio.current_time() > deadline:
            raise Refusal(f"the message box of {name} is not empty; `oko sessions attach {name}` shows it")
        key = keys.send(current_state != previous_state) if previous_state else key
        previous_state = current_state
        monitor.press_keys(key)
        await monitor.wait_until(
            lambda: monitor.classify_screen() not in (None, previous_state),  # noqa: B023 (called immediately)
            _KEY_TIMEOUT_SECONDS,
        )
    return screen_state.draft.strip() or None
