"""The register of defects, deliveries and instructions. A send changes all three atomically."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from sqlite3 import Connection

import trio
from attrs import Factory, define

from oko.actors.registers.launches import STORE_RETRY_SECONDS
from oko.actors.runtime import Actor, ConditionSignal, DirtyKeySet, ObservableMap, detached
from oko.actors.state.fleet import FleetState, WorkMaps
from oko.core.delivery.state import DeliveryResult, DeliveryStage
from oko.core.errors import Refusal
from oko.io.registers import defects, delivery_results, work
from oko.io.registers.checksums import list_corrupt_workspaces
from oko.io.registers.database import Database

RETENTION_SECONDS = 7 * 86400  # older claims and blockers are not loaded


@define
class _WriteBatch:
    results: list[DeliveryResult] = Factory(list)
    commit_event: trio.Event = Factory(trio.Event)
    refusal: Refusal | None = None


class WorkRegister(Actor):
    mailbox_size = 4096
    # After a timeout, the caller could not tell whether its write commits. Each lock wait is bounded.
    ask_timeout_seconds = math.inf

    def __init__(self, database: Database, fleet: FleetState, work_maps: WorkMaps) -> None:
        self._database = database
        self._fleet = fleet
        self._work_maps = work_maps
        self._write_lock = trio.StrictFIFOLock()
        self._pending_batch = _WriteBatch()
        self._sessions_awaiting_proof: dict[
            str, int | None
        ] = {}  # by session: coordinate at the last proof search
        self._sessions_to_search = DirtyKeySet()
        self._unrecorded_results: list[DeliveryResult] = []  # from a failed write; prepended to the next
        self._write_failure_signal = ConditionSignal()
        self._is_loaded = False
        self._has_loaded_items = False

    async def start(self, nursery: trio.Nursery) -> None:
        await self._load_open_work()

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._retry_load)
        nursery.start_soon(self._record_late_proofs)
        nursery.start_soon(self._retry_unrecorded_results)

    def close(self) -> None:
        self._database.close()

    def wait_until_ready(self) -> None:
        """Returns once the open work is published."""

    async def load_work_items(self) -> None:
        """Completes `FleetState.work_items`, which most commands do not need."""
        async with self._write_lock:
            if not self._has_loaded_items and self._database.exists():
                items = await trio.to_thread.run_sync(self._database.read, defects.list_unfinished_defects)
                self._work_maps.items.replace_values(items)
                self._has_loaded_items = True

    async def apply_transaction[R](self, transaction: Callable[[Connection], R]) -> R:
        """Commits `transaction`, then publishes the changed values and their events."""
        async with self._write_lock:
            return await self._commit_transaction(transaction)

    @detached
    async def record_result(self, result: DeliveryResult) -> None:
        """Returns once `result` is on disk. Results that arrive during a commit share the next one."""
        batch = self._pending_batch
        batch.results.append(result)
        if len(batch.results) == 1:
            async with self._write_lock:
                self._pending_batch = _WriteBatch()
                try:
                    await self._commit_transaction(lambda db: work.record_results(db, batch.results))
                except Refusal as refusal:
                    batch.refusal = refusal
                    self._unrecorded_results += batch.results
                    self._write_failure_signal.notify_all()
            batch.commit_event.set()
        await batch.commit_event.wait()
        if batch.refusal:
            raise Refusal(str(batch.refusal))
        self._schedule_proof_search(result)

    def _schedule_proof_search(self, result: DeliveryResult) -> None:
        if result.session and (
            result.stage is DeliveryStage.AWAITED or result.session in self._sessions_awaiting_proof
        ):
            self.watch_for_proofs(result.session)

    async def _retry_unrecorded_results(self) -> None:
        """A message that arrived while the disk was full gets its instruction once writes succeed."""
        while await self._write_failure_signal.wait_until(lambda: self._unrecorded_results):
            await trio.sleep(STORE_RETRY_SECONDS)
            with suppress(Refusal):
                await self.apply_transaction(lambda db: None)

    def watch_for_proofs(self, session: str) -> None:
        self._sessions_awaiting_proof[session] = None
        self._sessions_to_search.add_key(session)

    async def _load_open_work(self) -> None:
        """Publishes the open work, or sets `fleet.read_errors` if the register cannot be read."""

        def read_open_work(db: Connection) -> tuple[work.RegisterChanges, set[str], list[str]]:
            changes = work.load_initial_state(db, time.time() - RETENTION_SECONDS)
            return changes, delivery_results.list_awaiting_sessions(db), list_corrupt_workspaces(db)

        try:
            if self._database.exists():
                changes, pending_proofs, corrupt_sources = await trio.to_thread.run_sync(
                    self._database.read, read_open_work
                )
                for source in corrupt_sources:
                    self._fleet.report_read_error(source, "its record is corrupt; see `oko doctor`")
                self._work_maps.open_work.replace_values({})
                self._publish_changes(changes)
                for session in pending_proofs:
                    self.watch_for_proofs(session)
        except Refusal as refusal:
            self._fleet.report_read_error(self._database.path, str(refusal))
        else:
            self._fleet.clear_read_error(self._database.path)
            self._is_loaded = True

    async def _retry_load(self) -> None:
        while not self._is_loaded:
            await trio.sleep(STORE_RETRY_SECONDS)
            async with self._write_lock:
                await self._load_open_work()

    async def _commit_transaction[R](self, transaction: Callable[[Connection], R]) -> R:
        has_subscribers = self._fleet.change_events.subscriber_count > 0

        def run_and_collect_changes(db: Connection) -> tuple[R, work.RegisterChanges]:
            if self._unrecorded_results:
                work.record_results(db, self._unrecorded_results)
            return transaction(db), work.drain_changes(db, include_events=has_subscribers)

        result, changes = await trio.to_thread.run_sync(self._database.write, run_and_collect_changes)
        self._publish_changes(changes)
        if self._is_loaded:
            self._fleet.clear_read_error(self._database.path)
        while self._unrecorded_results:
            self._schedule_proof_search(self._unrecorded_results.pop())
        return result

    def _publish_changes(self, changes: work.RegisterChanges) -> None:
        _update_or_remove(self._work_maps.open_work, changes.open_work)
        _update_or_remove(self._work_maps.undelivered, changes.undelivered)
        _update_or_remove(self._work_maps.workspaces, changes.workspaces)
        _update_or_remove(self._work_maps.items, changes.items)
        if changes.peer_labels is not None:
            self._work_maps.peer_labels.replace_values(changes.peer_labels)
        for session, claims in changes.claims.items():
            self._work_maps.claims.set_value(session, claims)
        for session, blockers in changes.blockers.items():
            self._work_maps.blockers.set_value(session, blockers)
        for event in changes.events:
            self._fleet.change_events.publish_event(event)

    async def _record_late_proofs(self) -> None:
        def on_change(session: str) -> None:
            if session in self._sessions_awaiting_proof:
                self._sessions_to_search.add_key(session)

        with self._fleet.activity.subscribe(on_change):
            while True:
                await self._sessions_to_search.wait()
                for session in self._sessions_to_search.drain_keys():
                    with suppress(Refusal):  # the session's next record triggers a retry
                        await self._search_for_proofs(session)

    async def _search_for_proofs(self, session: str) -> None:
        activity = self._fleet.activity.get(session)
        if (
            activity is None
            or self._sessions_awaiting_proof.get(session, activity.coordinate) == activity.coordinate
        ):
            return
        self._sessions_awaiting_proof[session] = searched_coordinate = activity.coordinate
        try:
            pending_proofs = await self.apply_transaction(
                lambda db: work.record_late_proofs(db, session, activity.received)
            )
        except Refusal:
            self._sessions_awaiting_proof[session] = None
            raise
        if not pending_proofs and self._sessions_awaiting_proof[session] == searched_coordinate:
            del self._sessions_awaiting_proof[session]


def _update_or_remove[V](published_map: ObservableMap[V], changed_values: Mapping[str, V | None]) -> None:
    for key, value in changed_values.items():
        if value:
            published_map.set_value(key, value)
        else:
            published_map.remove_key(key)
