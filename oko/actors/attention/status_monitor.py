"""Synchronizes `FleetState.reported_statuses` with the state that the agent CLIs publish."""

import math
import os
import time

import trio

from oko.actors.runtime import Actor, ObservableMap, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.core.state_reports import ReportedStatus
from oko.harness.codex.state_report import has_only_shell_calls
from oko.io.agent_state.reader import StateReportReader
from oko.io.agent_state.recorded_dialogs import has_open_dialog, infer_recorded_statuses
from oko.io.agent_state.unreported_exits import ExitDetector, expects_report
from oko.io.agent_state.unstarted_calls import UnstartedCallDetector
from oko.io.system.home import Home
from oko.io.transcripts.watcher import Watcher, open_watcher

_DEBOUNCE_SECONDS = 0.01
# No file event announces a process's exit, a command's start or its output, so those are polled.
_DIALOG_POLL_SECONDS = 0.5
_TURN_POLL_SECONDS = 2.0
_IDLE_POLL_SECONDS = 60.0
_CLEANUP_SECONDS = 3600.0


class StatusMonitor(Actor):
    ask_timeout_seconds = Catalog.ask_timeout_seconds

    def __init__(
        self,
        home: Home,
        fleet: FleetState,
        status_map: ObservableMap[ReportedStatus],
        transcripts: Transcripts,
    ) -> None:
        self._fleet = fleet
        self._status_map = status_map
        self._transcripts = transcripts
        self._report_reader = StateReportReader(home)
        self._call_detector = UnstartedCallDetector()
        self._exit_detector = ExitDetector()
        self._timer = WakeupTimer()
        self._lock = trio.Lock()
        self._nursery: trio.Nursery | None = None  # set once the background refresh runs
        self._file_watcher: Watcher | None = None
        self._watched_directories: set[str] = set()
        self._root_count = -1  # of the transcript roots at the last refresh
        self._error_paths: set[str] = set()
        self._cleanup_deadline = -math.inf

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        nursery.start_soon(self._refresh_on_timer)

    def close(self) -> None:
        if self._file_watcher:
            self._file_watcher.close()

    async def ensure_current(self) -> None:
        """Returns once `FleetState.reported_statuses` is current."""
        if not self._nursery or self._root_count != len(self._transcripts.inventory.roots):
            await self._refresh_statuses()

    async def _refresh_on_timer(self) -> None:
        with self._fleet.activity.subscribe(self._on_activity_change):
            while True:
                await self._refresh_statuses()
                await self._timer.wait()
                await self._fleet.fan_out_gate.wait_for_release()

    def _on_activity_change(self, session: str) -> None:
        status, activity = self._fleet.reported_statuses.get(session), self._fleet.activity.get(session)
        may_have_exited = activity and expects_report(activity)
        may_have_dialog = (status and status.dialog) or (
            activity and has_open_dialog(activity) and not self._fleet.is_running(session)
        )
        if may_have_dialog or self._root_count != len(self._transcripts.inventory.roots):
            self._timer.schedule_in(_DEBOUNCE_SECONDS)
        elif (status and status.is_running) or self._has_external_shell_calls(session) or may_have_exited:
            self._timer.schedule_in(_TURN_POLL_SECONDS)

    def _has_external_shell_calls(self, session: str) -> bool:
        activity = self._fleet.activity.get(session)
        return bool(activity and has_only_shell_calls(activity) and not self._fleet.is_running(session))

    async def _refresh_statuses(self) -> None:
        fleet, inventory = self._fleet, self._transcripts.inventory
        async with self._lock:
            roots = list(inventory.roots)
            registries = {
                os.path.join(os.path.dirname(root.path), "sessions")
                for root in roots
                if root.harness == "claude" and os.path.basename(root.path) == "projects"
            }
            if self._nursery:
                self._watch_directories({*registries, self._report_reader.own_directory}, self._nursery)
            activity = dict(fleet.activity.items())
            snapshot = await trio.to_thread.run_sync(self._report_reader.read_statuses, registries, activity)
            unreported_activities = [
                activity[session]
                for session in filter(self._has_external_shell_calls, activity)
                if not ((status := snapshot.statuses.get(session)) and status.is_running)
            ]
            inferred_statuses = await trio.to_thread.run_sync(
                self._call_detector.infer_statuses, unreported_activities, time.time()
            )
            external_activities = [activity[session] for session in activity if not fleet.is_running(session)]
            inferred_statuses |= await trio.to_thread.run_sync(
                self._exit_detector.infer_statuses, external_activities, registries, snapshot, time.time()
            )
            inferred_statuses |= await trio.to_thread.run_sync(infer_recorded_statuses, external_activities)
            self._status_map.replace_values({**snapshot.statuses, **inferred_statuses})
            for path in self._error_paths - snapshot.errors.keys():
                fleet.clear_read_error(path)
            for path, reason in snapshot.errors.items():
                fleet.report_read_error(path, reason)
            self._error_paths, self._root_count = set(snapshot.errors), len(roots)
            if self._nursery and trio.current_time() >= self._cleanup_deadline:
                self._cleanup_deadline = trio.current_time() + _CLEANUP_SECONDS
                await trio.to_thread.run_sync(self._report_reader.delete_expired_reports)
            self._timer.schedule_in(
                _DIALOG_POLL_SECONDS if snapshot.is_incomplete else self._get_poll_interval()
            )
        # A dialog may stay open for longer than a silent transcript stays loaded.
        waiting_sessions = [
            session for session in fleet.list_reported_dialogs() if session not in fleet.activity
        ]
        if unloaded_sessions := [session for session in waiting_sessions if session in inventory.sessions]:
            await self._transcripts.catalog.ask(Catalog.load_sessions, unloaded_sessions)

    def _get_poll_interval(self) -> float:
        fleet = self._fleet
        if self._file_watcher is None or self._file_watcher.has_gaps or fleet.list_reported_dialogs():
            return _DIALOG_POLL_SECONDS
        for session, status in fleet.reported_statuses.items():
            if status.is_running and (activity := fleet.activity.get(session)) and activity.turn_open:
                return _TURN_POLL_SECONDS
        return _TURN_POLL_SECONDS if self._call_detector.active_times else _IDLE_POLL_SECONDS

    def _watch_directories(self, directories: set[str], nursery: trio.Nursery) -> None:
        if self._file_watcher is None:
            try:
                self._file_watcher = open_watcher()
            except OSError:  # polling takes over, and the next refresh tries again
                return
            nursery.start_soon(self._forward_file_events, self._file_watcher)
        for directory in directories - self._watched_directories:
            self._file_watcher.add_root(directory)
        self._watched_directories |= directories

    async def _forward_file_events(self, watcher: Watcher) -> None:
        while await watcher.wait_for_changes():
            self._timer.schedule_in(_DEBOUNCE_SECONDS)
