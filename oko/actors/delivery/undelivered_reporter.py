"""Notifies each running session of its queued messages that have failed."""

import time
from collections import defaultdict
from contextlib import suppress

import trio

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.state.principal import Principal
from oko.actors.state.target import ResolvedTarget
from oko.core.callers import Caller
from oko.core.control.templates import OKO_SENDER
from oko.core.delivery.state import sanitize_text
from oko.core.delivery.undelivered import FailedDelivery, format_failure_notification
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, ExitReason
from oko.core.times import format_time
from oko.io.registers import undelivered

_BATCH_SECONDS = 0.2  # messages that fail together share one notice
_RETRY_DELAY_SECONDS = 30.0


class UndeliveredReporter(Actor):
    def __init__(self, fleet: FleetState, store: RegisterStore, dispatcher: Dispatcher) -> None:
        self._fleet = fleet
        self._store = store
        self._dispatcher = dispatcher
        self._timer = WakeupTimer()
        self._retry_at: dict[str, float] = {}  # by the sender's terminal, on trio's clock

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._report_on_changes)

    async def _report_on_changes(self) -> None:
        def schedule_pass(_: str = "") -> None:
            if self._fleet.undelivered:
                self._timer.schedule_in(_BATCH_SECONDS)

        with self._fleet.undelivered.subscribe(schedule_pass), self._fleet.terminals.subscribe(schedule_pass):
            schedule_pass()
            while True:
                await self._timer.wait()
                async with trio.open_nursery() as nursery:
                    for terminal, failures in self._group_due_failures().items():
                        nursery.start_soon(self._send_notice, terminal, failures)

    def _group_due_failures(self) -> dict[str, list[FailedDelivery]]:
        """Groups by the sender's terminal id."""
        fleet, now = self._fleet, time.time()
        self._retry_at = {
            key: due_at for key, due_at in self._retry_at.items() if due_at > trio.current_time()
        }
        due_failures = defaultdict(list)
        for target, failures in fleet.undelivered.items():
            terminal = fleet.get_terminal(target)
            if terminal and terminal.launch.ending is ExitReason.SHUT_DOWN:
                continue  # the senders are being ended too
            for failure in failures:
                sender = None if failure.is_notified else fleet.find_running_terminal(failure.sender)
                # A resume types nothing, and a plain message is refused at a dialog.
                if (
                    not sender
                    or sender.launch.started_at > failure.failed_at
                    or sender.state is AgentState.DIALOG
                    or self._dispatcher.find_message_refusal(sender)
                ):
                    continue
                if retry_at := self._retry_at.get(sender.launch.id):
                    self._timer.schedule_in(retry_at - trio.current_time())
                elif failure.reportable_at > now:
                    self._timer.schedule_in(failure.reportable_at - now)
                else:
                    due_failures[sender.launch.id].append(failure)
        return due_failures

    def _was_ended(self, key: str) -> bool:
        terminal = self._fleet.get_terminal(key)
        return terminal is not None and terminal.launch.ending is ExitReason.ENDED

    async def _send_notice(self, terminal: str, failures: list[FailedDelivery]) -> None:
        """A notice that is queued and then fails is an undelivered message itself."""
        fleet = self._fleet
        target = ResolvedTarget.from_terminal(fleet.terminals[terminal])
        with suppress(Refusal):
            sender = Principal(fleet, Caller(terminal, target.session))
            notice = sanitize_text(
                format_failure_notification(failures, fleet.get_label, sender.format_retry)
            )
            result = await self._dispatcher.send_text(target, notice, sender=OKO_SENDER)
            if result.delivery.is_successful:
                notified_ids = [failure.id for failure in failures]
                await self._store.write(undelivered.mark_notified, notified_ids, format_time(time.time()))
                obsolete_ids = [failure.id for failure in failures if self._was_ended(failure.target)]
                await self._store.write(undelivered.dismiss_deliveries, obsolete_ids)
                return
        self._retry_at[terminal] = trio.current_time() + _RETRY_DELAY_SECONDS
        self._timer.schedule_in(_RETRY_DELAY_SECONDS)
