"""Derives a plain program's state from its reports, its bell, its input and the timing of its output."""

import math
from enum import StrEnum

from attrs import define, evolve, frozen

from oko.core.program_summary import StateBasis

_ECHO_LATENCY_SECONDS = 5.0  # within which the first output after a key or a resize is its echo
_ECHO_SECONDS = 1.0  # for which an echo, a redraw or the prompt after a bell may continue
_ANIMATION_SECONDS = 1.0  # after which output with no new line, such as a spinner, counts as work
_FIRST_OUTPUT_FACTOR = 2.5  # a program may load for longer than `idle_after_seconds` before it prints


class ProgramState(StrEnum):
    WORKING = "working"
    IDLE = "idle"
    BLOCKED = "blocked"

    @classmethod
    def from_osc_state(cls, osc_state: str) -> ProgramState:
        """`done` and `error` end a turn, as `idle` does."""
        return cls(osc_state) if osc_state in cls else cls.IDLE


@frozen(kw_only=True)
class TurnState:
    """The part of a `TurnTracker` that outlives the service. The defaults describe a starting program."""

    state: ProgramState = ProgramState.WORKING
    basis: StateBasis = StateBasis.OUTPUT
    started_count: int = 0
    finished_count: int = 0
    is_in_turn: bool = False  # False while it starts, so that its first prompt finishes no turn
    awaits_end_signal: bool = False  # silence has ended a turn, whose report or bell may yet follow


@define(eq=False)
class TurnTracker:
    """`now` is monotonic. A report outranks the bell, and the bell outranks silence."""

    _idle_after_seconds: float
    turn_state: TurnState
    _last_output_at: float
    _has_output: bool = True
    _burst_started_at: float = -math.inf
    _awaits_echo_until: float = -math.inf
    _echo_until: float = -math.inf

    @property
    def silent_at(self) -> float:
        """When its output counts as silent, unless more arrives."""
        factor = 1.0 if self._has_output else _FIRST_OUTPUT_FACTOR
        return self._last_output_at + factor * self._idle_after_seconds

    def advance_time(self, now: float) -> None:
        if self._is_inferred_working and now >= self.silent_at:
            self._end_turn(StateBasis.SILENCE, is_finished=self.turn_state.is_in_turn)

    def record_echo_source(self, now: float) -> None:
        """For a key that submits nothing, or a resize. The output that follows starts no turn."""
        self._awaits_echo_until = now + _ECHO_LATENCY_SECONDS

    def record_submission(self, now: float) -> None:
        """A report of `working` or `blocked` stays in force, since only the program can revoke it."""
        self._last_output_at, self._has_output = now, True
        self._awaits_echo_until = self._echo_until = -math.inf
        if self.turn_state.state is ProgramState.IDLE or self._is_inferred_working:
            self._start_turn(ProgramState.WORKING, StateBasis.INPUT)

    def record_interrupt(self, now: float) -> None:
        """Ctrl+C may kill the process that would report the turn's end, so silence decides again."""
        self.record_echo_source(now)
        if self.turn_state.state is ProgramState.WORKING:
            self._last_output_at = now
            self._set_state(ProgramState.WORKING, StateBasis.INPUT, is_in_turn=False)

    def record_output(self, now: float, *, has_new_line: bool, has_bell: bool) -> None:
        if now < self._awaits_echo_until:
            self._awaits_echo_until, self._echo_until = -math.inf, now + _ECHO_SECONDS
        is_echo = now < self._echo_until
        if is_echo or now >= self.silent_at:
            self._burst_started_at = now
        self._last_output_at, self._has_output = now, True
        current = self.turn_state
        if is_echo or current.basis.is_reported:
            return
        if has_bell:
            self._echo_until = now + _ECHO_SECONDS
            self._end_turn(StateBasis.BELL, is_finished=current.started_count > 0 or not self._is_starting)
        elif self._is_inferred_working:
            self._set_state(ProgramState.WORKING, StateBasis.OUTPUT, is_in_turn=current.is_in_turn)
        elif has_new_line or now - self._burst_started_at >= _ANIMATION_SECONDS:
            if current.started_count:
                self._start_turn(ProgramState.WORKING, StateBasis.OUTPUT)
            else:  # it has had no input, so this continues its start-up
                self._set_state(ProgramState.WORKING, StateBasis.OUTPUT, is_in_turn=False)

    def record_report(self, state: ProgramState, basis: StateBasis) -> None:
        current = self.turn_state
        if state is ProgramState.IDLE:
            self._end_turn(basis, is_finished=current.is_in_turn or current.awaits_end_signal)
        elif current.is_in_turn or state is ProgramState.BLOCKED:
            self._set_state(state, basis, is_in_turn=current.is_in_turn or current.awaits_end_signal)
        else:
            self._start_turn(state, basis)

    def clear_report(self, now: float) -> None:
        """The program has withdrawn its OSC 7501 status, so its output decides again."""
        if (current := self.turn_state).basis is StateBasis.OSC:
            if current.state is ProgramState.IDLE:
                self._echo_until = now + _ECHO_SECONDS
                self._end_turn(StateBasis.SILENCE, is_finished=False)
            else:
                self._set_state(ProgramState.WORKING, StateBasis.OUTPUT, is_in_turn=current.is_in_turn)

    @property
    def _is_inferred_working(self) -> bool:
        return self.turn_state.state is ProgramState.WORKING and not self.turn_state.basis.is_reported

    @property
    def _is_starting(self) -> bool:
        return self._is_inferred_working and not self.turn_state.is_in_turn

    def _start_turn(self, state: ProgramState, basis: StateBasis) -> None:
        current = self.turn_state
        self.turn_state = TurnState(
            state=state,
            basis=basis,
            started_count=current.started_count + 1,
            finished_count=current.finished_count,
            is_in_turn=True,
        )

    def _end_turn(self, basis: StateBasis, *, is_finished: bool) -> None:
        current = self.turn_state
        self.turn_state = TurnState(
            state=ProgramState.IDLE,
            basis=basis,
            started_count=current.started_count,
            finished_count=current.finished_count + is_finished,
            awaits_end_signal=is_finished and basis is StateBasis.SILENCE,
        )

    def _set_state(self, state: ProgramState, basis: StateBasis, *, is_in_turn: bool) -> None:
        self.turn_state = evolve(
            self.turn_state, state=state, basis=basis, is_in_turn=is_in_turn, awaits_end_signal=False
        )
