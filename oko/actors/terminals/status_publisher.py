"""Publishes a terminal's status, and delivers its held messages when they become deliverable."""

import logging
import math
import time
from collections.abc import Callable

import trio
from attrs import define, evolve

from oko.actors.runtime import ConditionSignal, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.binder import SessionBinder
from oko.actors.terminals.delivery_queue import DeliveryQueue
from oko.actors.terminals.delivery_tracker import DeliveryTracker
from oko.actors.terminals.screen_monitor import (
    BUSY_REDRAW_SECONDS,
    IDLE_THRESHOLD_SECONDS,
    RECORD_LAG_SECONDS,
    STARTUP_TIMEOUT_SECONDS,
    ScreenMonitor,
    is_busy,
)
from oko.actors.terminals.viewer import ViewerGroup
from oko.core.errors import Refusal
from oko.core.screen_state import Composer, Dialog, ScreenState, StartupScreen
from oko.core.terminals import AgentState, TerminalStatus
from oko.harness.observation import REDRAW_SECONDS

_DEBOUNCE_SECONDS = 0.05  # from a change to the next check, so that an output burst costs one
_AWAITED_DEBOUNCE_SECONDS = 0.002  # the same, while a caller waits for the agent to start
_OUTPUT_POLL_SECONDS = 1.0  # between checks of output that no caller awaits
_RETRY_DELAY_SECONDS = 1.0

log = logging.getLogger(__name__)


