"""The waits that have a file, and the agent to which each belongs."""

import os
from collections.abc import Callable

import psutil
import trio
from attrs import frozen

from oko.actors.state.fleet import FleetState
from oko.actors.terminals.callers import find_ancestor_terminal, select_terminal
from oko.core.entries import ReadError
from oko.core.waits import OKO_WAIT_LOCATION, Wait
from oko.io.system.agent_process import is_alive
from oko.io.system.home import Home
from oko.io.system.origins import find_origin
from oko.io.system.wait_files import (
    find_waiting_session,
    get_oko_wait_directory,
    get_stado_wait_directory,
    read_wait_files,
)
from oko.io.transcripts.watcher import open_watcher


@frozen
class RegisteredWait:
    wait: Wait
    process: psutil.Process
    agent: str | None  # the agent's key


class WaitFiles:
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._oko_directory = get_oko_wait_directory(home)
        self._stado_directory = get_stado_wait_directory(home)
        self._home = home
        self._fleet = fleet
        self.registered_waits: dict[str, RegisteredWait] = {}
        self.read_errors: list[ReadError] = []

    async def watch_directories(self, on_change: Callable[[], None]) -> None:
        try:
            watcher = open_watcher()
        except OSError:  # the catalog reports it, and the periodic pass still finds the waits
            return
        try:
            watcher.add_root(self._oko_directory)
            watcher.add_root(self._stado_directory)
            while await watcher.wait_for_changes():
                on_change()
        finally:
            watcher.close()

    async def refresh_waits(self) -> set[str]:
        """Rescans the wait directories. Returns the agents whose waits have changed."""
        previous_waits, self.read_errors = self.registered_waits, []
        known_processes = {entry.process for entry in previous_waits.values()}
        processes = read_wait_files(self._oko_directory, known_processes, self.read_errors)
        processes |= read_wait_files(self._stado_directory, known_processes, self.read_errors)
        self.registered_waits = {
            wait.id: RegisteredWait(wait, process, await self._find_agent(wait, previous_waits.get(wait.id)))
            for wait, process in processes.items()
        }
        differing_waits = {(entry.wait, entry.agent) for entry in previous_waits.values()} ^ {
            (entry.wait, entry.agent) for entry in self.registered_waits.values()
        }
        return {agent for _, agent in differing_waits if agent}

    def get_waits(self, key: str) -> tuple[list[Wait], list[Wait]]:
        """The agent's waits that have a file, and those that appear only in its transcript."""
        activity = self._fleet.activity.get(key)
        printed_waits = activity.waits if activity else ()
        registered_waits = [entry.wait for entry in self.registered_waits.values() if entry.agent == key]
        registered_ids = {wait.id for wait in registered_waits}
        return registered_waits, [
            wait for wait in printed_waits if not (wait.id in registered_ids or self._has_ended(wait))
        ]

    def _has_ended(self, wait: Wait) -> bool:
        """If the wait's directory exists, a dead process means that it ended with its end line unread."""
        directory = self._oko_directory if wait.where == OKO_WAIT_LOCATION else self._stado_directory
        return os.path.isdir(directory) and not is_alive(wait.pid)

    async def _find_agent(self, wait: Wait, previous_wait: RegisteredWait | None) -> str | None:
        fleet = self._fleet
        launches = (status.launch for status in fleet.list_running_terminals())
        agents = {launch.job_pid or launch.pid: launch.key for launch in launches}
        if terminal := find_ancestor_terminal(wait.pid, fleet):
            return fleet.terminals[terminal].launch.key
        origin = find_origin(wait.pid, self._home, fleet.terminals)
        if status := fleet.terminals.get(select_terminal(origin, fleet) or ""):
            return status.launch.key
        if previous_wait and previous_wait.agent:
            return previous_wait.agent
        for activity in fleet.activity.values():
            if any(printed_wait.id == wait.id for printed_wait in activity.waits):
                return activity.session
        busy_activities = [
            candidate
            for candidate in fleet.activity.values()
            if (candidate.running or candidate.background) and candidate.session not in agents.values()
        ]
        if busy_activities and (
            session := await trio.to_thread.run_sync(
                find_waiting_session, wait.pid, busy_activities, set(agents)
            )
        ):
            return session
        return next(filter(fleet.has_agent, origin.sessions), None)
