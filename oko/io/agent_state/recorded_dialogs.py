"""The state of a session whose transcript records its dialogs, and whose process keeps a lock file."""

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import psutil

from oko.core.screen_state import Dialog
from oko.core.state_reports import ReportedStatus
from oko.core.transcripts.activity import Activity
from oko.harness import get_harness
from oko.io.agent_state.report_file import START_TIME_TOLERANCE_SECONDS
from oko.io.system.agent_process import get_start_time, is_alive


def has_open_dialog(activity: Activity) -> bool:
    return any(dialog.closed_at is None for dialog in activity.dialogs)


def infer_recorded_statuses(activities: Iterable[Activity]) -> dict[str, ReportedStatus]:
    statuses = {}
    for activity in activities:
        locks: Mapping[int, str] = {}
        if not activity.exited:
            with suppress(OSError):
                locks = get_harness(activity.harness).transcripts.list_process_locks(activity.transcript)
        if locks or activity.dialogs:
            statuses[activity.session] = _build_status(activity, locks)
    return statuses


def _build_status(activity: Activity, locks: Mapping[int, str]) -> ReportedStatus:
    """Without `locks` nothing shows whether a process runs, so no dialog counts as open."""
    is_running = any(_holds_lock(pid, path) for pid, path in locks.items())
    open_dialogs = (dialog for dialog in activity.dialogs if is_running and dialog.closed_at is None)
    open_dialog = next(open_dialogs, None)
    intervals = tuple((dialog.opened_at, dialog.closed_at) for dialog in activity.dialogs if dialog.closed_at)
    last_closed_at = max((closed_at for _, closed_at in intervals), default=0.0)
    ended_at = activity.last_at if activity.exited or (locks and not is_running) else None
    return ReportedStatus(
        dialog=Dialog(open_dialog.kind, open_dialog.text) if open_dialog else None,
        dialog_changed_at=open_dialog.opened_at if open_dialog else last_closed_at,
        closed_dialogs=intervals,
        observed_since=activity.dialogs[0].opened_at if activity.dialogs else math.inf,
        ended_at=ended_at,
        exit_detected_at=ended_at,
    )


def _holds_lock(pid: int, path: str) -> bool:
    """A process that started after the lock was written has only reused its pid."""
    with suppress(OSError, psutil.Error):
        return is_alive(pid) and get_start_time(pid) <= os.stat(path).st_mtime + START_TIME_TOLERANCE_SECONDS
    return False