@define(eq=False, slots=False)
class StatusPublisher:
    _monitor: ScreenMonitor
    _binder: SessionBinder
    _delivery_queue: DeliveryQueue
    _tracker: DeliveryTracker
    _viewer_group: ViewerGroup
    _fleet: FleetState

    def __attrs_post_init__(self) -> None:
        self.status = self._fleet.terminals[self._monitor.launch.id]
        self._timer = WakeupTimer()
        self._publish_signal = ConditionSignal()
        self._checked_at = -math.inf
        self._waiter_count = 0
        self._last_error = ""

    def schedule_check(self, expects_more_output: bool = False) -> None:
        if self._monitor.pty_stream.closed:
            delay_seconds = 0.0
        elif self._delivery_queue.is_delivering:
            return  # the delivery ends with a check
        elif self._waiter_count:
            delay_seconds = _AWAITED_DEBOUNCE_SECONDS
        elif self._delivery_queue or not expects_more_output:
            delay_seconds = _DEBOUNCE_SECONDS
        else:
            poll_at = self._checked_at + _OUTPUT_POLL_SECONDS
            delay_seconds = max(poll_at - trio.current_time(), _DEBOUNCE_SECONDS)
        self._timer.schedule_in(delay_seconds)

    def handle_channel_change(self) -> None:
        """A dialog is published immediately, even during a delivery."""
        self._monitor.pty_stream.activity_signal.notify_all()
        state = self._monitor.channel.state
        if state and state.dialog:
            self.refresh_status()
        if not self._delivery_queue.is_delivering:
            self._timer.schedule_in(0)

    def handle_transcript_change(self) -> None:
        self._binder.record_transcript_path()
        self._monitor.pty_stream.activity_signal.notify_all()
        if not self._delivery_queue.is_delivering:
            self._timer.schedule_in(_DEBOUNCE_SECONDS)
        elif not self.status.held:
            # The turn may end before the delivery's instruction is recorded. `held` defers its signs.
            self.status = evolve(self.status, held=len(self._delivery_queue))
            self._fleet.publish_terminal(self.status)

    async def run(self) -> None:
        """Returns once the agent has exited."""
        self._timer.schedule_in(0)
        while True:
            await self._timer.wait()
            if self._monitor.pty_stream.closed:
                return
            try:
                await self._check_terminal()
            except Refusal as refusal:
                if str(refusal) != self._last_error:
                    log.info("%s: %s", self._monitor.launch.name, refusal)
                self._last_error = str(refusal)
                self._timer.schedule_in(_RETRY_DELAY_SECONDS)

    async def wait_until(
        self, predicate: Callable[[TerminalStatus], object], timeout_seconds: float = math.inf
    ) -> None:
        self._waiter_count += 1
        self.schedule_check()
        await self._publish_signal.wait_until(lambda: predicate(self.status), timeout_seconds)
        self._waiter_count -= 1

    def refresh_status(self) -> None:
        self.publish_status(self._monitor.classify_screen())

    def handle_delivery(self) -> None:
        self.refresh_status()
        self._timer.schedule_in(_DEBOUNCE_SECONDS if self._delivery_queue else _OUTPUT_POLL_SECONDS / 2)

    async def _check_terminal(self) -> None:
        monitor, self._checked_at = self._monitor, trio.current_time()
        monitor.channel.check_socket()
        # A channel's binding is free to read. Any other is not read during a turn.
        has_reported_binding = monitor.channel.state and monitor.channel.state.binding
        screen_state = None if has_reported_binding else monitor.classify_screen()
        if not (is_busy(screen_state) and self._binder.followed_session):
            await self._binder.rebind_session()
            screen_state = monitor.classify_screen()
        if screen_state is None and monitor.channel.state:
            screen_state = await monitor.wait_until(monitor.classify_screen, REDRAW_SECONDS)
        self.publish_status(screen_state)
        await self._delivery_queue.recover_state()
        await self._delivery_queue.refuse_held_for_other_session()
        await self._tracker.record_rejections()

        # Some state changes produce no output, so a later check is scheduled.
        match screen_state:
            case None:
                self._timer.schedule_in(_DEBOUNCE_SECONDS if monitor.channel.state else REDRAW_SECONDS)
            case StartupScreen():
                self._timer.schedule_in(STARTUP_TIMEOUT_SECONDS / 4)
            case Dialog() if monitor.jobs.job:  # the CLI's registry of displayed sessions lags its screen
                self._timer.schedule_in(_RETRY_DELAY_SECONDS)
            case Composer() if not monitor.is_bound:
                self._timer.schedule_in(_DEBOUNCE_SECONDS if self._waiter_count else _RETRY_DELAY_SECONDS)
            case Composer() if self._delivery_queue.can_deliver_next(screen_state):
                await self._delivery_queue.deliver_next_held()
                self._timer.schedule_in(_DEBOUNCE_SECONDS)
            case Composer() if (
                monitor.channel.is_connecting
                or trio.current_time() - monitor.channel.turn_ended_at < RECORD_LAG_SECONDS
            ):
                self._timer.schedule_in(REDRAW_SECONDS)
            case Composer() if (
                monitor.quiet_seconds < IDLE_THRESHOLD_SECONDS or self._tracker.is_in_transition(screen_state)
            ):
                self._timer.schedule_in(BUSY_REDRAW_SECONDS)
            case Composer(busy=False):
                await self._tracker.resolve_pending_messages()

    def publish_status(self, screen_state: ScreenState | None) -> None:
        state, dialog, channel = self.status.state, self.status.dialog, self._monitor.channel
        if self._monitor.launch.ending:
            state, dialog = AgentState.ENDED, None
        elif isinstance(screen_state, Dialog):
            state, dialog = AgentState.DIALOG, screen_state
        elif isinstance(screen_state, Composer):
            is_working = self._tracker.is_busy(screen_state)
            state, dialog = AgentState.WORKING if is_working else AgentState.IDLE, None
        elif isinstance(screen_state, StartupScreen):
            state, dialog = AgentState.WORKING, None
        elif state is AgentState.IDLE and channel.state and (channel.state.busy or channel.state.pending):
            state = AgentState.WORKING  # `screen_state` is None during a partially drawn frame
        has_draft = self.status.has_draft
        if isinstance(screen_state, Composer) and not self._tracker.has_transient_text(screen_state):
            has_draft = bool(screen_state.draft)
        is_same_dialog = dialog.has_same_request(self.status.dialog) if dialog else not self.status.dialog
        changed_at = self.status.dialog_changed_at if is_same_dialog else time.time()
        self.status = TerminalStatus(
            self._monitor.launch,
            state,
            dialog,
            changed_at,
            held=len(self._delivery_queue) + self._tracker.has_pending_submit(screen_state),
            is_blocked_by_draft=self._delivery_queue.is_blocked_by_draft(screen_state),
            released_after=self._delivery_queue.released_after,
            has_prompted=self.status.has_prompted
            or (self._monitor.is_bound and self._monitor.has_prompted and not channel.is_connecting),
            viewers=len(self._viewer_group),
            has_draft=has_draft,
            is_draft_from_oko=has_draft and self._tracker.owns_draft,
            is_channel_connected=channel.state is not None,
            call_output_at=channel.output_at,
            usage_reading=channel.state.usage_reading if channel.state else self.status.usage_reading,
            program=self._monitor.program_summary,
        )
        self._timer.schedule_in(self._monitor.recheck_seconds)
        self._fleet.publish_terminal(self.status)
        self._publish_signal.notify_all()
