"""SQLite checks shared by the registers, the index and the local ledger."""

import sqlite3
from contextlib import closing
from functools import cache

from oko.core.errors import Refusal

_MIN_VERSION = (3, 35)  # RETURNING
_EXTENSION_PROBES = {"JSON1": "SELECT json('1')", "FTS5": "CREATE VIRTUAL TABLE probe USING fts5 (text)"}
_DISK_ERROR_CODES = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)


@cache
def require_sqlite(*extensions: str) -> None:
    """Refuses a library that is too old or lacks one of `extensions`: its errors resemble corruption."""
    requirement = f"SQLite {'.'.join(map(str, _MIN_VERSION))} or later with {' and '.join(_EXTENSION_PROBES)}"
    remedy = "upgrade that library, or install Oko with a Python that bundles its own, as uv's does"
    actual = f"this Python uses SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info < _MIN_VERSION:
        raise Refusal(f"Oko needs {requirement}, and {actual}; {remedy}")
    for extension in extensions:
        try:
            with closing(sqlite3.connect(":memory:")) as db:
                db.execute(_EXTENSION_PROBES[extension])
        except sqlite3.OperationalError as error:
            raise Refusal(f"Oko needs {requirement}, and {actual} without {extension}; {remedy}") from error


def require_intact(db: sqlite3.Connection) -> None:
    """Reads the entire file, and raises DatabaseError at the first structural corruption."""
    db.execute("PRAGMA shrink_memory")  # the page cache may predate the corruption
    ((result,),) = db.execute("PRAGMA quick_check(1)")
    if result != "ok":
        raise sqlite3.DatabaseError(f"it is damaged ({result.splitlines()[-1]})")


def describe_sqlite_error(error: Exception) -> str:
    """SQLite often reports a full disk as an I/O error."""
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_ERROR_CODES:
        return f"{error}; check that it is a writable file, and that its disk has room"
    return str(error)
