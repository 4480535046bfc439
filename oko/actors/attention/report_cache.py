"""The executors' reports, reread when their file changes."""

from oko.actors.state.fleet import FleetState
from oko.core.attention.reports import WorkReport
from oko.core.errors import Refusal
from oko.io.storage.work_reports import REPORTS_DOCUMENT, read_reports
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home


class ReportCache:
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._home = home
        self._fleet = fleet
        self._file_signature: object = None
        self._work_reports: tuple[WorkReport, ...] = ()

    def get_reports(self, executor: str) -> list[WorkReport]:
        return [report for report in self._work_reports if report.executor == executor]

    def refresh_reports(self) -> set[str]:
        """Returns the executors whose reports changed. A corrupt file leaves the cache unchanged."""
        previous_reports, path = self._work_reports, self._home.get_path(REPORTS_DOCUMENT.name)
        if (file_signature := read_file_signature(path)) != self._file_signature:
            try:
                self._work_reports, self._file_signature = read_reports(self._home), file_signature
                self._fleet.clear_read_error(path)
            except Refusal as refusal:
                self._fleet.report_read_error(path, str(refusal))
        return {report.executor for report in set(previous_reports) ^ set(self._work_reports)}
