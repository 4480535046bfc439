"""Records each sign when it first appears, for `reflection report`."""

from contextlib import suppress

import trio

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.io.registers import history

_DEBOUNCE_SECONDS = 2.0  # the signs that follow a fan-out then share one commit


class SignRecorder(Actor):
    def __init__(self, fleet: FleetState, store: RegisterStore) -> None:
        self._fleet = fleet
        self._store = store
        self._timer = WakeupTimer()
        self._active_keys: set[tuple[str, str, str]] = set()
        self._unrecorded_signs: dict[tuple[str, str, str], tuple[str, str]] = {}

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._watch_ranking)

    async def flush_signs(self) -> None:
        """Returns once every sign so far is on disk."""
        self._collect_new_signs()
        if batch := dict(self._unrecorded_signs):
            await self._store.write(history.add_signs, [(*key, *details) for key, details in batch.items()])
            for key in batch:
                self._unrecorded_signs.pop(key, None)

    def _collect_new_signs(self, _: str = "") -> None:
        fleet = self._fleet
        if not fleet.roles or (ranking := fleet.ranking.get("")) is None:
            return  # with no supervisor no reflection is recorded
        active_signs = {
            (agent.agent_key, sign.sign, sign.occasion): (sign.evidence, ranking.at)
            for agent in ranking.agents
            if agent.session or agent.agent_key in fleet.roles  # a plain program has no session
            for sign in agent.signs
        }
        for sign_key in active_signs.keys() - self._active_keys:
            self._unrecorded_signs.setdefault(sign_key, active_signs[sign_key])
            self._timer.schedule_in(_DEBOUNCE_SECONDS)
        self._active_keys = set(active_signs)

    async def _watch_ranking(self) -> None:
        with self._fleet.ranking.subscribe(self._collect_new_signs):
            self._collect_new_signs()
            while True:
                await self._timer.wait()
                with suppress(Refusal):  # retried with the next sign
                    await self.flush_signs()
