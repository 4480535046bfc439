"""Checks the files in the state directory."""

import os
import shutil
import sqlite3
from collections.abc import Iterator

from oko.cli.doctor import OK, PROBLEM, CheckContext, CheckResult, try_run_check
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.errors import Refusal
from oko.core.shell import quote_argument
from oko.io.index.store import IndexStore
from oko.io.registers import deliveries
from oko.io.registers.checksums import list_corrupt_records
from oko.io.registers.database import get_database
from oko.io.registers.roles import RoleFiles
from oko.io.storage.declarations import load_declaration
from oko.io.storage.sqlite import require_intact, require_sqlite
from oko.io.system.home import Home

_MIN_FREE_BYTES = 50 << 20
_MAX_LISTED_IDS = 20


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    home = context.home
    yield try_run_check("stores", _check_sqlite)
    if not os.path.lexists(home.directory):
        yield CheckResult("stores", OK, f"{home.directory} is created on first use")
        return
    yield _check_directory(home.directory)
    yield try_run_check("stores", lambda: _check_roles(home))
    yield try_run_check("stores", lambda: _check_registers(home))
    yield try_run_check("stores", lambda: _check_index(home))
    load_declaration(home, "attention.json", AttentionDeclaration)


def _check_sqlite() -> str:
    require_sqlite("JSON1", "FTS5")
    return f"SQLite {sqlite3.sqlite_version}, with JSON1 and FTS5"


def _check_directory(path: str) -> CheckResult:
    if not (os.path.isdir(path) and os.access(path, os.R_OK | os.W_OK | os.X_OK)):
        return CheckResult("stores", PROBLEM, f"{path} is not a writable directory", "make it one")
    if os.stat(path).st_mode & 0o077:
        return CheckResult(
            "stores", PROBLEM, f"other users can access {path}", f"chmod 700 {quote_argument(path)}"
        )
    if (free_bytes := shutil.disk_usage(path).free) < _MIN_FREE_BYTES:
        return CheckResult("stores", PROBLEM, f"{path} has {free_bytes >> 20} MiB left", "free some space")
    return CheckResult("stores", OK, f"{path} is private, and has enough free space")


def _check_roles(home: Home) -> str:
    files = RoleFiles(home)
    files.read_history()
    return f"roles: {len(files.read_roles()):,}"


def _check_registers(home: Home) -> str:
    def check_tables(db: sqlite3.Connection) -> str:
        require_intact(db)
        if corrupt_ids := deliveries.list_corrupt_ids(db) + list_corrupt_records(db):
            raise Refusal(
                f"corrupt texts in {database.path}: {len(corrupt_ids):,} "
                f"({', '.join(corrupt_ids[:_MAX_LISTED_IDS])}). Oko uses none of them, but other records "
                "may be corrupt too; check the disk, and restore the file from a backup"
            )
        tables = ("defects", "instructions", "rulings")
        return ", ".join(
            f"{table}: {db.execute(f'SELECT count(*) FROM {table}').fetchone()[0]:,}" for table in tables
        )

    database = get_database(home.user_home)
    return database.read(check_tables) if database.exists() else f"{database.path} is created on first use"


def _check_index(home: Home) -> str:
    IndexStore(home).verify_structure()
    return "no corruption was found in the search index"
