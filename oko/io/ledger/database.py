"""Transactions on the ledger. Its tables are created or migrated on the first connection."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache
from typing import Any, Concatenate

from oko.core.errors import Refusal
from oko.io.ledger.address import DatabaseUrl, read_configured_url
from oko.io.ledger.commit_guard import current_guard
from oko.io.ledger.engines import (
    LOCAL_LEDGER_FILE_NAME,
    Engine,
    LedgerUnavailableError,
    PostgresEngine,
    QueryParameters,
    Row,
    SqliteEngine,
)
from oko.io.ledger.schema import MIGRATIONS
from oko.io.storage import creation_markers
from oko.io.storage.formats import NewerFormatError
from oko.io.system.home import Home
lazy from oko.io.ledger.machine import load_machine_id

_SELECT_VERSION = "SELECT coalesce(max(version), 0) FROM oko_format"


class LedgerTransaction:
    """One transaction. A statement names its parameters as `:name`."""

    def __init__(self, engine: Engine, connection: Any, home: Home) -> None:
        self._engine = engine
        self._connection = connection
        self._home = home

    @cached_property
    def machine(self) -> str:
        """This machine's id in the ledger. A local ledger has only one machine."""
        return "local" if isinstance(self._engine, SqliteEngine) else load_machine_id(self._home)

    def execute_statement(self, statement: str, /, **values: object) -> int:
        """Returns the number of changed rows."""
        return int(self._connection.execute(self._engine.convert_placeholders(statement), values).rowcount)

    def execute_batch(self, statement: str, requests: Sequence[QueryParameters]) -> int:
        if not requests:
            return 0
        cursor = self._connection.cursor()
        cursor.executemany(self._engine.convert_placeholders(statement), requests)
        return int(cursor.rowcount)

    def fetch_rows(self, statement: str, /, **values: object) -> list[Row]:
        return list(self._connection.execute(self._engine.convert_placeholders(statement), values).fetchall())

    def fetch_batch(self, statement: str, requests: Sequence[QueryParameters]) -> list[list[Row]]:
        statement = self._engine.convert_placeholders(statement)
        return self._engine.fetch_batch(self._connection, statement, requests) if requests else []

    def fetch_batch_or_errors(
        self, statement: str, requests: Sequence[QueryParameters]
    ) -> list[list[Row] | Refusal]:
        """Each request's rows, or its error."""
        self.execute_statement("SAVEPOINT requests")
        try:
            return list(self.fetch_batch(statement, requests))
        except self._engine.error_class as error:
            if self._engine.is_disconnected(self._connection):
                raise
            self.execute_statement("ROLLBACK TO requests")
            if len(requests) == 1:
                return [Refusal(f"the ledger query failed: {self._engine.describe_error(error)}")]
        return [self.fetch_batch_or_errors(statement, [values])[0] for values in requests]


class Ledger:
    """Safe to use from any thread. Each call is one transaction, and a failure is a `Refusal`."""

    def __init__(self, home: Home, address: DatabaseUrl | None) -> None:
        self.home = home
        self.address = address
        self._engine = PostgresEngine(address) if address else SqliteEngine(home)
        self._pooled_connection: Any = None  # at most one, since a server has a low connection limit
        self._pool_lock = threading.Lock()

    def __str__(self) -> str:
        return str(self._engine)

    def exists(self) -> bool:
        """False only for a local ledger that nothing was ever written to."""
        return bool(self.address) or creation_markers.is_register_present(self.home, LOCAL_LEDGER_FILE_NAME)

    def read[**P, R](
        self, query: Callable[Concatenate[LedgerTransaction, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self._run_transaction(lambda db: query(db, *args, **kwargs), is_write=False)

    def write[**P, R](
        self, change: Callable[Concatenate[LedgerTransaction, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self._run_transaction(lambda db: change(db, *args, **kwargs), is_write=True)

    def _run_transaction[R](self, operation: Callable[[LedgerTransaction], R], *, is_write: bool) -> R:
        engine, connection = self._engine, None
        try:
            if not (connection := self._take_pooled_connection()):
                connection = engine.connect()
                self._migrate_schema(LedgerTransaction(engine, connection, self.home))
            with engine.guard_write(connection) if is_write else nullcontext():
                connection.execute(engine.begin_write_statement if is_write else engine.begin_read_statement)
                result = operation(LedgerTransaction(engine, connection, self.home))
                if is_write and (guard := current_guard.get()):
                    guard.begin_commit()
                connection.execute("COMMIT")
            with self._pool_lock:
                if engine.pools_connection:
                    connection, self._pooled_connection = self._pooled_connection, connection
            return result
        except engine.error_class as error:
            # The driver's exception may quote its arguments, so it is not chained.
            is_disconnected = connection and engine.is_disconnected(connection)
            verb = "written" if is_write else "read"
            message = f"the ledger in {self} cannot be {verb}: {engine.describe_error(error)}"
            raise (LedgerUnavailableError if is_disconnected else Refusal)(message) from None
        finally:
            if connection:
                connection.close()

    def _take_pooled_connection(self) -> Any:
        """None if the server has restarted since its last use, or a newer Oko has migrated the ledger."""
        with self._pool_lock:
            connection, self._pooled_connection = self._pooled_connection, None
        if connection:
            with suppress(self._engine.error_class):
                if connection.execute(_SELECT_VERSION).fetchone()[0] == len(MIGRATIONS):
                    return connection
            connection.close()
        return None

    def _migrate_schema(self, db: LedgerTransaction) -> None:
        engine = self._engine
        marker = creation_markers.get_marker_path(self.home, engine.ledger_key)
        was_created = os.path.exists(marker)
        if (version := self._read_version(db)) > len(MIGRATIONS):
            raise NewerFormatError(f"the ledger in {self}", version, len(MIGRATIONS))
        if was_created and not version:
            raise Refusal(
                f"the ledger in {self} existed, and its tables are missing; restore it, or remove {marker} "
                "to create an empty ledger"
            )
        if version < len(MIGRATIONS):
            for statement in engine.begin_migration_statements:
                db.execute_statement(statement)
            db.execute_statement("CREATE TABLE IF NOT EXISTS oko_format (version INTEGER PRIMARY KEY)")
            for step in range(self._read_version(db), len(MIGRATIONS)):
                for statement in MIGRATIONS[step]:
                    db.execute_statement(statement)
                db.execute_statement("INSERT INTO oko_format VALUES (:version)", version=step + 1)
            db.execute_statement("COMMIT")
        creation_markers.mark_created(self.home, engine.ledger_key)

    def _read_version(self, db: LedgerTransaction) -> int:
        if not db.fetch_rows(self._engine.format_table_query):
            return 0
        return int(db.fetch_rows(_SELECT_VERSION)[0][0])


def get_ledger(home: Home) -> Ledger:
    """The currently configured ledger. May import the driver, so an event loop calls this in a thread."""
    return _get_cached_ledger(home.user_home, read_configured_url(home))


@lru_cache(maxsize=1)
def _get_cached_ledger(user_home: str, url: str | None) -> Ledger:
    return Ledger(Home(user_home), DatabaseUrl(url) if url else None)
