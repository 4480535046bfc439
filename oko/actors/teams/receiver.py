"""Takes the messages and work reports that one host's executors have for their supervisors."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from sqlite3 import Connection

import trio
from attrs import Factory, define, evolve

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import select_host_values
from oko.core.attention.reports import WorkReport
from oko.core.delivery.records import SendPlan
from oko.core.delivery.state import DeliveryStatus, sanitize_text
from oko.core.errors import Refusal
from oko.core.governance.defects import DefectNote, NoteKind
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.hosts.signs import format_untrusted_line, is_valid_timestamp, localize_record_ids
from oko.core.hosts.teams import MessageOutcome, PeerItemReport, PeerMessage, PeerReport, StoredReport
from oko.core.limits import (
    MAX_HOST_MESSAGES_PER_MINUTE,
    MAX_HOST_ROWS,
    MAX_HOST_VALUE_CHARACTERS,
    MAX_PEER_MESSAGE_BYTES,
    MAX_ROWS_PER_FRAME,
)
from oko.core.roles import get_supervisor
from oko.core.times import format_time
from oko.io.registers import remote_items, remote_teams
from oko.io.storage.work_reports import read_reports, update_reports
from oko.io.system.home import Home

_RATE_WINDOW_SECONDS = 60.0
_MISSING_RECORD_CAUSE = "the supervisor's machine no longer has a record of it"


@define(eq=False)
class TeamReceiver:
    """A host chooses only the words, and which of its recorded executors they are from."""

    _host: str
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _dispatcher: Dispatcher
    _send_reports: Callable[[], Awaitable[None]]
    _accepted_at: deque[float] = Factory(lambda: deque(maxlen=MAX_HOST_MESSAGES_PER_MINUTE))
    # By idempotency key: each message that the host last listed, with its outcome if it has no record here.
    _default_outcomes: dict[str, MessageOutcome] = Factory(dict)
    is_throttled: bool = False  # since the last `receive_messages`, the rate limit has deferred something

    async def list_outcomes(self) -> tuple[MessageOutcome, ...]:
        def read_outcomes(db: Connection) -> tuple[MessageOutcome, ...]:
            return tuple(
                remote_teams.find_outcome(db, key, outcome.id) or outcome
                for key, outcome in self._default_outcomes.items()
            )

        return await self._store.read(read_outcomes) if self._default_outcomes else ()

    async def receive_messages(self, messages: Sequence[PeerMessage], machine: str) -> None:
        """Each is recorded under its idempotency key in the transaction of its delivery, so none repeats."""
        previous_outcomes, outcomes, self.is_throttled = self._default_outcomes, {}, False
        for message in messages[:MAX_ROWS_PER_FRAME]:
            message_id = message.id[:MAX_HOST_VALUE_CHARACTERS]
            key = qualify_identifier(f"{machine}:{message_id}", self._host)
            outcome = MessageOutcome(message_id, DeliveryStatus.UNKNOWN, _MISSING_RECORD_CAUSE)
            if message.text is None:
                outcome = previous_outcomes.get(key, outcome)
            elif not await self._store.read(remote_teams.find_outcome, key, message_id):
                if self.is_throttled or not self._try_accept():
                    continue
                try:
                    await self._deliver_message(
                        key, qualify_identifier(message.sender, self._host), message.text
                    )
                except Refusal as refusal:
                    outcome = MessageOutcome(message_id, DeliveryStatus.REFUSED, str(refusal))
            outcomes[key] = outcome
        self._default_outcomes = outcomes

    async def _deliver_message(self, key: str, sender: str, text: str) -> None:
        if not (supervisor := get_supervisor(self._fleet.roles, sender)):
            raise Refusal("its sender is not recorded as an executor on the supervisor's machine")
        if len(text.encode()) > MAX_PEER_MESSAGE_BYTES:
            raise Refusal(f"it is over the limit of {MAX_PEER_MESSAGE_BYTES:,} bytes")
        text, targets = sanitize_text(text), [self._fleet.get_target(supervisor)]
        plan = SendPlan(
            sender=sender,
            signature=self._dispatcher.format_signature(sender),
            text=text,
            recipients=self._dispatcher.build_recipients(targets, text),
            request_key=key,
        )
        await self._dispatcher.dispatch_send(plan, targets)

    async def receive_items(self, reports: Sequence[PeerItemReport]) -> None:
        """The host changes only the items of its own worktrees."""
        qualified_reports = [
            evolve(
                report,
                copy_id=qualify_identifier(report.copy_id, self._host),
                note=format_untrusted_line(report.note),
                executor=report.executor and qualify_identifier(report.executor, self._host),
            )
            for report in reports[:MAX_HOST_ROWS]
        ]
        if qualified_reports:
            await self._store.write(
                remote_items.apply_reports, self._host, qualified_reports, set(self._fleet.roles)
            )
        await self.publish_item_aliases()

    async def publish_item_aliases(self) -> None:
        aliases, published_aliases = (
            await self._store.read(remote_items.list_aliases, self._host),
            self._fleet.hosts.item_aliases,
        )
        for copy_id in select_host_values(published_aliases, self._host).keys() - aliases.keys():
            published_aliases.remove_key(copy_id)
        for copy_id, item_id in aliases.items():
            published_aliases.set_value(copy_id, item_id)

    async def list_stored_reports(self) -> tuple[StoredReport, ...]:
        return tuple(
            StoredReport(report.at, None if "@" in report.item or not report.is_defect else report.item)
            for report in await self._read_reports()
        )

    async def receive_reports(self, peer_reports: Sequence[PeerReport], machine_name: str) -> None:
        """Makes the stored reports of this host those that it lists. The `WorkReporter` sends each once."""
        stored_reports = {report.at: report for report in await self._read_reports()}
        reports, repairs = {}, []
        for peer_report in peer_reports[:MAX_ROWS_PER_FRAME]:
            executor, timestamp = (
                qualify_identifier(peer_report.report.executor, self._host),
                peer_report.report.at,
            )
            if not (get_supervisor(self._fleet.roles, executor) and is_valid_timestamp(timestamp)):
                continue
            defect = None
            if keys := peer_report.request_keys[:MAX_ROWS_PER_FRAME]:
                defect = await self._store.read(remote_teams.find_instructed_defect, executor, keys)
            if report := stored_reports.get(timestamp):
                report = evolve(report, executor=executor)
            elif timestamp in reports or peer_report.is_transferred or not self._try_accept():
                continue
            else:
                report = self._build_report(peer_report.report, executor, defect, machine_name)
            reports[timestamp] = report
            if defect == report.item:
                revision = format_untrusted_line(f"{self._host}:{peer_report.revision or ''}")
                repairs.append((report.item, DefectNote(NoteKind.REPAIRED, revision, executor, "")))
        if reports != stored_reports:
            await trio.to_thread.run_sync(
                update_reports,
                self._home,
                lambda current_reports: [
                    *(report for report in current_reports if not self._is_from_host(report)),
                    *reports.values(),
                ],
            )
        for defect_id, note in repairs:  # after the report is stored, which a crash could otherwise lose
            await self._store.write(
                remote_teams.record_repair, defect_id, evolve(note, at=format_time(time.time()))
            )
        if reports.keys() - stored_reports.keys():
            with suppress(Refusal):  # the reporter retries
                await self._send_reports()

    def _build_report(
        self, report: WorkReport, executor: str, defect: str | None, machine_name: str
    ) -> WorkReport:
        remote_item = qualify_identifier(report.item, self._host)
        defect = defect or self._fleet.hosts.item_aliases.get(remote_item)
        summary = localize_record_ids(format_untrusted_line(report.summary), self._host, machine_name)
        return WorkReport(
            executor=executor,
            item=defect or remote_item,
            is_defect=bool(defect) or report.is_defect,
            summary=summary.replace(remote_item, defect) if defect else summary,
            at=report.at,
            worktree=report.worktree and qualify_identifier(report.worktree, self._host),
        )

    async def _read_reports(self) -> list[WorkReport]:
        return list(filter(self._is_from_host, await trio.to_thread.run_sync(read_reports, self._home)))

    def _is_from_host(self, report: WorkReport) -> bool:
        return split_address(report.executor)[1] == self._host

    def _try_accept(self) -> bool:
        """Counts one message or report against the rate limit, unless that is reached."""
        now, accepted_at = trio.current_time(), self._accepted_at
        if len(accepted_at) == accepted_at.maxlen and now - accepted_at[0] < _RATE_WINDOW_SECONDS:
            self.is_throttled = True
            return False
        accepted_at.append(now)
        return True
