"""The state of a terminal's agent, derived from its channel, its screen and its transcript."""

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeGuard

import trio
from attrs import define, evolve

from oko.actors.terminals.channel import Channel
from oko.actors.terminals.job_tracker import JobTracker
from oko.actors.terminals.pty_stream import PtyStream
from oko.core.errors import Refusal
from oko.core.program_summary import ProgramSummary
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.core.terminals import LaunchRecord, describe_exit
from oko.core.transcripts.activity import Activity
from oko.harness.driver import Driver
from oko.harness.observation import (
    Observation,
    adjust_for_transients,
    observe_agent,
    observe_hidden_session,
    observe_screen,
)
from oko.harness.screens import ARROW_KEYS
from oko.io.system.agent_process import LocalProcess
from oko.io.system.timeouts import Timeouts
from oko.io.terminal.dialog_counter import DialogCounter

RECORD_LAG_SECONDS = 3.0  # how long the record of a turn's end can lag the channel
SETTLE_POLL_SECONDS = 0.1
_MAX_RUNNABLE_SECONDS = 3.0
_MIN_SLEEP_SECONDS = 2.0  # of a starting CLI, before its unrecognised screen counts as a dialog
IDLE_THRESHOLD_SECONDS = 3.0  # idle time after which an accepted message should be recorded
BUSY_REDRAW_SECONDS = 1.0  # a busy CLI draws at least this often
STARTUP_TIMEOUT_SECONDS = 45.0  # without output, before a CLI that accepts no input counts as stalled


def is_idle(screen_state: ScreenState | None) -> TypeGuard[Composer]:
    return isinstance(screen_state, Composer) and not screen_state.busy


def is_busy(screen_state: ScreenState | None) -> TypeGuard[Composer]:
    """Not the negation of `is_idle`: a dialog or a start-up screen is neither."""
    return isinstance(screen_state, Composer) and screen_state.busy


def has_draft(screen_state: ScreenState | None) -> TypeGuard[Composer]:
    return isinstance(screen_state, Composer) and bool(screen_state.draft)


@define(eq=False)
class BindingState:
    """The session that a terminal's agent runs. The `SessionBinder` is its only writer."""

    launch: LaunchRecord
    is_bound: bool = False  # the agent has reported its session, and that transcript is followed
    conflicting_terminal: str | None = None  # another, whose session a user has opened here too


