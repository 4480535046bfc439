"""`work-reports.json`: the work that executors have finished or released, until each report expires."""

import os
from collections.abc import Callable, Iterable
from sqlite3 import Connection

from attrs import frozen

from oko.core.attention.reports import WorkReport
from oko.core.delivery.state import DeliveryStatus
from oko.core.errors import Refusal
from oko.core.times import format_time
from oko.io.storage.documents import Document
from oko.io.system.files import lock_file
from oko.io.system.home import Home

_LOCK_TIMEOUT_SECONDS = 10.0
# The clock can be set back, so a send that follows a report can have an earlier timestamp.
_CLOCK_MARGIN_SECONDS, _CLOCK_MARGIN_SENDS = 86400, 1000


@frozen
class _Reports:
    reports: tuple[WorkReport, ...]


REPORTS_DOCUMENT = Document(
    "work-reports.json",
    _Reports,
    "the executors' reports",
    remedy="delete it, and see `oko defects list --state repaired`",
    is_optional=True,
)


def read_reports(home: Home) -> tuple[WorkReport, ...]:
    return document.reports if (document := REPORTS_DOCUMENT.read(home)) else ()


def update_reports(
    home: Home, update_function: Callable[[tuple[WorkReport, ...]], Iterable[WorkReport]]
) -> None:
    """Blocks on a file lock, because a command with no service writes the file too."""
    try:
        with lock_file(os.path.join(home.ensure_directory(), "work-reports.lock"), _LOCK_TIMEOUT_SECONDS):
            reports = read_reports(home)
            if (updated_reports := tuple(update_function(reports))) != reports:
                REPORTS_DOCUMENT.write(home, _Reports(updated_reports))
    except OSError as error:
        raise Refusal(f"{home.get_path(REPORTS_DOCUMENT.name)} cannot be locked: {error}") from error


def list_attempts(db: Connection, report: WorkReport) -> list[tuple[DeliveryStatus, str | None]]:
    """The status and reason of each delivery of the report's message. Skips the sends that predate it."""
    rows = db.execute(
        """SELECT delivery, cause FROM deliveries WHERE send IN (
               SELECT id FROM sends WHERE text = ? AND id > coalesce(
                   (SELECT id FROM sends WHERE at < ? ORDER BY id DESC LIMIT 1 OFFSET ?), 0))""",
        (report.message, format_time(report.at - _CLOCK_MARGIN_SECONDS), _CLOCK_MARGIN_SENDS),
    )
    return [(DeliveryStatus(delivery), reason) for delivery, reason in rows]
