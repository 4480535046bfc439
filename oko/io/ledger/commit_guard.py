"""Lets a caller that times out stop the commits of the thread that it abandons."""

import threading
from contextvars import ContextVar

from oko.core.errors import Refusal


class CommitGuard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._has_begun_commit = False

    def begin_commit(self) -> None:
        with self._lock:
            if self._is_cancelled:
                raise Refusal("the ledger's transaction was cancelled before its commit")
            self._has_begun_commit = True

    def cancel(self) -> bool:
        """Returns False if a commit has started, which may still take effect."""
        with self._lock:
            self._is_cancelled = True
            return not self._has_begun_commit


current_guard = ContextVar[CommitGuard | None]("commit_guard", default=None)
