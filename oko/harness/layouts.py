"""Describes transcripts that are not JSONL files. `oko.io.transcripts.stores` does all their I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

_SESSION_SEPARATOR = "/#"

# Returns the content of each `.json` file in a directory, by its name without that suffix, in name order.
type ReadDirectory = Callable[[str], Mapping[str, bytes]]
# Runs a SELECT statement with its parameters, and returns the rows.
type RunQuery = Callable[[str, Sequence[object]], list[Any]]
# Takes a database's path, its layout and a SELECT statement. Returns no row if the database is unreadable.
type QueryDatabase = Callable[[str, DatabaseLayout, str], Sequence[Any]]
# The parent session's id, and a value that changes whenever the session does, or None if there is none.
type SessionVersion = tuple[str | None, object]


class DocumentLayout(ABC):
    """A transcript is a JSON document that is rewritten at each change."""

    @abstractmethod
    def convert_document(self, path: str, document: bytes, read_directory: ReadDirectory) -> Iterable[bytes]:
        """Returns the JSON records for the decoder. Raises ValueError if `document` is invalid.

        A reader continues after a rewrite that only adds records, and starts again after any other.
        `read_directory` is for a session that continues in other files.
        """

    def was_imported(
        self, path: str, read_document: Callable[[], bytes], query_database: QueryDatabase
    ) -> bool:
        """Whether a database has replaced the document, which is then no transcript. May raise ValueError."""
        return False


class SessionExtent(NamedTuple):
    modified_milliseconds: int
    snapshot_count: int  # an upper bound on the number of records in the snapshot
    log_start: int = 0  # the first sequence number of the log that is read
    log_stop: int = 0  # one more than the last
    log_id: str = ""  # changes if the log is recreated


class SessionChanges(NamedTuple):
    position: object  # identifies the database's current content
    # Those that were added or changed. None if there may be other changes, such as a deletion.
    sessions: Collection[str] | None = None


class DatabaseLayout(ABC):
    """A SQLite database holds many sessions.

    A session's records are a snapshot of the rows that predate its log, then that append-only log.
    """

    tables: ClassVar[Mapping[str, Sequence[str]]]  # the only columns that a query may read
    optional_tables: ClassVar[frozenset[str]] = frozenset()  # read as empty if the schema lacks them

    @abstractmethod
    def list_sessions(self, run_query: RunQuery) -> Mapping[str, SessionVersion]:
        """Runs after each commit whose changes `list_changed_sessions` cannot enumerate."""

    @abstractmethod
    def list_changed_sessions(self, run_query: RunQuery, position: Any) -> SessionChanges:
        """`position` is that of an earlier result, or None. Runs after every commit, so it scans no table."""

    @abstractmethod
    def read_ancestors(self, run_query: RunQuery, session: str) -> Mapping[str, str | None]:
        """Maps `session` and each of its ancestors to its parent. Omits those that do not exist."""

    def describe_unsupported_sessions(self, run_query: RunQuery) -> str | None:
        """Names the sessions whose records are in tables that are not read. Runs with `list_sessions`."""
        return None

    @abstractmethod
    def read_extent(self, run_query: RunQuery, session: str) -> SessionExtent | None:
        """Returns None if there is no such session."""

    @abstractmethod
    def read_snapshot(self, run_query: RunQuery, session: str) -> Sequence[bytes]: ...

    @abstractmethod
    def read_log(
        self, run_query: RunQuery, session: str, start: int, limit: int
    ) -> Sequence[tuple[int, bytes]]:
        """Returns the first `limit` records from the sequence number `start` on, each with its number."""


def join_database_path(file_path: str, session: str, agent: str | None = None) -> str:
    """Returns the path that names a transcript in a database: `FILE/#SESSION` or `FILE/#SESSION/AGENT`."""
    return file_path + _SESSION_SEPARATOR + session + (f"/{agent}" if agent else "")


def split_database_path(path: str) -> tuple[str, str, str | None]:
    """The inverse of `join_database_path`. The session is empty if `path` names no transcript."""
    file_path, separator, owner = path.rpartition(_SESSION_SEPARATOR)
    session, _, agent = owner.partition("/")
    return (file_path, session, agent or None) if separator else (path, "", None)
