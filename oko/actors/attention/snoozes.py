"""A cache of the snooze file."""

from contextlib import suppress

import trio

from oko.actors.state.fleet import FleetState
from oko.core.attention.clock import ClockHistory
from oko.core.attention.snoozes import Snooze
from oko.core.errors import Refusal
from oko.io.storage.attention_files import SNOOZES_DOCUMENT, load_snoozes, update_snoozes
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home


class SnoozeCache:
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._home = home
        self._fleet = fleet
        self._file_signature: object = None
        self._snoozes: tuple[Snooze, ...] = ()

    def get_snoozes(self, agent: str) -> list[Snooze]:
        return [snooze for snooze in self._snoozes if snooze.agent == agent]

    def refresh_snoozes(self, clock: ClockHistory) -> set[str]:
        """Returns the agents whose snoozes changed. A corrupt file leaves the cache unchanged."""
        previous_snoozes, path = self._snoozes, self._home.get_path(SNOOZES_DOCUMENT.name)
        if (file_signature := read_file_signature(path)) != self._file_signature:
            self._file_signature = file_signature
            try:
                self._snoozes = load_snoozes(self._home)
                self._fleet.clear_read_error(path)
            except Refusal as refusal:
                self._fleet.report_read_error(path, str(refusal))
        if (corrected_snoozes := _correct_start_times(self._snoozes, clock)) != self._snoozes:
            self._snoozes = corrected_snoozes
            with suppress(Refusal):  # the next run corrects them again
                update_snoozes(
                    self._home,
                    lambda stored_snoozes: _correct_start_times(stored_snoozes, clock),
                    timeout_seconds=0.0,
                )
        return {snooze.agent for snooze in set(previous_snoozes) ^ set(self._snoozes)}

    async def add_snoozes(self, snoozes: list[Snooze], now: float) -> None:
        """Each snooze replaces the stored one with the same agent and sign."""
        replaced_keys = {(snooze.agent, snooze.sign) for snooze in snoozes}

        def replace_snoozes(stored_snoozes: tuple[Snooze, ...]) -> list[Snooze]:
            retained_snoozes = [
                snooze for snooze in stored_snoozes if (snooze.agent, snooze.sign) not in replaced_keys
            ]
            return [snooze for snooze in retained_snoozes + snoozes if snooze.expires_at > now]

        await trio.to_thread.run_sync(update_snoozes, self._home, replace_snoozes)
        self._file_signature = None


def _correct_start_times(snoozes: tuple[Snooze, ...], clock: ClockHistory) -> tuple[Snooze, ...]:
    return tuple(snooze.correct_start_time(clock) for snooze in snoozes)
