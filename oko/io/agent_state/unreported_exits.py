"""Infers the exits of Claude Code that left no record: it deletes its report at exit."""

import math
import os
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from oko.core.state_reports import ReportedStatus
from oko.core.transcripts.activity import Activity
from oko.harness import get_harness
from oko.io.agent_state.reader import StatusSnapshot


def expects_report(activity: Activity) -> bool:
    return activity.harness == "claude" and not activity.exited


class ExitDetector:
    def __init__(self) -> None:
        self._inferred_statuses: dict[
            str, ReportedStatus
        ] = {}  # kept, so that each exit costs one scan of processes

    def infer_statuses(
        self,
        activities: Iterable[Activity],
        registries: Collection[str],
        snapshot: StatusSnapshot,
        now: float,
    ) -> dict[str, ReportedStatus]:
        """Returns a status for each session that no process reports, and that no other process may run."""
        roots = tuple(os.path.join(os.path.dirname(path), "") for path in registries if os.path.isdir(path))
        statuses, candidates = {}, []
        for activity in filter(expects_report, activities):
            if activity.session in snapshot.reported_sessions or activity.session in snapshot.statuses:
                continue
            if (
                status := self._inferred_statuses.get(activity.session)
            ) and status.ended_at == activity.last_at:
                statuses[activity.session] = status
            elif activity.transcript.startswith(roots):
                candidates.append(activity)
        if candidates and not (snapshot.errors or snapshot.is_incomplete):
            directories = _list_working_directories(excluded_pids=snapshot.reporting_pids)
            for activity in candidates:
                if os.path.realpath(activity.cwd or "/") not in directories:
                    statuses[activity.session] = ReportedStatus(
                        observed_since=math.inf, ended_at=activity.last_at, exit_detected_at=now
                    )
        self._inferred_statuses = statuses
        return statuses


def _list_working_directories(excluded_pids: Collection[int]) -> set[str]:
    """Of Claude Code's processes. An old version, for one, keeps no report."""
    traits, directories = get_harness("claude").traits, set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid not in excluded_pids and traits.is_program(process.cmdline()):
                directories.add(process.cwd())
    return directories
