"""Opens the index, and recreates it when it is missing, corrupt or of another version."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

from oko.core.errors import Refusal
from oko.io.index.page_checksums import FILE_SUFFIX, PAGE_BYTES, PageChecksums
from oko.io.storage.sqlite import require_intact, require_sqlite
from oko.io.system.home import Home, open_private

# Increment when the tables change, or a decoder or the accumulator reads the same records differently.
SCHEMA_VERSION = 11
ENTRY_BITS = 30
_BUSY_TIMEOUT_SECONDS = 30

# An older SQLite cannot delete from a contentless table, so there `cleanup` discards the whole index.
_DELETE_OPTION = "contentless_delete = 1" if sqlite3.sqlite_version_info >= (3, 43) else "columnsize = 0"
# A path is a BLOB: it need not be UTF-8, and SQLite's text must be.
_SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE build (
    id TEXT NOT NULL, entries_made INTEGER NOT NULL, entries_dropped INTEGER NOT NULL,
    needs_cleanup INTEGER NOT NULL
);
INSERT INTO build VALUES (hex(randomblob(8)), 0, 0, 0);
CREATE TABLE summaries (path BLOB PRIMARY KEY, summary BLOB NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE files (
    id INTEGER PRIMARY KEY, path BLOB UNIQUE NOT NULL, harness TEXT NOT NULL, session TEXT NOT NULL,
    agent TEXT, finished_at BLOB, offset INTEGER NOT NULL, summary BLOB NOT NULL
);
CREATE INDEX files_of_session ON files (session);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, file INTEGER NOT NULL, offset INTEGER NOT NULL, nth INTEGER NOT NULL,
    kind TEXT NOT NULL, at REAL NOT NULL, copied INTEGER NOT NULL, checksum INTEGER NOT NULL,
    word_row INTEGER NOT NULL
);
CREATE TABLE dropped (word_row INTEGER NOT NULL, session TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE INDEX entries_of_file ON entries (file);
CREATE VIRTUAL TABLE words USING fts5 (
    text, content = '', {_DELETE_OPTION}, tokenize = 'unicode61 remove_diacritics 0'
);
INSERT INTO words (words, rank) VALUES ('hashsize', 33554432), ('automerge', 16), ('crisismerge', 64);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_IOERR_SHORT_READ")


def compute_time_key(timestamp: float) -> int:
    """A rowid of `words` is this key plus the entry id, so a search finds the newest first and can stop."""
    return min(max(int(timestamp), 0), 2 ** (63 - ENTRY_BITS) - 1) << ENTRY_BITS


def validate_row[T](row: object, kind: type[T]) -> T:
    """SQLite reads a partly overwritten page without an error, and returns invalid values."""
    try:
        return msgspec.convert(row, kind)
    except msgspec.ValidationError as error:
        raise sqlite3.DatabaseError(f"a row is damaged: {error}") from error


class IndexStore:
    """Any process may use the index. Each operation has its own connection, so none outlives the file."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.path = home.get_path("index.db")
        self.page_checksums = PageChecksums(self.path)

    def run_with_recovery[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """If the index is corrupt, runs `operation` again on an empty index."""
        try:
            with closing(self._get_connection()) as database:
                try:
                    return operation(database)
                except sqlite3.DatabaseError as error:
                    if not _is_corruption(error):
                        raise
            self.delete_index()
            with closing(self._get_connection()) as database:
                return operation(database)
        except (OSError, sqlite3.DatabaseError) as error:
            hint = "check that its disk has room, or delete it: it is only a cache"
            raise Refusal(f"the index {self.path} cannot be used: {error}; {hint}") from error

    def query_if_available[T](self, query: Callable[[sqlite3.Connection], T]) -> T | None:
        """Returns None if there is no valid index. Waits for no lock, and never creates or repairs one."""
        with suppress(OSError, sqlite3.DatabaseError):
            if database := self._open_existing_database():
                with closing(database):
                    return query(database)
        return None

    def verify_structure(self) -> None:
        """Reads the whole index, and refuses a corrupt one. SQLite checks `words` from version 3.44."""
        try:
            if os.path.exists(self.path) and (database := self._open_existing_database()):
                with closing(database):
                    require_intact(database)
                with self.hold_lock():
                    self.page_checksums.verify_file()
        except (OSError, sqlite3.DatabaseError) as error:
            raise Refusal(
                f"the index {self.path} cannot be used: {error}; delete it: it is only a cache"
            ) from error

    def verify_pages_if_due(self) -> None:
        """Raises DatabaseError on corruption."""
        if self.page_checksums.is_verification_due():
            with self.hold_lock():
                if self.page_checksums.is_verification_due():  # otherwise a checkpoint was running
                    self.page_checksums.verify_file()

    @contextmanager
    def write_transaction(self, database: sqlite3.Connection, *, wait: bool = True) -> Iterator[None]:
        """One transaction. Writers queue on a file lock, because SQLite's lock makes them sleep and retry."""
        with self.hold_lock(wait=wait):
            with database:
                database.execute("BEGIN IMMEDIATE")
                yield
            database.execute("PRAGMA busy_timeout = 0")  # the next writer completes a blocked checkpoint
            self.page_checksums.checkpoint_log(database)
            database.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000}")

    def delete_index(self) -> None:
        with self.hold_lock():
            self._remove_files()

    @contextmanager
    def hold_lock(self, *, wait: bool = True) -> Iterator[None]:
        path = os.path.join(self._home.ensure_directory(), "index.lock")
        with open(path, "wb", opener=open_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def _remove_files(self) -> None:
        for suffix in ("", "-wal", "-shm", FILE_SUFFIX):
            with suppress(FileNotFoundError):
                os.unlink(self.path + suffix)

    def _get_connection(self) -> sqlite3.Connection:
        require_sqlite("FTS5")
        with suppress(sqlite3.DatabaseError):  # another process may be creating it
            if database := self._open_existing_database():
                return database
        with self.hold_lock():
            if os.path.exists(self.path) and (database := self._open_existing_database()):
                return database
            self._remove_files()
            os.close(open_private(self.path, os.O_CREAT))
            self.page_checksums.create_record()
            database = self._open_connection()
            database.executescript(_SCHEMA)
            self.page_checksums.checkpoint_log(database)
            return database

    def _open_existing_database(self) -> sqlite3.Connection | None:
        """Returns None if it is corrupt or of another version. A lack of descriptors or space raises."""
        try:
            database = self._open_connection()
            if database.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,):
                return database
            database.close()
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
        return None

    def _open_connection(self) -> sqlite3.Connection:
        escaped_path = self.path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
        database = sqlite3.connect(
            f"file:{escaped_path}?mode=rw", uri=True, isolation_level=None, timeout=_BUSY_TIMEOUT_SECONDS
        )
        database.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)  # see `PageChecksums`
        database.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")
        return database


def _is_corruption(error: sqlite3.DatabaseError) -> bool:
    return getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(_CORRUPTION_ERROR_NAMES)
