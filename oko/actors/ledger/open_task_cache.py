"""Publishes this machine's open tasks to `FleetState.open_tasks`, where the signs read them."""

from collections.abc import Sequence

import trio
from attrs import frozen

from oko.actors.ledger import client
from oko.actors.ledger.client import LedgerClient
from oko.actors.runtime import Actor, ObservableMap, Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.ledger.tasks import OpenTask, group_by_holder
from oko.io.ledger import readings

_ERROR_SOURCE = "ledger"
_RETRY_DELAY_SECONDS = 3.0


class OpenTaskCache(Actor):
    ask_timeout_seconds = 3 * client.TIMEOUT_SECONDS

    def __init__(
        self, fleet: FleetState, task_map: ObservableMap[tuple[OpenTask, ...]], ledger: LedgerClient
    ) -> None:
        self._fleet = fleet
        self._task_map = task_map
        self._ledger = ledger
        self._open_tasks: Sequence[OpenTask] | None = None  # None until the first successful read
        self._timer = WakeupTimer()
        self._lock = trio.Lock()

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._refresh_on_changes)

    def request_refresh(self) -> None:
        self._timer.schedule_in(0)

    async def refresh_tasks(self) -> None:
        """If the ledger cannot be read, the tasks stay unchanged and the ranking reports the error."""
        fleet = self._fleet
        async with self._lock:
            try:
                self._open_tasks = await self._ledger.read(list[OpenTask](), readings.list_open_tasks)
            except Refusal as refusal:
                fleet.report_read_error(_ERROR_SOURCE, str(refusal))
                self._timer.schedule_in(_RETRY_DELAY_SECONDS)
            else:
                fleet.clear_read_error(_ERROR_SOURCE)
                self._publish_tasks()

    async def _refresh_on_changes(self) -> None:
        sessions: dict[str, object] = {}

        def on_terminal_change(terminal: str) -> None:
            if (status := self._fleet.terminals.get(terminal)) is None:
                sessions.pop(terminal, None)
            elif sessions.get(terminal) != (current_state := (status.launch.session, status.is_running)):
                sessions[terminal] = current_state
                if self._open_tasks:
                    self._publish_tasks()

        with self._fleet.terminals.subscribe(on_terminal_change):
            while True:
                await self.refresh_tasks()
                await self._timer.wait()

    def _publish_tasks(self) -> None:
        fleet = self._fleet
        launches = [terminal.launch for terminal in fleet.terminals.values()]
        transitions = sorted(
            (switched_at, predecessor, launch.session)
            for launch in launches
            for predecessor, switched_at in launch.left.items()
            if launch.session
        )
        resumed_at = {launch.session: launch.started_at for launch in launches}
        running_sessions = {terminal.launch.session for terminal in fleet.list_running_terminals()}
        successors = {
            predecessor: successor
            for switched_at, predecessor, successor in transitions
            if predecessor not in running_sessions and resumed_at.get(predecessor, 0) < switched_at
        }
        self._task_map.replace_values(group_by_holder(self._open_tasks or (), successors))


@frozen
class OpenTaskLoader:
    """Refreshes the cache after each write, so that a reader never waits for the database."""

    _cache: Ref[OpenTaskCache]

    async def ensure_loaded(self) -> None:
        """Call before reading `FleetState.open_tasks`."""

    async def invalidate_tasks(self) -> None:
        """Call after a ledger write that may have changed a task."""
        await self._cache.ask(OpenTaskCache.refresh_tasks)


class OnDemandTaskLoader(OpenTaskLoader):
    """Refreshes the cache before each read."""

    async def ensure_loaded(self) -> None:
        await self._cache.ask(OpenTaskCache.refresh_tasks)

    async def invalidate_tasks(self) -> None:
        pass
