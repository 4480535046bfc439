"""The register of launches: what was started in each broker terminal, and how it ended."""

import time
from collections.abc import Sequence
from contextlib import suppress

import trio

from oko.actors.runtime import Actor, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.terminals import LaunchRecord
from oko.io.registers import launches
from oko.io.registers.database import Database

ENDED_RETENTION_SECONDS = 24 * 3600
STORE_RETRY_SECONDS = 1.0
_DEBOUNCE_SECONDS = 0.25


class LaunchRegister(Actor):
    mailbox_size = 4096

    def __init__(self, database: Database, fleet: FleetState) -> None:
        self._database = database
        self._fleet = fleet
        self._write_lock = trio.StrictFIFOLock()
        self._pending_launches: dict[str, LaunchRecord] = {}
        self._excluded_ids: set[str] = set()
        self._timer = WakeupTimer()

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._flush_pending_launches)

    async def store_launches(self, launch_records: Sequence[LaunchRecord]) -> None:
        """Raises `Refusal` if the write fails, and retries it in the background."""
        async with self._write_lock:
            pending_launches, self._pending_launches = (
                self._pending_launches | {launch.id: launch for launch in launch_records},
                {},
            )
            batch = {key: launch for key, launch in pending_launches.items() if key not in self._excluded_ids}
            try:
                if batch:
                    await trio.to_thread.run_sync(
                        self._database.write, launches.save_launches, batch.values()
                    )
            except Refusal:
                self._pending_launches = batch | self._pending_launches
                self._timer.schedule_in(STORE_RETRY_SECONDS)
                raise

    def schedule_store(self, launch_record: LaunchRecord) -> None:
        """Debounced write for a change that no caller awaits, so that a fan-out shares one commit."""
        self._pending_launches[launch_record.id] = launch_record
        self._timer.schedule_in(_DEBOUNCE_SECONDS)

    def exclude_from_writes(self, terminal: str) -> None:
        """For a terminal whose stored record could not be read, and so must not be overwritten."""
        self._excluded_ids.add(terminal)

    async def _flush_pending_launches(self) -> None:
        while True:
            await self._timer.wait()
            with suppress(Refusal):
                await self.store_launches(())

    async def load_recent_launches(self) -> list[LaunchRecord] | None:
        """Returns the launches that are still relevant, or None (see `fleet.read_errors`) if corrupt."""
        since_time, sessions_with_roles = time.time() - ENDED_RETENTION_SECONDS, list(self._fleet.roles)
        try:
            if self._database.exists():
                for launch in await trio.to_thread.run_sync(
                    self._database.read, launches.list_old_work_launches, since_time
                ):
                    self._fleet.work.index_sessions(launch)
                return await trio.to_thread.run_sync(
                    self._database.read, launches.list_recent_launches, since_time, sessions_with_roles
                )
        except Refusal as refusal:
            self._fleet.report_read_error(self._database.path, str(refusal))
            return None
        return []
