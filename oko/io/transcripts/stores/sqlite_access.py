"""Reads another program's SQLite database in WAL mode without changing any of its files.

SQLite creates the -wal and -shm files even for `mode=ro`, so the state of those files selects the access:

- With no WAL content, `immutable` reads the main file with no lock. The result is used only if the files
  were unchanged meanwhile.
- Otherwise `readonly_shm` runs one read transaction, which in WAL mode does not block a write transaction.
  It takes only shared locks, and never runs a recovery. If it finds the WAL index header mid-update, SQLite
  rereads that header under a shared lock on the writer's byte, for which a writer's busy timeout waits.
"""

import fcntl
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from oko.core.limits import MAX_TRANSCRIPT_LINE_BYTES
from oko.harness.layouts import DatabaseLayout, RunQuery
from oko.io.transcripts.stores.base import FileSignature, UnavailableStoreError

_SHARED_LOCK_OFFSET, _SHARED_LOCK_BYTES = 2**30 + 2, 510  # in the lock-byte page of the file format
_WAL_INDEX_HEADER_BYTES = 48  # each commit changes them
_RETRY_DELAYS_SECONDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128, 0.256)
_TRANSIENT_ERRORS = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)
_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)

# Closing any descriptor of a file releases all of this process's POSIX locks on that file.
_file_access_lock = threading.RLock()


class _TransientError(Exception):
    """The database's owner is opening or closing it."""


class DatabaseState(NamedTuple):
    """Changes with each commit."""

    main_file: FileSignature
    wal_file: FileSignature | None  # None if it is missing or empty
    wal_index_header: bytes | None


def read_state(path: str) -> DatabaseState:
    """Raises OSError."""
    if stat.S_ISLNK((status := os.lstat(path)).st_mode):
        status = os.stat(path := os.path.realpath(path))  # SQLite keeps the -wal file beside the target
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    wal_file = header = None
    with suppress(FileNotFoundError):
        if (signature := FileSignature.from_file(f"{path}-wal")).size:
            wal_file = signature
            with _file_access_lock:
                descriptor = os.open(f"{path}-shm", os.O_RDONLY | os.O_NONBLOCK)
                try:
                    header = os.read(descriptor, _WAL_INDEX_HEADER_BYTES)
                finally:
                    os.close(descriptor)
    return DatabaseState(FileSignature.from_stat(status), wal_file, header)


def run_read[T](
    path: str, layout: DatabaseLayout, read_rows: Callable[[RunQuery], T], *, should_retry: bool = True
) -> T:
    """Calls `read_rows`, possibly several times, on one consistent state. No connection outlives the call.

    Raises FileNotFoundError if there is no database, or UnavailableStoreError.
    """
    retry_delays = iter(_RETRY_DELAYS_SECONDS if should_retry else ())
    while True:
        try:
            with _file_access_lock:
                return _attempt_read(path, layout, read_rows)
        except _TransientError as error:
            if (delay_seconds := next(retry_delays, None)) is None:
                raise UnavailableStoreError(str(error)) from error
        except FileNotFoundError, NotADirectoryError:
            raise
        except OSError as error:
            raise UnavailableStoreError(error.strerror or str(error)) from error
        time.sleep(delay_seconds)


def _attempt_read[T](path: str, layout: DatabaseLayout, read_rows: Callable[[RunQuery], T]) -> T:
    state = read_state(path)
    if not state.main_file.size:  # SQLite would delete the -wal file of an empty database
        raise FileNotFoundError("the database is empty")
    if state.wal_file:
        with ExitStack() as stack:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            # The lock that SQLite is about to take. Under it the -wal file cannot be deleted after the check.
            try:
                fcntl.lockf(
                    descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, _SHARED_LOCK_BYTES, _SHARED_LOCK_OFFSET
                )
            except (BlockingIOError, PermissionError) as error:
                raise _TransientError("another process holds an exclusive lock on the database") from error
            if not (state := read_state(path)).wal_file:
                raise _TransientError("the database was closed during each attempt to read it")
            if state.wal_index_header is None:  # as in a partial copy
                raise OSError("the database has a -wal file and no -shm file; open it once with its CLI")
            return _run_transaction(path, "readonly_shm=1", layout, read_rows)
    try:
        return _run_transaction(path, "immutable=1", layout, read_rows)
    finally:
        # Replaces the result or the error. A new -wal file alone leaves the main file consistent.
        if FileSignature.from_file(path) != state.main_file:
            raise _TransientError("the database changed during each attempt to read it")


def _run_transaction[T](
    path: str, option: str, layout: DatabaseLayout, read_rows: Callable[[RunQuery], T]
) -> T:
    uri = f"file://{quote(os.fsencode(os.path.abspath(path)))}?mode=ro&{option}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=0, autocommit=True)) as connection:
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TRANSCRIPT_LINE_BYTES)
            connection.executescript("PRAGMA temp_store = MEMORY; BEGIN")
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema")}
            if not tables:
                raise FileNotFoundError("the database has no table yet")
            for table in layout.optional_tables - tables:
                connection.execute(f"CREATE TEMP TABLE {table} ({', '.join(layout.tables[table])})")
            connection.set_authorizer(partial(_authorize_action, layout.tables))
            return read_rows(lambda query, parameters: connection.execute(query, parameters).fetchall())
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _TRANSIENT_ERRORS:
            raise _TransientError(f"SQLite reports: {error}") from error
        raise OSError(f"the database is unreadable, or its schema is unknown: {error}") from error
    except (TypeError, ValueError) as error:  # SQLite does not enforce a column's type
        raise OSError(f"the database holds a value of an unexpected type: {error}") from error


def _authorize_action(
    tables: Mapping[str, Sequence[str]], action: int, table: str | None, column: str | None, *_: object
) -> int:
    """Allows only reads of the declared columns: the database can hold credentials too."""
    columns = tables.get(table or "")
    is_declared = action == sqlite3.SQLITE_READ and columns and (not column or column in columns)
    return sqlite3.SQLITE_OK if is_declared or action in _READ_ACTIONS else sqlite3.SQLITE_DENY
