"""A plain program's inferred state, as the screen state that the other parts of its terminal expect."""

import logging
import math
import os

import trio
from attrs import define

from oko.actors.terminals.program_observer import ProgramObserver
from oko.actors.terminals.program_stream import ProgramStream
from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.core.program_summary import ProgramSummary, StateBasis
from oko.core.programs.turns import ProgramState
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState
from oko.io.terminal.report_log import drain_wakeup_fifo, open_wakeup_fifo

_STARTUP_FACTOR = 5  # times `idle_after_seconds`; then a program that is never silent counts as started
_DRAFT_PLACEHOLDER = "keys that were typed and not submitted"
_MIN_RECHECK_SECONDS = 0.05

log = logging.getLogger(__name__)


@define(eq=False, slots=False)
class ProgramMonitor(ScreenMonitor):
    pty_stream: ProgramStream
    observer: ProgramObserver

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self._started_by = trio.current_time() + _STARTUP_FACTOR * self.launch.idle_after_seconds
        self._is_at_password_prompt = False

    async def run(self) -> None:
        """Wakes for each `oko report`."""
        try:
            descriptor = open_wakeup_fifo(self.process.terminal_directory)
        except OSError as error:
            log.warning("%s: `oko report` takes effect only at the next check: %s", self.launch.name, error)
            return
        try:
            while True:
                await trio.lowlevel.wait_readable(descriptor)
                drain_wakeup_fifo(descriptor)
                self.pty_stream.notify_change()
        finally:
            os.close(descriptor)

    def classify_screen(self) -> ScreenState:
        observer = self.observer
        observer.refresh_state()
        turn_state, now = observer.turns.turn_state, trio.current_time()
        # A program may also turn the echo off while it prints, so only a silent one counts as prompting.
        is_settled = self._is_at_password_prompt or now >= observer.turns.silent_at
        self._is_at_password_prompt = is_settled and self.pty_stream.read_input_mode().is_password_prompt
        if self._is_blocked:
            return self._build_dialog()
        is_working = turn_state.state is ProgramState.WORKING
        self.has_prompted |= not is_working or turn_state.basis.is_reported or now >= self._started_by
        return Composer(_DRAFT_PLACEHOLDER if observer.input_line.has_text else "", busy=is_working)

    def is_composer_displayed(self) -> bool:
        return True

    def press_keys(self, keys: bytes) -> None:
        self.observer.handle_keys(keys)
        self.pty_stream.press_keys(keys)
        self.pty_stream.notify_change()

    @property
    def program_summary(self) -> ProgramSummary:
        checkpoint = self.observer.checkpoint
        return ProgramSummary(
            basis=self._get_basis(),
            last_active_at=self.observer.last_active_at,
            turn_started_at=checkpoint.turn_started_at,
            finished_turn=None if self._is_blocked else checkpoint.finished_turn,
        )

    @property
    def recheck_seconds(self) -> float:
        """Infinite once the program has started and is silent, so that nothing polls at rest."""
        now = trio.current_time()
        deadlines = self.observer.turns.silent_at, math.inf if self.has_prompted else self._started_by
        delays = (deadline - now for deadline in deadlines if deadline > now - _MIN_RECHECK_SECONDS)
        return max(min(delays, default=math.inf), _MIN_RECHECK_SECONDS)

    @property
    def _is_blocked(self) -> bool:
        return self._is_at_password_prompt or self.observer.turns.turn_state.state is ProgramState.BLOCKED

    def _get_basis(self) -> StateBasis:
        turn_state = self.observer.turns.turn_state
        is_inferred = self._is_at_password_prompt and turn_state.state is not ProgramState.BLOCKED
        return StateBasis.ECHO_OFF if is_inferred else turn_state.basis

    def _build_dialog(self) -> Dialog:
        """It has no keys, since Oko cannot know which would answer it."""
        basis, status = self._get_basis(), self.pty_stream.screen.status
        is_permission = basis is StateBasis.OSC and status and status.kind == "permission"
        heading = "It waits at a password prompt" if basis is StateBasis.ECHO_OFF else "It is blocked"
        rows, checkpoint = self.observer.read_screen_tail(), self.observer.checkpoint
        last_row = rows.rpartition("\n")[2]
        return Dialog(
            DialogKind.PERMISSION if is_permission else DialogKind.QUESTION,
            f"{heading} ({basis.description}): {last_row}" + f"\n\nIts screen:\n{rows}" * (rows != last_row),
            request_id=f"{self.launch.id} {basis} {checkpoint.blocked_count} {checkpoint.turn_started_at}",
            has_live_text=True,
        )
