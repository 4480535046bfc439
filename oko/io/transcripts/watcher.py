"""Detects changes under the roots."""

import logging
import math
import os
import sys
from contextlib import suppress
from typing import Protocol

import trio

from oko.io.transcripts.finder import WAL_SUFFIX
lazy from oko.io.transcripts.inotify import InotifyWatcher
lazy from oko.io.transcripts.macos import MacosWatcher

_MIN_POLL_DELAY_SECONDS, _MAX_POLL_DELAY_SECONDS = 0.25, 5.0
_POLL_DELAY_FACTOR = 20  # times a poll's duration, so polling uses about 5% of a core
# SQLite publishes a commit in shared memory, which causes no event, after its last write to the -wal file.
# So that write is reported at once, and again after each further delay.
_REPORT_DELAYS_SECONDS = (0.0, 0.001, 0.004, 0.01, 0.02, 0.06, 0.4, 2.0)
_LIMIT_NAME = "fs.inotify.max_*" if sys.platform == "linux" else "ulimit -n"

log = logging.getLogger(__name__)


class Watcher(Protocol):
    """The system's file events."""

    has_gaps: bool  # set when a directory could not be watched

    def add_root(self, root: str) -> None:
        """Watches a directory recursively, or one file. `root` need not exist yet."""

    def watch_appends(self, path: str) -> None:
        """Hints that a file under a root is about to be appended to, perhaps without being closed."""

    async def wait_for_changes(self) -> set[str]:
        """Waits for changed files, and for directories under which anything may have changed."""

    def close(self) -> None: ...


def open_watcher() -> Watcher:
    """Raises OSError if the system's watch limit is reached."""
    return InotifyWatcher() if sys.platform == "linux" else MacosWatcher()


class FallbackWatcher:
    """A watcher that misses no change: while file events are unavailable, a timer reports every root.

    A change to a database's -wal file is reported as a change to the database, several times.
    """

    def __init__(self) -> None:
        self._roots: set[str] = set()
        self._file_watcher: Watcher | None = None
        self._wait_scope = trio.CancelScope()
        self._polled_at: float | None = None  # set while the caller scans the roots
        self._next_poll_at = math.inf
        self._databases_by_wal: dict[str, str] = {}
        self._reported_at: dict[str, float] = {}  # by database
        self._report_delays: dict[str, list[float]] = {}  # by database: those of its remaining reports
        self._restore_watches()

    @property
    def is_polling(self) -> bool:
        return self._file_watcher is None or self._file_watcher.has_gaps

    def add_root(self, root: str, *, is_database: bool = False) -> None:
        if is_database:
            self._databases_by_wal[wal_path := os.path.realpath(root) + WAL_SUFFIX] = root
            self.add_root(wal_path)
        self._roots.add(root)
        if self._file_watcher:
            self._file_watcher.add_root(root)
        self._schedule_poll()

    def watch_appends(self, path: str) -> None:
        if self._file_watcher:
            self._file_watcher.watch_appends(path)

    async def wait_for_changes(self) -> set[str]:
        changed_paths: set[str] = set()
        while not changed_paths:
            with trio.move_on_at(min(map(self._get_report_time, self._report_delays), default=math.inf)):
                changed_paths = await self._wait_for_events()
            for path in list(changed_paths):
                if path in self._databases_by_wal or path.endswith(f".db{WAL_SUFFIX}"):
                    database = self._databases_by_wal.get(path) or path.removesuffix(WAL_SUFFIX)
                    self._report_delays[database] = list(_REPORT_DELAYS_SECONDS)
                    changed_paths.remove(path)
            changed_paths.update(self._pop_due_databases())
        return changed_paths

    def _get_report_time(self, database: str) -> float:
        return self._reported_at.get(database, -math.inf) + self._report_delays[database][0]

    def _pop_due_databases(self) -> list[str]:
        now = trio.current_time()
        databases = [database for database in self._report_delays if self._get_report_time(database) <= now]
        for database in databases:
            self._reported_at[database] = now
            del self._report_delays[database][0]
            if not self._report_delays[database]:
                del self._report_delays[database], self._reported_at[database]
        return databases

    async def _wait_for_events(self) -> set[str]:
        self._schedule_poll()
        self._polled_at = None
        with trio.move_on_at(self._next_poll_at) as self._wait_scope:
            return (
                await self._file_watcher.wait_for_changes()
                if self._file_watcher
                else await trio.sleep_forever()
            )
        self._polled_at, self._next_poll_at = trio.current_time(), math.inf
        self._restore_watches()
        return self._roots - self._databases_by_wal.keys()

    def close(self) -> None:
        if self._file_watcher:
            self._file_watcher.close()

    def _schedule_poll(self) -> None:
        if not self.is_polling or self._next_poll_at != math.inf:
            return
        now = trio.current_time()
        if self._polled_at is None:
            log.warning("transcripts are polled until file watches are available (%s)", _LIMIT_NAME)
        delay_seconds = _POLL_DELAY_FACTOR * (now - (self._polled_at or now))
        delay_seconds = min(max(delay_seconds, _MIN_POLL_DELAY_SECONDS), _MAX_POLL_DELAY_SECONDS)
        self._wait_scope.deadline = self._next_poll_at = now + delay_seconds

    def _restore_watches(self) -> None:
        with suppress(OSError):
            self._file_watcher = self._file_watcher or open_watcher()
            self._file_watcher.has_gaps = False
            for root in self._roots:
                self._file_watcher.add_root(root)
