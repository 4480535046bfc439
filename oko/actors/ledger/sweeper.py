"""Stores the operator's messages; in the background, only for sessions that have a role or a reading."""

import logging
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

import trio
from attrs import Factory, define, evolve, frozen

from oko.actors.ledger.classifier import Classifier
from oko.actors.ledger.client import LedgerClient
from oko.actors.runtime import Actor, DirtyKeySet, Ref, detached
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.ledger.records import LedgerMessage, build_unreconciled_error
from oko.core.ledger.reports import OrphanedReading
from oko.io.index.workers import WorkerPool
from oko.io.ledger import messages, readings
from oko.io.ledger.database import LedgerTransaction
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.system.home import Home
from oko.io.transcripts.operator_messages import (
    OperatorMessages,
    ReceivedMessageReader,
    extract_operator_messages,
)

_DEBOUNCE_SECONDS = 0.5  # so that a fan-out finishes first
_RETRY_DELAY_SECONDS = 3.0
_MAX_RETRY_SECONDS = 900.0  # above it, a failing session waits for its next message

log = logging.getLogger(__name__)


@frozen
class SweepResult:
    stored: int = 0
    read_errors: Sequence[ReadError] = ()
    orphaned_readings: Sequence[OrphanedReading] = ()
    unattributed_count: int = 0  # messages that were not stored because their sender is unknown


@define
class _SweepProgress:
    """The read position in a transcript. It stores no message, so it does not grow."""

    message_reader: ReceivedMessageReader
    last_stored_number: int = 0
    checksum: int | None = None  # of all messages; None after an append, which may mask an edit
    other_sender_count: int = 0
    unattributed_count: int = 0  # of the messages whose sender was unknown when they were read

    def advance_past_messages(self, operator_messages: OperatorMessages) -> None:
        if operator_messages.messages:
            self.last_stored_number = operator_messages.messages[-1].number
        self.other_sender_count = operator_messages.other_sender_count
        self.message_reader.clear_messages()


