"""Types a message into a plain program, once. Nothing can prove that it arrived."""

from contextlib import suppress

import trio
from attrs import define, evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.terminals.delivery_router import DeliveryRouter, UntypeableText
from oko.actors.terminals.delivery_tracker import DeliveryTracker
from oko.actors.terminals.program_monitor import ProgramMonitor
from oko.actors.terminals.screen_monitor import has_draft, is_busy
from oko.actors.terminals.submitter import TextSubmitter
from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.state import DeliveryResult, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.errors import Refusal
from oko.core.keys import RETURN_KEY
from oko.core.programs.input_line import ERASE_LINE_KEY, INTERRUPT_KEY, LINE_END_KEY, InputLine
from oko.core.programs.typed_text import InputMode, build_typed_text, is_operator_text, terminate_last_line
from oko.core.screen_state import Composer, Dialog, ScreenState
from oko.core.text import truncate_to_line
from oko.harness.driver import PASTE_END, PASTE_START
from oko.io.registers import deliveries, work
from oko.io.registers.delivery_recovery import RecoveredDeliveries
from oko.io.storage.config import find_message_refusal
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts

_ECHO_TIMEOUT_SECONDS = 0.25  # a program need not echo its input
_UNCONFIRMED_NOTE = "it was typed once; a plain program has no transcript that could prove its arrival"
_PASSWORD_REASON = "its terminal's echo is off, as at a password prompt"


