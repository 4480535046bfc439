"""The differences between the two databases: connections, transactions, placeholders and errors."""

import os
import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar

lazy import psycopg

from oko.core.errors import Refusal
from oko.io.ledger.address import DatabaseUrl
from oko.io.storage import creation_markers
from oko.io.storage.checksums import register_sha256
from oko.io.storage.integrity_marker import IntegrityMarker
from oko.io.storage.sqlite import describe_sqlite_error, require_intact, require_sqlite
from oko.io.system.home import Home, open_private

Row = tuple[Any, ...]
QueryParameters = Mapping[str, object]

LOCAL_LEDGER_FILE_NAME = "ledger.db"


class LedgerUnavailableError(Refusal):
    """The database is down, or rejects the connection."""


class Engine(ABC):
    begin_read_statement: ClassVar[str]
    begin_write_statement: ClassVar[str]
    begin_migration_statements: ClassVar[tuple[str, ...]]  # serializes concurrent migrations
    format_table_query: ClassVar[str]  # returns a row if the ledger's tables exist
    pools_connection: ClassVar[bool]

    ledger_key: str  # the name of this ledger's creation marker in the state directory
    error_class: type[Exception]

    @abstractmethod
    def connect(self) -> Any: ...

    @contextmanager
    def guard_write(self, connection: Any) -> Iterator[None]:
        yield

    def convert_placeholders(self, statement: str) -> str:
        return statement

    def fetch_batch(
        self, connection: Any, statement: str, requests: Sequence[QueryParameters]
    ) -> list[list[Row]]:
        """The rows of each request, in any order. A request's values are strings and integers."""
        return [connection.execute(statement, values).fetchall() for values in requests]

    def is_disconnected(self, connection: Any) -> bool:
        return False

    @abstractmethod
    def describe_error(self, error: Exception) -> str: ...


class SqliteEngine(Engine):
    """No write-ahead log: the main file contains every commit, and is readable on a full disk."""

    begin_read_statement, begin_write_statement, begin_migration_statements = (
        "BEGIN",
        "BEGIN IMMEDIATE",
        ("BEGIN IMMEDIATE",),
    )
    format_table_query = "SELECT 1 FROM sqlite_master WHERE name = 'oko_format'"
    pools_connection = False  # connecting is cheap, and reuse would miss a removed or replaced file
    ledger_key, error_class = LOCAL_LEDGER_FILE_NAME, sqlite3.Error
    _creation_lock = threading.Lock()  # closing the new file would release other threads' locks on it

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.get_path(LOCAL_LEDGER_FILE_NAME)
        self._integrity_marker = IntegrityMarker(home, LOCAL_LEDGER_FILE_NAME)
        self._write_lock = threading.Lock()

    def __str__(self) -> str:
        return self._path

    def connect(self) -> Any:
        require_sqlite()
        try:
            with self._creation_lock:
                if not creation_markers.is_register_present(self._home, LOCAL_LEDGER_FILE_NAME):
                    self._home.ensure_directory()
                    os.close(open_private(self._path, os.O_CREAT | os.O_WRONLY))
        except OSError as error:
            raise Refusal(f"the ledger in {self} cannot be created: {error}") from error
        connection = sqlite3.connect(self._path, timeout=10.0, isolation_level=None)
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA fullfsync = ON")
        register_sha256(connection)
        return connection

    @contextmanager
    def guard_write(self, connection: Any) -> Iterator[None]:
        with self._write_lock:
            if not self._integrity_marker.is_database_unchanged():
                require_intact(connection)
            yield
            self._integrity_marker.record_state(self._integrity_marker.read_signature())

    def describe_error(self, error: Exception) -> str:
        if type(error) is sqlite3.DatabaseError:  # it is corrupt
            return f"{error}; restore it from a backup, or move it away"
        return describe_sqlite_error(error)


class PostgresEngine(Engine):
    """Uses no session state: a pooler may run each transaction on another server connection."""

    # A machine that suspends during a transaction must not block other machines with its locks.
    _SET_TIMEOUTS = (
        "SET LOCAL statement_timeout = '60s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
    )

    begin_read_statement = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SET_TIMEOUTS}"
    begin_write_statement = f"BEGIN; {_SET_TIMEOUTS}"
    begin_migration_statements = (
        begin_write_statement,
        "SET LOCAL statement_timeout = 0",
        "SELECT pg_advisory_xact_lock(7302063)",
    )
    format_table_query = "SELECT 1 FROM pg_class WHERE relname = 'oko_format' AND pg_table_is_visible(oid)"
    pools_connection = True

    _DEFAULT_OPTIONS: ClassVar[Mapping[str, str]] = {
        "application_name": "oko",
        "connect_timeout": "3",
        "keepalives_idle": "15",
        "tcp_user_timeout": "15000",
    }

    def __init__(self, address: DatabaseUrl) -> None:
        try:
            self.error_class = psycopg.Error  # imports the driver
        except ImportError as error:
            raise Refusal(
                f"the shared ledger at {address} needs the driver that Oko's `postgres` extra "
                f"installs: {error}"
            ) from error
        known_options = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        if not address.options.keys() <= known_options:
            raise Refusal(  # the parameter's name is omitted: it may be the end of a password
                f"the URL of the shared ledger at {address} has a parameter that libpq does not know; check "
                "their names, and write an & in a password as %26"
            )
        self._database_url = address
        self.ledger_key = address.ledger_key

    def __str__(self) -> str:
        return str(self._database_url)

    def connect(self) -> Any:
        url = self._database_url
        options: dict[str, Any] = {**self._DEFAULT_OPTIONS, **url.options, "client_encoding": "utf8"}
        try:
            return psycopg.connect(url.base_url, **options, autocommit=True, prepare_threshold=None)
        except (self.error_class, UnicodeError) as error:
            raise LedgerUnavailableError(
                f"the shared ledger at {self} cannot be reached: {self.describe_error(error)}"
            ) from None

    def convert_placeholders(self, statement: str) -> str:
        return _convert_to_pyformat(statement)

    def fetch_batch(
        self, connection: Any, statement: str, requests: Sequence[QueryParameters]
    ) -> list[list[Row]]:
        """Uses one lateral join: one network round trip and one query plan."""
        if len(requests) == 1:
            return super().fetch_batch(connection, statement, requests)
        columns = {name: [values[name] for values in requests] for name in requests[0]}
        arrays = (
            f"%({name})s::{'bigint' if type(column_values[0]) is int else 'text'}[]"
            for name, column_values in columns.items()
        )
        # OFFSET 0 prevents the planner from replacing the index lookups with a scan of the table.
        join_statement = f"""SELECT request.ordinality, answer.*
            FROM unnest({", ".join(arrays)}) WITH ORDINALITY AS request ({", ".join(columns)}, ordinality),
            LATERAL ({statement % {name: f"request.{name}" for name in columns}} OFFSET 0) AS answer"""
        row_sets: list[list[Row]] = [[] for _ in requests]
        for row in connection.execute(join_statement, columns):
            row_sets[row[0] - 1].append(row[1:])
        return row_sets

    def is_disconnected(self, connection: Any) -> bool:
        return bool(connection.closed)

    def describe_error(self, error: Exception) -> str:
        message = getattr(getattr(error, "diag", None), "message_primary", None) or str(error)
        return self._database_url.redact_secrets(message)


@lru_cache(maxsize=128)
def _convert_to_pyformat(statement: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", statement)
