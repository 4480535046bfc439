"""One file in which a process publishes its state, and the state that Oko infers for that process."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import psutil
from msgspec.structs import replace

from oko.core.screen_state import Dialog
from oko.core.state_reports import DialogBasis, ReportedDialog, ReportedStatus, StateReport
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.call_categories import CallCategory
from oko.harness import load_harnesses
from oko.harness.codex.state_report import match_commands
from oko.harness.hooks import HarnessHooks
from oko.io.agent_state import commands
from oko.io.system.agent_process import get_start_time
from oko.io.system.files import read_file_signature

ReportParser = Callable[[bytes], StateReport | None]

_MAX_REPORT_BYTES = 8 << 20
_MAX_WRITE_SECONDS = 2.0  # Claude Code rewrites its file in place, so a newer one may be incomplete
_MIN_SAMPLE_INTERVAL_SECONDS = 1.0
START_TIME_TOLERANCE_SECONDS = 2.0


class ReportFile:
    def __init__(self, path: str, parse: ReportParser) -> None:
        self.path = path
        self.report: StateReport | None = None
        self.error: str | None = None  # why the file cannot be read
        self.is_incomplete = False  # it was read during a write, and must be read again
        self._parse_report = parse
        self._file_signature: object = None
        self._process: ReportingProcess | None = None

    def reload_report(self) -> None:
        """Keeps the previous report if the file cannot be parsed."""
        if (file_signature := read_file_signature(self.path)) == self._file_signature:
            return
        self.error, self.is_incomplete, modified_at = None, False, 0.0
        try:
            with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                modified_at = os.fstat(file.fileno()).st_mtime
                report = self._parse_report(file.read(_MAX_REPORT_BYTES) or b"")
        except FileNotFoundError:
            return
        except (OSError, ValueError, RecursionError) as error:
            self.is_incomplete = abs(time.time() - modified_at) < _MAX_WRITE_SECONDS
            self.error = None if self.is_incomplete else f"the agent's state cannot be read: {error}"
            return
        is_same_session = self.report and report and self.report.session == report.session
        if not (is_same_session and self._process and self._process.is_alive()):
            self._process = ReportingProcess.find_for_report(report, modified_at) if report else None
        self._file_signature, self.report = file_signature, report

    def get_status(self, activity: Activity | None) -> ReportedStatus | None:
        """None if the file does not describe a process on this machine."""
        return self._process.get_status(self.report, activity) if self._process and self.report else None


class ReportingProcess:
    def __init__(self, process: psutil.Process | None) -> None:
        self._process = process  # None once it has exited
        self._first_seen_at = time.time()
        self._alive_at = 0.0
        self._exit_detected_at: float | None = None
        self._close_times: dict[str, float] = {}  # inferred, by dialog id
        self._matched_pids: dict[str, int] = {}  # of the command that closed each dialog
        self._scanned_signatures: dict[str, object] = {}  # of each open dialog's transcript
        self._written_bytes: dict[int, int] = {}
        self._output_at = 0.0
        self._sampled_at = -math.inf  # on the monotonic clock

    @classmethod
    def find_for_report(cls, report: StateReport, modified_at: float) -> ReportingProcess | None:
        """None if the report's pid cannot be trusted: it is from another machine, or was reused."""
        try:
            process = psutil.Process(report.pid)
            is_reused = get_start_time(report.pid) > modified_at + START_TIME_TOLERANCE_SECONDS
        except psutil.NoSuchProcess, ProcessLookupError:
            return None if _is_foreign_pid_domain(report.pid_domain) else cls(None)
        except psutil.AccessDenied, PermissionError:
            return None
        return None if is_reused or _is_foreign_pid_domain(report.pid_domain) else cls(process)

    def is_alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = self._process
            if process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                self._alive_at = time.time()
                return True
        self._process, self._exit_detected_at = None, self._exit_detected_at or time.time()
        return False

    def get_status(self, report: StateReport, activity: Activity | None) -> ReportedStatus:
        is_alive = self.is_alive()
        ended_at = None if is_alive else max(self._alive_at, report.updated_at)
        dialogs = self._infer_close_times(report)
        closed_intervals = tuple(
            (dialog.opened_at, end) for dialog in dialogs if (end := dialog.closed_at or ended_at)
        )
        open_dialog = next((dialog for dialog in dialogs if is_alive and dialog.closed_at is None), None)
        if is_alive and activity and not open_dialog:
            self._sample_output(report, activity)
        changed_at = max([report.status_changed_at, *(end for _, end in closed_intervals)])
        is_answer_hidden = open_dialog and open_dialog.origin and open_dialog.origin.is_answer_hidden
        return ReportedStatus(
            dialog=Dialog(open_dialog.kind, open_dialog.text) if open_dialog else None,
            dialog_basis=DialogBasis.OPENING_REPORT if is_answer_hidden else DialogBasis.REPORT,
            dialog_changed_at=open_dialog.opened_at if open_dialog else changed_at,
            closed_dialogs=closed_intervals,
            observed_since=report.history_since or self._first_seen_at,
            call_output_at=max(report.output_at, self._output_at),
            ended_at=ended_at,
            exit_detected_at=self._exit_detected_at,
        )

    def _infer_close_times(self, report: StateReport) -> list[ReportedDialog]:
        reported_ids = {dialog.id for dialog in report.dialogs}
        for dialog_id in self._close_times.keys() - reported_ids:
            del self._close_times[dialog_id]
            self._matched_pids.pop(dialog_id, None)
        pending_dialogs = [
            dialog for dialog in report.dialogs if dialog.origin and dialog.id not in self._close_times
        ]
        pending_dialogs = [dialog for dialog in pending_dialogs if not self._scan_transcript(dialog)]
        if pending_dialogs and self._process and (hooks := _get_hooks(pending_dialogs[0])):
            get_thread = partial(hooks.get_command_thread, session=report.session)
            running_commands = commands.list_commands(report.pid, get_thread)
            unmatched_commands = [
                command for command in running_commands if command.pid not in self._matched_pids.values()
            ]
            for dialog_id, command in match_commands(pending_dialogs, unmatched_commands).items():
                self._close_times[dialog_id], self._matched_pids[dialog_id] = command.started_at, command.pid
        self._scanned_signatures = {
            dialog.id: self._scanned_signatures.get(dialog.id) for dialog in pending_dialogs
        }
        return [
            replace(dialog, closed_at=self._close_times.get(dialog.id, dialog.closed_at))
            for dialog in report.dialogs
        ]

    def _scan_transcript(self, dialog: ReportedDialog) -> bool:
        """Whether the transcript shows that `dialog` has closed."""
        assert dialog.origin
        if not (hooks := _get_hooks(dialog)):
            return False
        file_signature = read_file_signature(dialog.origin.transcript)
        if file_signature == self._scanned_signatures.get(dialog.id):
            return False
        try:
            with open(dialog.origin.transcript, "rb") as file:
                file.seek(dialog.origin.transcript_offset)
                closed_at = hooks.find_close_time(dialog, file)
        except FileNotFoundError:
            closed_at = dialog.opened_at  # the session was archived or deleted
        except OSError:  # the transcript's own reader reports the error
            return False
        self._scanned_signatures[dialog.id] = file_signature
        if closed_at is not None:
            self._close_times[dialog.id] = closed_at
        return closed_at is not None

    def _sample_output(self, report: StateReport, activity: Activity) -> None:
        calls = activity.running
        if not calls or time.monotonic() < self._sampled_at + _MIN_SAMPLE_INTERVAL_SECONDS:
            return
        self._sampled_at = time.monotonic()
        since_time = min(call.started_at for call in calls)
        if activity.harness == "claude":
            self._output_at = commands.get_claude_output_time(report.pid, since_time, len(calls))
        elif activity.harness == "codex":
            is_polling = all(call.purpose is CallCategory.POLL for call in calls)  # of an earlier command
            self._sample_writes(
                report, 0.0 if is_polling else since_time - commands.START_TIME_RESOLUTION_SECONDS
            )

    def _sample_writes(self, report: StateReport, since_time: float) -> None:
        running_commands = commands.list_codex_commands(report.pid)
        counts = commands.count_written_bytes(
            command
            for command in running_commands
            if command.thread == report.session and command.started_at >= since_time
        )
        if any(count > self._written_bytes.get(pid, count) for pid, count in counts.items()):
            self._output_at = time.time()
        self._written_bytes = counts


def _get_hooks(dialog: ReportedDialog) -> HarnessHooks | None:
    harness = load_harnesses().get(dialog.origin.harness) if dialog.origin else None
    return harness.hooks if harness else None


def _is_foreign_pid_domain(pid_domain: str | None) -> bool:
    """A container or another machine may share the directory. An unknown format counts as local."""
    if not (pid_domain and pid_domain.startswith("linux:") and pid_domain.endswith("]")):
        return False
    return not pid_domain.endswith(_get_pid_namespace())


@cache
def _get_pid_namespace() -> str:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return "no pid namespace"
