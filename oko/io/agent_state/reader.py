"""Reads every state report on the machine, and merges them into one status for each session."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import msgspec
from attrs import evolve, frozen

from oko.core.attention import STATE_DIRECTORY
from oko.core.state_reports import ReportedStatus, StateReport
from oko.core.transcripts.activity import Activity
from oko.harness.claude.state_report import parse_registry_entry
from oko.io.agent_state.report_file import ReportFile, ReportParser
from oko.io.system.home import Home

_RETENTION_SECONDS = 48 * 3600  # of the report of a process that has exited


@frozen
class StatusSnapshot:
    statuses: Mapping[str, ReportedStatus]  # by session
    errors: Mapping[str, str]  # by path
    is_incomplete: bool  # a file was being written
    reported_sessions: Collection[str]  # also those of another machine or container
    reporting_pids: Collection[int]


class StateReportReader:
    def __init__(self, home: Home) -> None:
        self.own_directory = home.get_path(STATE_DIRECTORY)
        self._files: dict[str, ReportFile] = {}
        self._previous_statuses: dict[str, ReportedStatus] = {}
        self._previous_read_at = 0.0

    def read_statuses(self, registries: Collection[str], activity: Mapping[str, Activity]) -> StatusSnapshot:
        """`registries` are Claude Code's `sessions` directories."""
        errors, now = self._list_files(registries), time.time()
        statuses_by_session: defaultdict[str, list[ReportedStatus]] = defaultdict(list)
        for file in self._files.values():
            file.reload_report()
            if file.error:
                errors[file.path] = file.error
            if file.report and (status := file.get_status(activity.get(file.report.session))):
                statuses_by_session[file.report.session].append(status)
        statuses = {
            session: _merge_statuses(candidates) for session, candidates in statuses_by_session.items()
        }
        # Claude Code deletes its report at exit, and overwrites it when it switches to another session.
        for session, status in self._previous_statuses.items():
            ended_at = status.ended_at or self._previous_read_at
            if session not in statuses and ended_at > now - _RETENTION_SECONDS:
                changed_at = ended_at if status.dialog else status.dialog_changed_at
                statuses[session] = evolve(
                    status,
                    dialog=None,
                    dialog_changed_at=changed_at,
                    ended_at=ended_at,
                    exit_detected_at=status.exit_detected_at or now,
                )
        self._previous_statuses, self._previous_read_at = statuses, now
        reports = [file.report for file in self._files.values() if file.report]
        return StatusSnapshot(
            statuses,
            errors,
            any(file.is_incomplete for file in self._files.values()),
            {report.session for report in reports},
            {report.pid for report in reports},
        )

    def delete_expired_reports(self) -> None:
        """Only Oko's own files, and only those whose process has exited."""
        for path, file in self._files.items():
            with suppress(OSError):
                if (
                    os.path.dirname(path) == self.own_directory
                    and os.stat(path).st_mtime < time.time() - _RETENTION_SECONDS
                    and not ((status := file.get_status(None)) and status.is_running)
                ):
                    os.unlink(path)

    def _list_files(self, registries: Collection[str]) -> dict[str, str]:
        """Returns the error of each directory that cannot be listed. Its files stay as last listed."""
        parsers: dict[str, ReportParser] = dict.fromkeys(registries, parse_registry_entry)
        parsers[self.own_directory] = _parse_own_report
        files: dict[str, ReportFile] = {}
        errors = {}
        for directory, parse in parsers.items():
            try:
                names = [
                    name for name in os.listdir(directory) if name[0].isdigit() and name.endswith(".json")
                ]
                paths = [os.path.join(directory, name) for name in names]
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError as error:
                errors[directory] = f"the agents' states cannot be listed: {error.strerror}"
                paths = [path for path in self._files if os.path.dirname(path) == directory]
            files |= {path: self._files.get(path) or ReportFile(path, parse) for path in paths}
        self._files = files
        return errors


def _parse_own_report(content: bytes) -> StateReport:
    return msgspec.json.decode(content, type=StateReport)


def _merge_statuses(statuses: Sequence[ReportedStatus]) -> ReportedStatus:
    """Several processes may have run one session. A dialog wins, then a live process, then the latest."""
    primary_status = max(
        statuses,
        key=lambda status: (
            bool(status.dialog),
            status.is_running,
            status.ended_at or status.dialog_changed_at,
        ),
    )
    return evolve(
        primary_status, closed_dialogs=tuple(sorted([*status.closed_dialogs for status in statuses]))
    )