@define(eq=False, kw_only=True)
class ProgramSubmitter(TextSubmitter):
    _monitor: ProgramMonitor
    _store: RegisterStore
    _home: Home

    async def wait_for_input_ready(self) -> ScreenState:
        """A working program may leave input unread for any time, so that is not awaited."""
        screen_state = self._monitor.classify_screen()
        self._require_unstopped_process()
        return screen_state

    def find_blocking_reason(self, screen_state: ScreenState, text: str) -> str | None:
        if isinstance(screen_state, Dialog):
            cause, name = (
                truncate_to_line(screen_state.text.partition("\n")[0], 160),
                self._monitor.launch.name,
            )
            return f"it waits for a person ({cause}); `oko attach {name}` lets you answer"
        return super().find_blocking_reason(screen_state, text)

    async def load_permitted_record(self, message: OutgoingMessage) -> DeliveryRecord:
        """Every route to the program passes this check, with the stored sender and the current settings."""
        record = await self._store.read(deliveries.get_delivery, message.id)
        if not is_operator_text(record) and (
            reason := find_message_refusal(self._home, self._monitor.launch)
        ):
            raise UntypeableText(reason)
        return evolve(record, text=message.text)

    async def type_message(self, message: OutgoingMessage, composer: Composer) -> DeliveryResult:
        monitor, stream = self._monitor, self._monitor.pty_stream
        try:
            record = await self.load_permitted_record(message)
            screen_state, mode = monitor.classify_screen(), stream.read_input_mode()
            if reason := self.find_blocking_reason(screen_state, message.text) or self._find_stop_reason():
                raise Refusal(reason)
            text = build_typed_text(record, mode)
        except Refusal as refusal:
            return self._build_result(DeliveryEvent.REFUSE, message, str(refusal))
        self._input_log.begin_delivery(message)
        if not (was_drafted := has_draft(screen_state)):
            await self._write_text(message, text, mode)
        if not message.submit:
            return self._build_result(DeliveryEvent.DRAFT, message)
        # A Return that is read together with the text may count as part of a paste.
        has_read_text = mode.is_canonical or await monitor.wait_for_input_read()
        if reason := self._find_stop_reason() or (None if has_read_text else "it did not read the text"):
            cause = f"the text reached terminal {monitor.launch.id} but Return was not pressed: {reason}"
            return self._build_result(DeliveryEvent.STOP_BEFORE_RETURN, message, cause)
        self._input_log.clear_own_draft()
        monitor.press_keys(RETURN_KEY)
        if was_drafted:
            await self._close_drafts(f"it was submitted as {message.id}")
        note = _UNCONFIRMED_NOTE + "; Oko joined the lines that it had added" * (text != message.text)
        return self._build_result(DeliveryEvent.SUBMIT_WITHOUT_PROOF, message, note)

    async def interrupt_turn(self, screen_state: ScreenState) -> bool:
        """Presses Ctrl+C once, since a second one ends many programs. A shell's silent job also gets it."""
        monitor = self._monitor
        if isinstance(screen_state, Dialog):
            raise Refusal(f"{monitor.launch.name}: {self.find_blocking_reason(screen_state, '')}")
        if not (is_busy(screen_state) or monitor.pty_stream.has_foreground_job(monitor.launch.pid)):
            return False
        self._input_log.clear_own_draft()
        monitor.press_keys(INTERRUPT_KEY)
        return True

    async def discard_draft(self, screen_state: ScreenState) -> str | None:
        monitor, name = self._monitor, self._monitor.launch.name
        if isinstance(screen_state, Dialog):
            raise Refusal(f"{name}: {self.find_blocking_reason(screen_state, '')}")
        if not has_draft(screen_state):
            return None
        if monitor.observer.input_line.is_multi_line:
            raise Refusal(
                f"the draft of {name} has several lines, and Oko knows no key that erases them all; "
                f"in most programs, `oko sessions keys {name} ctrl+c` does"
            )
        row = monitor.pty_stream.screen.lines[monitor.pty_stream.screen.cursor[1]]
        monitor.press_keys(LINE_END_KEY + ERASE_LINE_KEY)
        monitor.observer.set_input_line(InputLine())
        return row.strip() or screen_state.draft

    async def _write_text(self, message: OutgoingMessage, text: str, mode: InputMode) -> None:
        observer, stream = self._monitor.observer, self._monitor.pty_stream
        observer.handle_typed_text(text)
        written_at = trio.current_time()
        data = terminate_last_line(text, mode).encode()
        stream.write(PASTE_START + data + PASTE_END if mode.has_bracketed_paste else data)
        await self._monitor.wait_until(lambda: stream.is_flushed or stream.closed, Timeouts.input_read)
        self._input_log.set_own_draft(message)
        await self._monitor.wait_until(
            lambda: stream.output_at > written_at or stream.closed, _ECHO_TIMEOUT_SECONDS
        )

    def _find_stop_reason(self) -> str | None:
        """The reason why no key may be pressed now, whatever is in the input line."""
        screen_state, stream = self._monitor.classify_screen(), self._monitor.pty_stream
        if stream.closed:
            return "it ended"
        if isinstance(screen_state, Dialog):
            return self.find_blocking_reason(screen_state, "")
        return _PASSWORD_REASON if stream.read_input_mode().is_password_prompt else None

    async def _close_drafts(self, reason: str) -> None:
        with suppress(Refusal):  # they then stay `drafted`
            await self._store.write(work.record_cleared_drafts, self._monitor.launch.id, 0, reason)

    def _build_result(
        self, event: DeliveryEvent, message: OutgoingMessage, cause: str | None = None
    ) -> DeliveryResult:
        return build_delivery_result(event, message.id, cause, self._monitor.launch.id)


@frozen
class ProgramRouter(DeliveryRouter):
    _submitter: ProgramSubmitter

    async def adapt_text(self, message: OutgoingMessage, uses_channel: bool) -> OutgoingMessage:
        """Refuses a message before it is held. No prefix could make a text safe, so none is added."""
        await self._submitter.load_permitted_record(message)
        return message


class ProgramTracker(DeliveryTracker):
    def restore_state(self, recovered_deliveries: RecoveredDeliveries) -> None:
        """Return may already have been pressed for an interrupted message, so it is not pressed again."""
        self._input_log.set_own_draft(recovered_deliveries.own_draft)
        stream = self._monitor.pty_stream
        messages = recovered_deliveries.interrupted_messages
        if stream.screen.has_bracketed_paste and any(map(self._may_be_truncated, messages)):
            stream.write(PASTE_END)  # otherwise later keys may join that paste
