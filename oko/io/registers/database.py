"""`oko.db`: its transactions, and the checks that prevent writes to a corrupt file."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from sqlite3 import Connection
from typing import Concatenate
from urllib.parse import quote

from oko.core.errors import Refusal
from oko.io.registers.schema import CHANGE_LOG_SCRIPT, LAST_IDS_SCRIPT, MIGRATIONS
from oko.io.storage import creation_markers
from oko.io.storage.checksums import register_sha256
from oko.io.storage.formats import NewerFormatError
from oko.io.storage.id_marker import IdMarker
from oko.io.storage.integrity_marker import DatabaseSignature, IntegrityMarker
from oko.io.storage.sqlite import describe_sqlite_error, require_intact, require_sqlite
from oko.io.system.files import lock_file
from oko.io.system.home import Home, open_private

DATABASE_FILENAME = "oko.db"
_SQLITE_HEADER = b"SQLite format 3\0"


class Database:
    """Thread-safe. Each call is one transaction.

    Until its first write it is open read-only, since closing any other connection writes to the file.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self.path = home.get_path(DATABASE_FILENAME)
        self._integrity_marker = IntegrityMarker(home, DATABASE_FILENAME)
        self._id_marker = IdMarker(home)
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._is_writable = False
        self._commit_count = 0
        self._last_signature: DatabaseSignature | None = None  # after this process's last write
        # Stays open, since closing any descriptor of a file drops the process's locks on it.
        self._descriptor: int | None = None

    def exists(self) -> bool:
        return creation_markers.is_register_present(self._home, DATABASE_FILENAME)

    def read[**P, R](
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        with self._lock, self._translate_errors("read"), self._get_read_connection() as db:
            db.execute("BEGIN")
            return query(db, *args, **kwargs)

    def read_if_idle[*Ts, R](self, query: Callable[[Connection, *Ts], R], *args: *Ts) -> tuple[R] | None:
        """Returns None, instead of waiting for another thread or opening the file."""
        if not (self._is_writable and self._lock.acquire(blocking=False)):
            return None
        try:
            return (self.read(query, *args),)
        finally:
            self._lock.release()

    def read_any_format[*Ts, R](self, query: Callable[[Connection, *Ts], R], *args: *Ts) -> R:
        """For a `query` that is valid in every format. A migration would lock out an older service."""
        with self._lock, self._translate_errors("read"), self._get_read_connection(migrate=False) as db:
            db.execute("BEGIN")
            return query(db, *args)

    def write[**P, R](
        self, transaction: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        with self._lock, self._translate_errors("written"):
            db = self._get_write_connection()
            commit_count, change_count = self._commit_count, db.total_changes
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    result = transaction(db, *args, **kwargs)
                    if db.total_changes != change_count:
                        ((commit_count, last_ids),) = db.execute(
                            """UPDATE commits SET count = count + 1
                               RETURNING count, (SELECT json_group_object(prefix, id) FROM last_ids)"""
                        )
            finally:
                self._last_signature = self._integrity_marker.read_signature()
            if commit_count != self._commit_count:
                self._commit_count = commit_count
                self._integrity_marker.record_state(self._last_signature, commit_count)
                self._id_marker.save_ids(json.loads(last_ids))
            return result

    def reload_id_marker(self) -> None:
        """Call when another process may have restored the marker."""
        with self._lock, self._translate_errors("written"):
            if self._is_writable:
                self._reserve_lost_ids(self._get_write_connection())

    def _reserve_lost_ids(self, db: Connection) -> None:
        self._id_marker.load_ids()
        for prefix, last_row in db.execute("SELECT prefix, id FROM last_ids").fetchall():
            if (issued_row := self._id_marker.last_ids.get(prefix, 0)) > last_row:
                db.execute("INSERT OR REPLACE INTO lost_ids VALUES (?, ?)", (prefix, issued_row))

    def close(self) -> None:
        """Checkpoints the WAL, so that the file can be copied without it. A corrupt database stays open."""
        with self._lock, suppress(Refusal), self._translate_errors("written"):
            if self._is_writable:
                self._get_write_connection()
                self._close_connection()
                self._integrity_marker.record_state(
                    self._integrity_marker.read_signature(), self._commit_count
                )

    @contextmanager
    def _translate_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError, sqlite3.IntegrityError:
            raise  # a bug in Oko, not a problem with the file
        except (OSError, ValueError, sqlite3.OperationalError) as error:
            raise Refusal(
                f"the registers in {self.path} cannot be {verb}: {describe_sqlite_error(error)}"
            ) from error
        except sqlite3.DatabaseError as error:
            self._last_signature = None
            self._integrity_marker.invalidate_signature()
            raise Refusal(
                f"the registers in {self.path} cannot be read: {error}; Oko left the file as it is. "
                "Run `oko down`, move it away with its -wal and -shm files, and restore it from a backup"
            ) from error

    def _get_read_connection(self, *, migrate: bool = True) -> Connection:
        if self._connection and self._integrity_marker.read_signature() == self._last_signature:
            return self._connection
        db = self._get_validated_connection()
        is_outdated = self._require_supported_version(db) < len(MIGRATIONS)
        return self._get_write_connection() if is_outdated and migrate else db

    def _get_write_connection(self) -> Connection:
        if self._connection and self._integrity_marker.read_signature() == self._last_signature:
            return self._connection
        db = self._get_validated_connection()
        self._require_supported_version(db)
        if not self._integrity_marker.is_database_unchanged():
            require_intact(db)
        if self._is_writable:  # the WAL may have been deleted, and then only this connection still has it
            db.execute("PRAGMA wal_checkpoint(FULL)")
        self._close_connection()
        db = self._open_connection("rw")
        self._is_writable = True
        if _read_version(db) < len(MIGRATIONS):
            with lock_file(f"{self.path}.lock", timeout_seconds=60.0):
                _apply_migrations(db)
        db.executescript(LAST_IDS_SCRIPT + CHANGE_LOG_SCRIPT)
        self._reserve_lost_ids(db)
        self._last_signature = self._integrity_marker.read_signature()
        return db

    def _get_validated_connection(self) -> Connection:
        require_sqlite("JSON1")
        if not self.exists():
            self._create_database()
        if self._descriptor is None:
            self._descriptor = open_private(self.path, os.O_RDONLY | os.O_NONBLOCK)
        if not os.path.samestat(os.fstat(self._descriptor), os.stat(self.path)):
            raise Refusal(f"{self.path} was replaced while in use; run `oko down`, then `oko up`")
        # SQLite would read from its cache and WAL, and it deletes the WAL of an empty file.
        if os.pread(self._descriptor, len(_SQLITE_HEADER), 0) != _SQLITE_HEADER:
            raise sqlite3.DatabaseError("it is not a database")
        return self._connection or self._open_connection("ro")

    def _open_connection(self, mode: str) -> Connection:
        min_commits = self._integrity_marker.read_commit_count()  # read first, because it is written last
        db = _open_connection(self.path, mode)
        try:
            self._require_supported_version(db)
            (self._commit_count,) = db.execute("SELECT count FROM commits").fetchone()
            if self._commit_count < min_commits:
                raise Refusal(
                    f"the registers in {self.path} lack their newest changes ({self._commit_count:,} of "
                    f"{min_commits:,} are there): {self.path}-wal was lost or damaged, or this is an older "
                    f"copy. Restore both files, or remove {self._integrity_marker.path} to go on "
                    f"with what is there"
                )
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_writable, self._last_signature = None, False, None

    def _require_supported_version(self, db: Connection) -> int:
        if (version := _read_version(db)) > len(MIGRATIONS):
            raise NewerFormatError(f"the registers in {self.path}", version, len(MIGRATIONS))
        if version < 1:
            raise sqlite3.DatabaseError("it is not Oko's database")
        return version

    def _create_database(self) -> None:
        """Builds it at a temporary path, so that no crash leaves a database without its tables."""
        self._home.ensure_directory()
        with lock_file(f"{self.path}.lock", timeout_seconds=10.0):
            if self.exists():
                return
            temporary_path = f"{self.path}.new"
            for stale_path in (temporary_path, f"{self.path}-wal", f"{self.path}-shm"):
                Path(stale_path).unlink(missing_ok=True)
            os.close(open_private(temporary_path, os.O_CREAT | os.O_WRONLY))
            with closing(_open_connection(temporary_path, "rw")) as db:
                _apply_migrations(db)
                db.execute("PRAGMA journal_mode = WAL")
            os.rename(temporary_path, self.path)
            self._integrity_marker.record_state(self._integrity_marker.read_signature())


@cache
def get_database(user_home: str) -> Database:
    """One instance per process, because a second would interfere with the first's locks."""
    return Database(Home(user_home))


def _open_connection(path: str, mode: str) -> Connection:
    uri = f"file://{quote(os.fsencode(path))}?mode={mode}"  # `Path.as_uri` would import an HTTP client
    db = sqlite3.connect(uri, uri=True, timeout=10.0, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    register_sha256(db)
    db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
    return db


def _apply_migrations(db: Connection) -> None:
    for version in range(_read_version(db), len(MIGRATIONS)):
        with db:
            db.executescript(f"BEGIN; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}")


def _read_version(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