@define(eq=False, slots=False)
class ScreenMonitor:
    _binding: BindingState
    pty_stream: PtyStream
    channel: Channel
    driver: Driver
    process: LocalProcess
    jobs: JobTracker
    _activities: Mapping[str, Activity]
    reread_transcript: Callable[[str], None]

    def __attrs_post_init__(self) -> None:
        self.input_lock = trio.StrictFIFOLock()  # its holder is the terminal's only writer
        self.has_prompted = self.launch.was_bound  # the composer has been displayed
        self.dialog_opened_at = 0.0  # when the latest dialog was first seen
        self._spinner_indicates_turn = False  # the spinner outlasted the warm-up
        self._classified_lines: object = None
        self._classified_state: ScreenState = StartupScreen()  # of `_classified_lines`
        self._settle_interval: tuple[float, float] | None = None  # required duration, and start time
        self._runnable_at: float | None = None  # when the starting CLI was last seen runnable
        self._trailing_text_is_draft: dict[str, bool] = {}
        self._dialog_counter = DialogCounter(self.process.terminal_directory)

    @property
    def launch(self) -> LaunchRecord:
        return self._binding.launch

    @property
    def is_bound(self) -> bool:
        return self._binding.is_bound

    @property
    def program_summary(self) -> ProgramSummary | None:
        return None

    @property
    def recheck_seconds(self) -> float:
        """After which the state may change with no event, apart from the checks of the `StatusPublisher`."""
        return math.inf

    async def run(self) -> None:
        """Receives the agent's own reports."""
        await self.channel.run()

    def require_running(self) -> None:
        if self.pty_stream.closed:
            raise Refusal(f"its agent has ended: {describe_exit(self.launch)}")

    @property
    def activity(self) -> Activity | None:
        return self._activities.get(self.launch.session or "")

    @property
    def coordinate(self) -> int:
        return activity.coordinate if (activity := self.activity) else 0

    def classify_screen(self) -> ScreenState | None:
        """Returns the current state, or None while the screen may be partly drawn or lag the channel."""
        self.pty_stream.drain_output()
        observation = self._build_observation()
        if observation is None or not self._is_stable_for(observation.settle_seconds):
            return None
        match screen_state := observation.screen_state:
            case StartupScreen() if (
                self.quiet_seconds > STARTUP_TIMEOUT_SECONDS and not self.driver.starts_silently
            ):
                dialog = Dialog(DialogKind.UNKNOWN, self.pty_stream.screen.get_text())
                return None if self._may_be_loading() else dialog
            case Dialog(kind=DialogKind.UNKNOWN) if self._may_be_loading() or self._may_be_drawing():
                return None
            case Dialog() if not screen_state.channel_decisions:
                return evolve(screen_state, occurrence=f"{self.launch.id} {self._dialog_counter.count}")
            case Composer():
                return self._complete_composer(screen_state)
        return screen_state

    def is_composer_displayed(self) -> bool:
        """Uses only the screen, not the channel or the transcript."""
        self.pty_stream.drain_output()
        return isinstance(self._classify_lines(), Composer)

    def is_turn_displayed(self) -> bool:
        """Uses only the screen and its status, not the channel or the transcript."""
        self.pty_stream.drain_output()
        return is_busy(observe_screen(self._classify_lines(), self.pty_stream.screen.status).screen_state)

    def press_keys(self, keys: bytes) -> None:
        """Writes `keys` for a user or a command. Any key but an arrow may answer a dialog."""
        if isinstance(self._classified_state, Dialog) and keys not in ARROW_KEYS:
            self._dialog_counter.increment_count()
        self.pty_stream.press_keys(keys)

    def is_ambiguous(self, composer: Composer) -> bool:
        text = composer.trailing_text
        return bool(text) and not composer.draft and text not in self._trailing_text_is_draft

    def classify_trailing_text(self, text: str, *, is_draft: bool) -> None:
        self._trailing_text_is_draft = {text: is_draft}

    def _build_observation(self) -> Observation | None:
        screen, state = self.pty_stream.screen, self.channel.state
        if self.jobs.is_session_hidden():
            return None if self.channel.is_connecting else observe_hidden_session(state)
        return adjust_for_transients(
            observe_agent(self._classify_lines(), screen.status, state, Timeouts.dialog_report),
            state,
            is_mid_frame=screen.is_mid_frame,
            has_prompted=self.has_prompted,
            is_connecting=self.channel.is_connecting,
        )

    def _is_stable_for(self, duration_seconds: float) -> bool:
        if not duration_seconds:
            self._settle_interval = None
            return True
        if self._settle_interval is None or duration_seconds > self._settle_interval[0]:
            self._settle_interval = duration_seconds, trio.current_time()
        return trio.current_time() - self._settle_interval[1] >= duration_seconds

    def _may_be_loading(self) -> bool:
        """A CLI sleeps at a start-up dialog. One that uses a CPU, or waits for one, is only slow to start."""
        if self.has_prompted or abs(time.time() - self.launch.started_at) > Timeouts.agent_start:
            return False
        if self._runnable_at is None or self.process.is_runnable():
            self._runnable_at = trio.current_time()
        return trio.current_time() - self._runnable_at < _MIN_SLEEP_SECONDS

    def _may_be_drawing(self) -> bool:
        """An unrecognised screen may be half of a change, if the CLI is waiting for a CPU."""
        if not (self.has_prompted and self._settle_interval):
            return False
        elapsed_seconds = trio.current_time() - self._settle_interval[1]
        return elapsed_seconds < Timeouts.key_response and self.process.is_runnable()

    def _complete_composer(self, screen_state: Composer) -> ScreenState:
        if not self.has_prompted:
            self.has_prompted = True
            self.channel.expect_connection()
        if terminal_name := self._binding.conflicting_terminal:
            return Dialog(
                DialogKind.MENU,
                f"It has opened the session that {terminal_name} runs, and two writers would "
                "damage that. Give it a new session, or end it.",
            )
        if not screen_state.draft and self._trailing_text_is_draft.get(screen_state.trailing_text):
            screen_state = evolve(screen_state, draft=screen_state.trailing_text)
        if not screen_state.busy and self._is_transcript_busy():
            return evolve(screen_state, busy=True)
        return screen_state

    async def wait_for_stable_screen(self) -> ScreenState:
        while (screen_state := await self.wait_until(self.classify_screen, SETTLE_POLL_SECONDS)) is None:
            pass
        return screen_state

    async def wait_until[T](self, predicate: Callable[[], T | None], timeout_seconds: float) -> T | None:
        """Evaluates `predicate` after each output and each record, until it is truthy or times out."""
        with self.pty_stream:
            return await self.pty_stream.activity_signal.wait_until(predicate, timeout_seconds)

    async def poll_until(self, predicate: Callable[[], bool], timeout_seconds: float) -> bool:
        """As `wait_until`, for a `predicate` that can also change with no event, as a screen settles."""
        with trio.move_on_after(timeout_seconds):
            while not await self.wait_until(predicate, SETTLE_POLL_SECONDS):
                pass
            return True
        return predicate()

    async def wait_for_input_read(self) -> bool:
        """Returns False if the agent has not read its PTY input within `Timeouts.input_read`."""
        pty_stream, deadline = self.pty_stream, trio.current_time() + Timeouts.input_read
        while not pty_stream.is_input_consumed() and not pty_stream.closed:
            if trio.current_time() > deadline:
                return False
            await self.wait_until(pty_stream.is_input_consumed, 0.05)  # a read emits no event
        return True

    async def wait_for_submit_delay(self) -> None:
        """Waits for the driver's `submit_delay_seconds`, and longer while the CLI waits for a CPU."""
        if delay_seconds := self.driver.submit_delay_seconds:
            await self.wait_for_input_read()
            await trio.sleep(delay_seconds)
            with trio.move_on_after(_MAX_RUNNABLE_SECONDS):
                while self.process.is_runnable():  # noqa: ASYNC110 (a process state emits no event)
                    await trio.sleep(SETTLE_POLL_SECONDS)

    async def wait_for_warm_up(self) -> None:
        """A CLI that has just started may show its spinner with no turn running. A turn has a record."""

        def is_warmed_up() -> bool:
            started_at, activity = self.launch.started_at, self.activity
            has_new_record = activity and activity.last_at >= started_at
            if has_new_record or abs(time.time() - started_at) > STARTUP_TIMEOUT_SECONDS:
                return True
            screen_state = self.classify_screen()
            return self.pty_stream.closed or not (screen_state is None or is_busy(screen_state))

        if not self._spinner_indicates_turn and not self.channel.state:
            self._spinner_indicates_turn = not await self.wait_until(is_warmed_up, Timeouts.first_record)

    async def wait_for_quiet_output(self, quiet_seconds: float, timeout_seconds: float) -> None:
        """Returns once there has been no output for `quiet_seconds`, or after `timeout_seconds`."""
        with self.pty_stream, trio.move_on_after(timeout_seconds):
            while (remaining_seconds := quiet_seconds - self.quiet_seconds) > 0:  # noqa: ASYNC110 (awaits an absence of events)
                await trio.sleep(remaining_seconds)

    @property
    def quiet_seconds(self) -> float:
        return trio.current_time() - self.pty_stream.output_at

    def _classify_lines(self) -> ScreenState:
        lines = self.pty_stream.screen.lines  # the same object until more output arrives
        if lines is not self._classified_lines:
            screen_state = self.driver.classify_screen(self.pty_stream.screen)
            if isinstance(screen_state, Dialog) and screen_state != self._classified_state:
                self.dialog_opened_at = trio.current_time()
            elif isinstance(screen_state, Composer) and isinstance(self._classified_state, Dialog):
                self._dialog_counter.increment_count()
            self._classified_lines, self._classified_state = lines, screen_state
        return self._classified_state

    def _is_transcript_busy(self) -> bool:
        """A spinner can change with any release, so the transcript is checked too."""
        activity = self.activity
        if activity is None or not activity.turn_open or activity.last_at < self.launch.started_at:
            return False
        if self.channel.state:
            return trio.current_time() - self.channel.turn_ended_at < RECORD_LAG_SECONDS
        # A turn that is interrupted before any output stays open in the transcript indefinitely.
        inactive_seconds = min(self.quiet_seconds, abs(time.time() - activity.last_at))
        return inactive_seconds < BUSY_REDRAW_SECONDS or bool(activity.running)
