"""Infers the permission dialogs of a Codex that has no hooks, from shell calls that have no process."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

from oko.core.screen_state import Dialog, DialogKind
from oko.core.state_reports import DialogBasis, ReportedStatus
from oko.core.transcripts.activity import Activity
from oko.harness.codex.state_report import MAX_SHELL_CALL_SECONDS, get_lock_path, has_only_shell_calls
from oko.io.agent_state.commands import START_TIME_RESOLUTION_SECONDS, list_codex_commands


class UnstartedCallDetector:
    def __init__(self) -> None:
        # By each session that must be polled: when its calls started, or last had a process.
        self.active_times: dict[str, float] = {}

    def infer_statuses(self, activities: Iterable[Activity], now: float) -> dict[str, ReportedStatus]:
        """Returns a status only for a session that is at a dialog."""
        statuses, active_times = {}, {}
        for activity in filter(has_only_shell_calls, activities):
            session, start_times = activity.session, [call.started_at for call in activity.running]
            if not (pid := _find_lock_holder(get_lock_path(activity))):
                continue
            has_process = any(
                command.thread == session
                and command.started_at >= min(start_times) - START_TIME_RESOLUTION_SECONDS
                for command in list_codex_commands(pid)
            )
            active_at = max(*start_times, activity.last_result_at, self.active_times.get(session, 0.0))
            active_times[session] = active_at = now if has_process else active_at
            if now - active_at > MAX_SHELL_CALL_SECONDS:
                statuses[session] = ReportedStatus(
                    dialog=Dialog(DialogKind.PERMISSION, ""),
                    dialog_basis=DialogBasis.UNSTARTED_CALL,
                    dialog_changed_at=active_at,
                    observed_since=math.inf,
                )
        self.active_times = active_times
        return statuses


def _find_lock_holder(path: str) -> int | None:
    """Linux only. Matches the inode and then the path: on Btrfs, `stat` reports another device number."""
    with suppress(OSError), open("/proc/locks") as locks_file:
        inode_suffix = f":{os.stat(path).st_ino}"
        for *_, pid, file_id, _start, _end in map(str.split, locks_file):
            with suppress(psutil.Error, ValueError):
                if file_id.endswith(inode_suffix) and any(
                    file.path == os.path.realpath(path) for file in psutil.Process(int(pid)).open_files()
                ):
                    return int(pid)
    return None
