"""Feeds a plain program's output, input and reports to the rules that infer its state."""

import time
from collections.abc import Callable

import trio
from attrs import evolve

from oko.actors.terminals.program_stream import ProgramStream
from oko.core.program_status import ProgramStatus, StatusReader
from oko.core.program_summary import FinishedTurn, StateBasis
from oko.core.programs.input_line import InputLine, LineEvent, apply_keys
from oko.core.programs.turns import ProgramState, TurnTracker
from oko.core.terminals import LaunchRecord
from oko.io.terminal.program_checkpoint import (
    ProgramCheckpoint,
    load_program_checkpoint,
    save_program_checkpoint,
)
from oko.io.terminal.report_log import read_reports

_TAIL_ROW_COUNT = 20


class ProgramObserver:
    """`on_change` is called when output has changed the state."""

    def __init__(
        self, launch: LaunchRecord, stream: ProgramStream, directory: str, on_change: Callable[[], None]
    ) -> None:
        self._stream, self._directory, self._on_change = stream, directory, on_change
        self._saved_checkpoint = load_program_checkpoint(directory)
        self.checkpoint = self._saved_checkpoint or ProgramCheckpoint()
        has_output = launch.was_bound or any(stream.screen.lines)
        self.turns = TurnTracker(
            launch.idle_after_seconds, self.checkpoint.turn_state, trio.current_time(), has_output
        )
        self.last_active_at = turn.ended_at if (turn := self.checkpoint.finished_turn) else 0.0
        self._status_reader = StatusReader(on_report=self._apply_osc_status)
        status = stream.screen.status
        if (status and status.state) != self.checkpoint.osc_state:  # it was reported while no service ran
            self._apply_osc_status(status)
        stream.listener = self

    @property
    def input_line(self) -> InputLine:
        return self.checkpoint.input_line

    def refresh_state(self) -> None:
        """Applies the pending output and reports, and the time that has passed."""
        self._stream.drain_output()
        self._apply_logged_reports()
        self.turns.advance_time(trio.current_time())
        self._record_turn_change()
        self._save_checkpoint()

    def handle_output(self, output: bytes, *, has_bell: bool) -> None:
        previous_state, self.last_active_at = self.turns.turn_state, time.time()
        self._status_reader.feed(output)
        self.turns.record_output(trio.current_time(), has_new_line=b"\n" in output, has_bell=has_bell)
        if self.turns.turn_state != previous_state:
            self._record_turn_change()
            self._save_checkpoint()
            self._on_change()

    def handle_resize(self) -> None:
        self.turns.record_echo_source(trio.current_time())

    def handle_keys(self, keys: bytes) -> None:
        """Call before `keys` are written."""
        self.refresh_state()
        input_line, event = apply_keys(self.input_line, keys)
        now = trio.current_time()
        if event is LineEvent.SUBMITTED:
            self.turns.record_submission(now)
        elif event is LineEvent.INTERRUPTED:
            self.turns.record_interrupt(now)
        else:
            self.turns.record_echo_source(now)
        self.set_input_line(input_line)

    def handle_typed_text(self, text: str) -> None:
        """Call before Oko writes a message's `text`, without Return, to the empty input line."""
        self.turns.record_echo_source(trio.current_time())
        self.set_input_line(InputLine(length=len(text), is_multi_line="\n" in text))

    def set_input_line(self, input_line: InputLine) -> None:
        """Stores it at once, so that the next service joins no message to it."""
        self.checkpoint = evolve(self.checkpoint, input_line=input_line)
        self._record_turn_change()
        self._save_checkpoint()

    def read_screen_tail(self) -> str:
        return "\n".join(self._stream.screen.get_text().split("\n")[-_TAIL_ROW_COUNT:]).strip("\n")

    def _apply_logged_reports(self) -> None:
        states, offset = read_reports(self._directory, self.checkpoint.report_offset)
        if offset != self.checkpoint.report_offset:
            self.checkpoint, self.last_active_at = evolve(self.checkpoint, report_offset=offset), time.time()
        for state in states:
            self._apply_report(ProgramState(state), StateBasis.REPORT)

    def _apply_osc_status(self, status: ProgramStatus | None) -> None:
        self.checkpoint = evolve(self.checkpoint, osc_state=status.state if status else None)
        if status:
            self._apply_report(ProgramState.from_osc_state(status.state), StateBasis.OSC)
        else:
            self.turns.clear_report(trio.current_time())
            self._record_turn_change()

    def _apply_report(self, state: ProgramState, basis: StateBasis) -> None:
        was_blocked = self.turns.turn_state.state is ProgramState.BLOCKED
        if state is ProgramState.BLOCKED and not was_blocked:
            self.checkpoint = evolve(self.checkpoint, blocked_count=self.checkpoint.blocked_count + 1)
        elif was_blocked and state is ProgramState.WORKING:
            self.checkpoint = evolve(self.checkpoint, input_line=InputLine())  # its prompt took those keys
        self.turns.record_report(state, basis)
        self._record_turn_change()

    def _record_turn_change(self) -> None:
        checkpoint, turn_state = self.checkpoint, self.turns.turn_state
        if turn_state == checkpoint.turn_state:
            return
        if turn_state.started_count != checkpoint.turn_state.started_count:
            checkpoint = evolve(checkpoint, turn_started_at=time.time(), finished_turn=None)
        if turn_state.finished_count != checkpoint.turn_state.finished_count:
            turn = FinishedTurn(time.time(), turn_state.basis, self.read_screen_tail())
            checkpoint = evolve(checkpoint, finished_turn=turn)
        self.checkpoint = evolve(checkpoint, turn_state=turn_state)

    def _save_checkpoint(self) -> None:
        if self.checkpoint != self._saved_checkpoint:
            save_program_checkpoint(self._directory, self.checkpoint)
            self._saved_checkpoint = self.checkpoint
