"""Sends each stored report to its executor's supervisor, once, as soon as the supervisor is idle.

A report is never held for a busy supervisor: it may be obsolete by the turn's end, and the failure of a
held message would be reported to an executor that did not write it.
"""

import logging
import math
import time

import trio
from attrs import Factory, define

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.core.attention.reports import WorkReport
from oko.core.delivery.state import DeliveryStatus, contains_text, sanitize_text
from oko.core.errors import Refusal
from oko.core.roles import Role, is_peer_key
from oko.core.terminals import AgentState, TerminalStatus
from oko.io.storage.work_reports import list_attempts, read_reports, update_reports
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import read_received_messages

_DEBOUNCE_SECONDS = 0.1
_RETRY_DELAY_SECONDS = 30.0  # doubles with each refused attempt
_MAX_RETRY_SECONDS = 3600.0
_ORPHAN_RETENTION_SECONDS = 7 * 86400  # for a report whose session is no longer an executor

log = logging.getLogger(__name__)


@define(eq=False)
class WorkReporter(Actor):
    ask_timeout_seconds = 300.0

    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _dispatcher: Dispatcher
    _timer: WakeupTimer = Factory(WakeupTimer)
    _lock: trio.Lock = Factory(trio.Lock)
    _started_at: float = Factory(time.time)
    _has_unsent_reports: bool = True
    _sent_reports: set[WorkReport] = Factory(set)
    _retry_at: dict[tuple[WorkReport, str], float] = Factory(dict)  # by report and terminal; trio's clock

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._watch_supervisors)

    async def send_reports(self) -> None:
        """A failure is logged and retried; the report stays in its file."""
        async with self._lock:
            self._has_unsent_reports = True
            try:
                reports = await trio.to_thread.run_sync(read_reports, self._home)
                self._sent_reports.intersection_update(reports)
                self._retry_at = {key: due_at for key, due_at in self._retry_at.items() if key[0] in reports}
                for report in reports:
                    if report not in self._sent_reports:
                        await self._send_report(report)
                self._has_unsent_reports = not self._sent_reports.issuperset(reports)
                if expired_reports := set(filter(self._is_expired, reports)):
                    await trio.to_thread.run_sync(_remove_reports, self._home, expired_reports)
            except Refusal as refusal:
                log.warning("the executors' reports were not sent: %s", refusal)
                self._has_unsent_reports = False  # only the timer retries, and not each change of a terminal
                self._timer.schedule_in(_RETRY_DELAY_SECONDS)

    async def _watch_supervisors(self) -> None:
        def schedule_send(_: str) -> None:
            if self._has_unsent_reports:
                self._timer.schedule_in(_DEBOUNCE_SECONDS)

        fleet = self._fleet
        with fleet.terminals.subscribe(schedule_send), fleet.roles.subscribe(schedule_send):
            while True:
                await self.send_reports()
                await self._timer.wait()

    async def _send_report(self, report: WorkReport) -> None:
        role = self._find_role(report)
        if role and role.supervisor and is_peer_key(role.supervisor):  # its own machine pulls it
            self._sent_reports.add(report)
            self._fleet.notify_peer(role.supervisor)
            return
        terminal = self._fleet.get_terminal(role.supervisor) if role else None
        if not (role and terminal and _accepts_messages(terminal)) or self._dispatcher.find_message_refusal(
            terminal
        ):
            return
        key = report, terminal.launch.id
        if (remaining_seconds := self._retry_at.get(key, -math.inf) - trio.current_time()) > 0:
            self._timer.schedule_in(remaining_seconds)
            return
        send_attempts = await self._store.read(list_attempts, report)
        if any(_is_final(*attempt) for attempt in send_attempts) or await self._has_arrived(report, terminal):
            self._sent_reports.add(report)
            return
        delay_seconds = min(_RETRY_DELAY_SECONDS * 2 ** min(len(send_attempts), 16), _MAX_RETRY_SECONDS)
        self._retry_at[key] = trio.current_time() + delay_seconds
        self._timer.schedule_in(delay_seconds)
        # A queued one may yet be refused.
        if all(delivery is DeliveryStatus.REFUSED for delivery, _ in send_attempts):
            target = ResolvedTarget(role.supervisor, terminal, is_session_id=True)
            await self._dispatcher.send_text(target, sanitize_text(report.message), sender=role.session)

    async def _has_arrived(self, report: WorkReport, supervisor: TerminalStatus) -> bool:
        """After a restore from a backup, only the transcript shows that `report` was sent."""
        if report.at >= self._started_at or supervisor.launch.is_plain_program:
            return False
        session = supervisor.launch.key
        messages = await trio.to_thread.run_sync(read_received_messages, self._home, session, report.at)
        return contains_text(messages, report.message, report.at)

    def _find_role(self, report: WorkReport) -> Role | None:
        """The role of the report's executor, which `/clear` may have moved to another session."""
        fleet = self._fleet
        launches = (status.launch for status in fleet.terminals.values())
        successor = next((launch.key for launch in launches if report.executor in launch.predecessors), "")
        role = fleet.roles.get(report.executor) or fleet.roles.get(successor)
        return role if role and role.supervisor else None

    def _is_expired(self, report: WorkReport) -> bool:
        """Whether `report` needs neither a message nor a sign any longer."""
        if (role := self._find_role(report)) is None:
            return time.time() - report.at > _ORPHAN_RETENTION_SECONDS
        if is_peer_key(role.supervisor):
            return False  # the link removes it
        if (terminal := self._fleet.get_terminal(role.session)) and terminal.program:
            return report in self._sent_reports and terminal.program.turn_started_at > report.at
        activity = self._fleet.activity.get(role.session)
        return report in self._sent_reports and activity is not None and activity.last_message_at > report.at


def _remove_reports(home: Home, expired_reports: set[WorkReport]) -> None:
    update_reports(
        home, lambda stored_reports: (report for report in stored_reports if report not in expired_reports)
    )


def _accepts_messages(terminal: TerminalStatus) -> bool:
    is_blocked_by_draft = terminal.has_draft and not terminal.is_channel_connected
    return terminal.state is AgentState.IDLE and terminal.has_prompted and not is_blocked_by_draft


def _is_final(delivery: DeliveryStatus, reason: str | None) -> bool:
    """Whether the message may have arrived, or was cancelled on purpose."""
    if delivery is DeliveryStatus.REFUSED:
        return (reason or "").startswith("it was cancelled")
    return delivery is not DeliveryStatus.QUEUED