@define(eq=False)
class Sweeper(Actor):
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _classifier: Ref[Classifier]
    _ledger: LedgerClient
    _workers: WorkerPool = Factory(WorkerPool)
    _dirty_sessions: DirtyKeySet = Factory(DirtyKeySet)
    _sessions_with_readings: set[str] | None = None  # None until loaded
    _sessions_added_before_load: set[str] = Factory(set)  # got a reading before that set was loaded
    _last_seen_messages: dict[str, object] = Factory(dict)  # each session's last seen message
    _progress_by_session: dict[str, _SweepProgress] = Factory(dict)
    _locks_by_session: WeakValueDictionary[str, trio.Lock] = Factory(WeakValueDictionary)
    _retry_delays: dict[str, float] = Factory(dict)

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._workers.stop_idle_workers)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._sweep_on_changes, nursery)

    @detached
    async def read_operator_messages(self, session: str) -> OperatorMessages:
        """Reads the current transcript of `session`."""
        return await self._read_messages(_SweepProgress(ReceivedMessageReader(session)))

    @detached
    async def sweep_session(self, session: str, reconcile: bool = False) -> SweepResult:
        """Sweeps on request: reads the complete transcript, and compares every stored message."""
        async with self._get_lock(session):
            return await self._sweep_whole_session(session, reconcile)

    @detached
    async def find_unchanged_sessions(self, sessions: Sequence[str]) -> dict[str, SweepResult]:
        """The sessions whose files and ledger rows are unchanged since their last full sweep."""
        cached_progress = {
            key: progress for key in sessions if (progress := self._progress_by_session.get(key))
        }
        checksums = await self._ledger.read(
            [0] * len(cached_progress), messages.compute_stored_checksums, list(cached_progress)
        )
        get_sources = self._transcripts.inventory.list_sources
        return {
            session: SweepResult(
                0, progress.message_reader.list_read_errors(), (), progress.unattributed_count
            )
            for (session, progress), checksum in zip(cached_progress.items(), checksums, strict=True)
            if progress.checksum == checksum and progress.message_reader.is_up_to_date(get_sources(session))
        }

    def track_sessions(self, sessions: Sequence[str]) -> None:
        """Call when `sessions` have received a reading."""
        tracked_sessions = self._sessions_with_readings
        (self._sessions_added_before_load if tracked_sessions is None else tracked_sessions).update(sessions)
        for session in sessions:
            self._on_session_change(session)

    def reset_progress(self) -> None:
        """Call when the configured ledger has changed."""
        self._sessions_with_readings = None
        self._progress_by_session.clear()
        self._last_seen_messages.clear()
        self._dirty_sessions.add_key("")

    async def _read_messages(self, progress: _SweepProgress) -> OperatorMessages:
        reader = progress.message_reader
        if not self._transcripts.inventory.list_sources(reader.session):
            await self._transcripts.catalog.ask(Catalog.find_sessions, reader.session)
        sources = self._transcripts.inventory.list_sources(reader.session)
        progress.message_reader = await self._workers.run_job(
            partial(reader.read_sources, sources), reader.estimate_backlog_bytes(sources)
        )
        return await trio.to_thread.run_sync(
            extract_operator_messages, self._home, progress.message_reader, progress.other_sender_count
        )

    def _get_lock(self, session: str) -> trio.Lock:
        return self._locks_by_session.setdefault(session, trio.Lock())

    async def _sweep_whole_session(self, session: str, reconcile: bool = False) -> SweepResult:
        progress = _SweepProgress(ReceivedMessageReader(session))
        self._progress_by_session.pop(session, None)
        last_stored_number = await self._ledger.read(0, messages.read_last_number, session)
        operator_messages = await self._read_messages(progress)
        transcript_messages = operator_messages.messages
        # Messages that the ledger already holds are no mismatch.
        if operator_messages.replayed_messages or operator_messages.unverified_messages:
            transcript_messages = operator_messages.select_messages(
                await self._ledger.read({}, messages.read_times, session)
            )
        result = SweepResult(0, operator_messages.read_errors)
        if transcript_messages or last_stored_number or reconcile:
            comparison = await self._ledger.write(
                _store_messages, session, transcript_messages, last_stored_number, reconcile
            )
            if not comparison.mismatches:
                result = SweepResult(comparison.stored_count, operator_messages.read_errors)
            elif reconcile:
                orphaned_readings = await self._ledger.write(
                    readings.reconcile_session, session, transcript_messages
                )
                result = SweepResult(
                    len(transcript_messages), operator_messages.read_errors, orphaned_readings
                )
            else:
                raise build_unreconciled_error(session, messages.summarize_mismatches(comparison.mismatches))
        progress.advance_past_messages(operator_messages)
        progress.checksum = messages.compute_checksum(transcript_messages)
        progress.unattributed_count = len({*operator_messages.unverified_messages} - {*transcript_messages})
        if session in self._fleet.activity:
            self._progress_by_session[session] = progress
        return evolve(result, unattributed_count=progress.unattributed_count)

    async def _sweep_appended_messages(self, session: str) -> bool:
        """False unless the new messages continue the stored ones; only a full sweep finds the reason."""
        if (progress := self._progress_by_session.pop(session, None)) is None:
            return False
        if not progress.message_reader.is_up_to_date(self._transcripts.inventory.list_sources(session)):
            last_number, progress.checksum = progress.last_stored_number, None
            operator_messages = await self._read_messages(progress)
            appended_messages = operator_messages.messages
            is_consecutive = all(
                message.number == number for number, message in enumerate(appended_messages, last_number + 1)
            )
            if progress.message_reader.has_invalidated_files or not is_consecutive:
                return False
            if appended_messages:
                comparison = await self._ledger.write(
                    messages.store_messages, session, appended_messages, last_number, last_number
                )
                if comparison.mismatches:
                    return False
            progress.advance_past_messages(operator_messages)
            progress.unattributed_count += len(operator_messages.unverified_messages)
        self._progress_by_session[session] = progress
        return True

    def _on_session_change(self, session: str) -> None:
        fleet = self._fleet
        if (activity := fleet.activity.get(session)) is None:
            self._progress_by_session.pop(session, None)
        is_tracked = session in fleet.roles or session in (self._sessions_with_readings or ())
        if activity is None or not is_tracked:
            self._last_seen_messages.pop(session, None)
            return
        # A later record of its turn may show the sender of an unattributed message.
        progress = self._progress_by_session.get(session)
        turn_ended_at = activity.turn_ended_at if progress and progress.unattributed_count else 0.0
        latest_state = activity.received[-1:], session in fleet.roles, turn_ended_at
        if activity.received and self._last_seen_messages.get(session) != latest_state:
            self._last_seen_messages[session] = latest_state
            self._dirty_sessions.add_key(session)

    async def _sweep_on_changes(self, nursery: trio.Nursery) -> None:
        fleet = self._fleet
        with (
            fleet.activity.subscribe(self._on_session_change),
            fleet.roles.subscribe(self._on_session_change),
        ):
            while True:
                if not await self._load_sessions_with_readings():
                    await trio.sleep(_RETRY_DELAY_SECONDS)
                    continue
                await self._dirty_sessions.wait()
                await trio.sleep(_DEBOUNCE_SECONDS)
                for session in filter(None, self._dirty_sessions.drain_keys()):
                    if self._sessions_with_readings is None:
                        self._dirty_sessions.add_key(session)
                    else:
                        await self._sweep_in_background(session, nursery)

    async def _load_sessions_with_readings(self) -> bool:
        """False while the ledger is unavailable. Dirty sessions stay queued until then."""
        if self._sessions_with_readings is None:
            try:
                stored_sessions = await self._ledger.read(
                    set[str](), readings.list_local_sessions_with_readings
                )
            except Refusal:
                return False  # `OpenTaskCache` reports the error in the ranking
            self._sessions_with_readings, self._sessions_added_before_load = (
                stored_sessions | self._sessions_added_before_load,
                set(),
            )
            for session in self._sessions_with_readings | self._fleet.roles.keys():
                self._on_session_change(session)
        return True

    async def _sweep_in_background(self, session: str, nursery: trio.Nursery) -> None:
        try:
            async with self._get_lock(session):
                if not await self._sweep_appended_messages(session):
                    await self._sweep_whole_session(session)
        except LedgerUnavailableError:
            self._sessions_with_readings = None
            self._dirty_sessions.add_key(session)
        except Refusal as refusal:
            if session not in self._retry_delays:
                log.warning("session %s was not swept: %s", session, refusal)
            delay_seconds = 4 * self._retry_delays.get(session, _RETRY_DELAY_SECONDS / 4)
            self._retry_delays[session] = delay_seconds
            if delay_seconds <= _MAX_RETRY_SECONDS:
                nursery.start_soon(self._retry_after_delay, session, delay_seconds)
        else:
            self._retry_delays.pop(session, None)
            if (progress := self._progress_by_session.get(session)) and progress.last_stored_number:
                await self._classifier.ask(Classifier.schedule_session, session)

    async def _retry_after_delay(self, session: str, delay_seconds: float) -> None:
        await trio.sleep(delay_seconds)
        self._dirty_sessions.add_key(session)


def _store_messages(
    db: LedgerTransaction,
    session: str,
    transcript_messages: list[LedgerMessage],
    last_stored_number: int,
    reconcile: bool,
) -> messages.StoreMessagesResult:
    try:
        return messages.store_messages(db, session, transcript_messages, 0, last_stored_number)
    except messages.MalformedMessageError as error:
        if reconcile:
            return messages.StoreMessagesResult(0, [str(error)])
        raise
