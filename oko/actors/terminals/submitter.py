"""Delivers one message: pastes it, verifies the composer, presses Return, and checks the transcript."""

import math
from functools import partial

import trio
from attrs import define

from oko.actors.terminals import interrupts, key_actions
from oko.actors.terminals.attempt import ACCEPTED_IN_TURN_REASON, ACCEPTED_UNRECORDED_REASON, DeliveryAttempt
from oko.actors.terminals.screen_monitor import ScreenMonitor, has_draft, is_busy, is_idle
from oko.core.answers import format_answer_hint
from oko.core.delivery.state import COMMAND_ESCAPE_PREFIX, DeliveryResult, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent
from oko.core.errors import Refusal
from oko.core.keys import RETURN_KEY
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState
from oko.core.text import truncate_to_line
from oko.io.system.processes import read_program_version
from oko.io.system.timeouts import Timeouts
from oko.io.terminal.input_log import InputLog

# These bound how long a failure takes to report; a success waits for none of them.
_ECHO_SECONDS = 0.25  # for a user's keystrokes to be displayed
_MAX_PASTE_WAIT_SECONDS = 30.0
_MAX_SUBMIT_ATTEMPTS = 3


@define(eq=False)
class TextSubmitter:
    """The caller must hold `ScreenMonitor.input_lock`."""

    _monitor: ScreenMonitor
    _input_log: InputLog
    _program_version: str | None = None  # queried only when the screen is not recognised

    # Checks before any key

    async def wait_for_input_ready(self) -> ScreenState:
        """Returns the state once earlier keys have taken effect. Refuses if the agent accepts no input."""
        monitor, pty_stream = self._monitor, self._monitor.pty_stream
        if not self._input_log.own_draft and pty_stream.last_input_at == -math.inf:  # no turn was started
            await monitor.wait_for_warm_up()
        self._require_unstopped_process()
        if monitor.has_prompted:
            await monitor.channel.wait_until_connected()
        if not await monitor.wait_for_input_read():
            raise Refusal(f"it did not read its pending PTY input within {Timeouts.input_read:g} s")
        if (echo_seconds := pty_stream.last_input_at + _ECHO_SECONDS - trio.current_time()) > 0:
            await monitor.wait_until(lambda: pty_stream.closed, echo_seconds)
        screen_state = await monitor.wait_for_stable_screen()
        if not _is_recognised(screen_state) and self._program_version is None and not monitor.channel.state:
            self._program_version = await read_program_version(monitor.launch)
            screen_state = await monitor.wait_for_stable_screen()
        monitor.require_running()
        return screen_state

    def _require_unstopped_process(self) -> None:
        self._monitor.require_running()
        if self._monitor.process.is_stopped():
            pid = self._monitor.launch.pid
            raise Refusal(f"its process is stopped by a signal; `kill -CONT -{pid}` continues it")

    def find_blocking_reason(self, screen_state: ScreenState, text: str) -> str | None:
        """Returns the reason why no key may be pressed in `screen_state`, or None."""
        name = self._monitor.launch.name
        if not _is_recognised(screen_state):
            return (
                f"Oko does not recognise the screen of {self._monitor.launch.harness} "
                f"(version: {self._program_version or 'unknown'}), "
                f"so it pressed no key; `oko sessions attach {name}` lets you use it. "
                f"It shows:\n{self._monitor.pty_stream.screen.get_text()}"
            )
        if isinstance(screen_state, Dialog):
            hint = format_answer_hint(name, screen_state)
            return (
                f"it is waiting on a {screen_state.kind} dialog "
                f"({truncate_to_line(screen_state.text, 160)}); answer that with {hint}"
            )
        if has_draft(screen_state) and not self.is_own_draft(screen_state, text):
            own_draft = self._input_log.own_draft
            draft_description = f"the text {own_draft.id}" if own_draft else "someone's draft"
            return (
                f"its message box holds {draft_description} ({truncate_to_line(screen_state.draft, 60)}); "
                f"submit that with `oko sessions keys {name} enter`, "
                f"or discard it with `oko sessions discard {name}`"
            )
        return None

    def is_own_draft(self, composer: Composer, text: str) -> bool:
        own_draft = self._input_log.own_draft
        return (
            own_draft is not None
            and own_draft.text in (text, COMMAND_ESCAPE_PREFIX + text)
            and self._monitor.driver.is_text_displayed(composer, own_draft.text)
        )

    def composer_contains(self, message: OutgoingMessage) -> bool:
        """Whether the agent has read all input, and is idle with exactly `message` in its composer."""
        monitor = self._monitor
        if not monitor.pty_stream.is_input_consumed():
            return False
        screen_state = monitor.classify_screen()
        return is_idle(screen_state) and monitor.driver.is_text_displayed(screen_state, message.text)

    # Messages

    async def type_message(self, message: OutgoingMessage, composer: Composer) -> DeliveryResult:
        """If `composer` is busy, submits with the harness's `steer_key`, never with Return."""
        monitor, attempt = self._monitor, self._begin_attempt(message)
        steer_key = monitor.driver.steer_key if composer.busy and message.submit else None
        if not composer.draft:
            self._write_paste(message.text)
        if is_fully_written := monitor.pty_stream.is_flushed:
            self._input_log.set_own_draft(message)
        blocking_reason = await self._wait_for_paste(
            message.text, requires_idle=message.submit and not steer_key
        )
        if not is_fully_written and monitor.pty_stream.is_flushed:
            self._input_log.set_own_draft(message)
        if blocking_reason and not message.submit:
            return attempt.build_unknown_result(
                f"the draft was not seen in the message box: {blocking_reason}"
            )
        if blocking_reason:
            reason = f"the text reached terminal {monitor.launch.id} but Return was not pressed"
            return attempt.build_result(DeliveryEvent.STOP_BEFORE_RETURN, f"{reason}: {blocking_reason}")
        if not message.submit:
            return attempt.build_result(DeliveryEvent.DRAFT)
        # Nothing is awaited between the last screen check and the key press.
        if steer_key:
            return await self._submit_during_turn(attempt, steer_key)
        return await self._submit_and_verify(attempt, RETURN_KEY)

    async def resubmit_message(self, message: OutgoingMessage) -> DeliveryResult:
        """Submits a message that a crash or a dialog left in the composer, as the caller verified."""
        return await self._submit_and_verify(self._begin_attempt(message), self._retry_key)

    def _write_paste(self, text: str) -> None:
        driver, pty_stream = self._monitor.driver, self._monitor.pty_stream
        pty_stream.write(driver.get_insert_key(pty_stream.screen) + driver.encode_paste(text))

    def _begin_attempt(self, message: OutgoingMessage) -> DeliveryAttempt:
        self._input_log.begin_delivery(message)
        return DeliveryAttempt(message, self._monitor)

    async def _wait_for_paste(self, text: str, *, requires_idle: bool) -> str | None:
        """Returns None once a key would only submit `text`. Otherwise returns the blocking reason."""
        monitor = self._monitor
        deadline = trio.current_time() + _MAX_PASTE_WAIT_SECONDS

        def is_ready(screen_state: ScreenState | None) -> bool:
            return not (requires_idle and is_busy(screen_state)) and self._is_text_displayed(
                screen_state, text
            )

        def has_settled() -> bool:
            screen_state = monitor.classify_screen()
            return is_ready(screen_state) or monitor.pty_stream.closed or isinstance(screen_state, Dialog)

        while True:
            is_settled = await monitor.wait_until(has_settled, Timeouts.paste)
            if is_settled:
                await monitor.wait_for_submit_delay()
            screen_state = monitor.classify_screen()
            if monitor.pty_stream.closed:
                return "it ended"
            if isinstance(screen_state, Dialog):
                return f"a dialog opened ({truncate_to_line(screen_state.text, 160)})"
            if is_ready(screen_state):
                return None
            if not is_settled and self._is_text_displayed(screen_state, text):
                return "a turn began meanwhile, and might open a dialog"
            is_stalled = not is_settled and monitor.quiet_seconds >= Timeouts.paste / 2
            if is_stalled or trio.current_time() > deadline:
                return "its message box did not show the text in time"

    async def _submit_and_verify(self, attempt: DeliveryAttempt, key: bytes) -> DeliveryResult:
        monitor = self._monitor
        for attempt_index in range(_MAX_SUBMIT_ATTEMPTS):
            if attempt_index == 0 or self.composer_contains(attempt.message):
                monitor.pty_stream.write(self._retry_key if attempt_index else key)
            if result := await attempt.wait_for_proof():
                return result
            if attempt.has_other_message:
                reason = "its transcript gained a message that is not this whole text; it is not typed again"
                return attempt.build_unknown_result(reason)
            is_last_attempt = attempt_index == _MAX_SUBMIT_ATTEMPTS - 1
            if (monitor.driver.defers_transcript_writes or is_last_attempt) and self._is_processing_message():
                return attempt.build_result(DeliveryEvent.ACCEPT, ACCEPTED_UNRECORDED_REASON)
        if has_draft(monitor.classify_screen()):
            reason = (
                "Return left the text in the message box, as when that key is rebound or a hook blocks it"
            )
        else:
            reason = "Return was pressed, but the text has not appeared in its transcript"
        return attempt.build_unknown_result(reason, quote_screen=True)

    async def _submit_during_turn(self, attempt: DeliveryAttempt, key: bytes) -> DeliveryResult:
        monitor, message = self._monitor, attempt.message
        monitor.pty_stream.write(key)
        self._input_log.is_submit_pending = True
        await monitor.wait_until(lambda: self._is_removed_from_composer(message.text), Timeouts.paste)
        screen_state = monitor.classify_screen()
        if isinstance(screen_state, Composer) and not screen_state.draft:
            if not screen_state.busy and (result := await attempt.wait_for_proof()):
                return result
            return attempt.build_result(DeliveryEvent.ACCEPT, ACCEPTED_IN_TURN_REASON)
        failure = "a dialog opened" if isinstance(screen_state, Dialog) else "its message box did not empty"
        reason = (
            f"{failure} as the text was submitted; if it is still there, it is resubmitted after the turn"
        )
        return attempt.build_unknown_result(reason)

    @property
    def _retry_key(self) -> bytes:
        """A hung agent's screen is stale, so a key that answers no dialog is preferred to Return."""
        return self._monitor.driver.steer_key or RETURN_KEY

    def _is_processing_message(self) -> bool:
        screen_state = self._monitor.classify_screen()
        if isinstance(screen_state, Dialog):
            return self._monitor.driver.defers_transcript_writes and self._monitor.activity is None
        return is_busy(screen_state) and not screen_state.draft

    def _is_removed_from_composer(self, text: str) -> bool:
        screen_state = self._monitor.classify_screen()
        is_displayed = self._is_text_displayed(screen_state, text)
        return self._monitor.pty_stream.closed or (screen_state is not None and not is_displayed)

    def _is_text_displayed(self, screen_state: ScreenState | None, text: str) -> bool:
        driver = self._monitor.driver
        is_displayed = driver.is_command_displayed if text.startswith("/") else driver.is_text_displayed
        return isinstance(screen_state, Composer) and is_displayed(screen_state, text)

    # Other input

    async def interrupt_turn(self, screen_state: ScreenState) -> bool:
        """False if there was no turn to interrupt."""
        was_interrupted = await interrupts.interrupt_turn(self._monitor, screen_state)
        if was_interrupted and isinstance(screen_state, Composer) and not screen_state.draft:
            await self._clear_returned_text()
        return was_interrupted

    async def discard_draft(self, screen_state: ScreenState) -> str | None:
        return await key_actions.discard_draft(self._monitor, screen_state)

    async def _clear_returned_text(self) -> None:
        """An early interrupt makes Claude Code restore an already recorded message to the composer."""
        monitor, own_draft = self._monitor, self._input_log.own_draft
        received_messages = monitor.activity.received if monitor.activity else ()
        is_recorded = (
            own_draft and received_messages and received_messages[-1].fingerprint == own_draft.fingerprint
        )
        if is_recorded and is_idle(screen_state := await monitor.wait_for_stable_screen()):
            await key_actions.discard_draft(monitor, screen_state)

    async def run_command(self, command: str) -> None:
        """Types a harness's own command into an idle, empty composer."""
        monitor = self._monitor
        self._write_paste(command)
        if blocking_reason := await self._wait_for_paste(command, requires_idle=True):
            raise Refusal(f"{command} was typed, but Return was not pressed: {blocking_reason}")
        monitor.pty_stream.write(RETURN_KEY)
        if not await self._wait_until_command_accepted(command) and self._is_idle_with_command(command):
            monitor.pty_stream.write(RETURN_KEY)  # the first one only accepted a completion
        if not await self._wait_until_command_accepted(command):
            raise Refusal(
                f"{monitor.launch.harness} did not take {command}, which is still in its message box; "
                f"`oko sessions discard {monitor.launch.name}` discards it. "
                f"It shows:\n{monitor.pty_stream.screen.get_text()}"
            )

    async def _wait_until_command_accepted(self, command: str) -> bool:
        """Polls, since an unrecognised screen is classified only after a delay, with no further output."""
        return await self._monitor.poll_until(
            partial(self._is_removed_from_composer, command), Timeouts.paste
        )

    def _is_idle_with_command(self, command: str) -> bool:
        is_waiting = is_idle(self._monitor.classify_screen()) and self._monitor.pty_stream.is_input_consumed()
        return is_waiting and not self._is_removed_from_composer(command)


def _is_recognised(screen_state: ScreenState) -> bool:
    if isinstance(screen_state, Composer):
        return screen_state.is_visible
    return not (isinstance(screen_state, Dialog) and screen_state.kind is DialogKind.UNKNOWN)
