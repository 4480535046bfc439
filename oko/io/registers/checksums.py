"""The checksums of the registers' texts. SQLite itself checks only a file's structure."""

from sqlite3 import Connection, Row
from typing import Any

from oko.core.ids import BLOCKER_IDS, DEFECT_IDS, RULING_IDS, SCORECARD_ENTRY_IDS
from oko.io.registers.sql import select_column
from oko.io.storage.checksums import build_checksum_sql

# Part of formats 3 and 4: a change of these columns needs a migration that computes the checksums again.
TEXT_COLUMNS = frozendict(
    defects=("title", "product", "surface", "found_in", "impact", "evidence", "repair", "criterion"),
    notes=("text",),
    rulings=("subjects", "said"),
    blockers=("item", "waits_on", "reason", "cause"),
    marks=("file", "message", "doubt"),
    workspaces=("record",),
)
CORRUPT_TEXT = "[the stored text is corrupt; see oko doctor]"


def build_row_checksum_sql(table: str, prefix: str = "") -> str:
    """The expression for a row of `table`. With the `prefix` ":", it is for a statement's parameters."""
    text = " || char(31) || ".join(f"coalesce({prefix}{column}, '')" for column in TEXT_COLUMNS[table])
    return build_checksum_sql(f"CAST({text} AS BLOB)")


def build_is_corrupt_sql(table: str) -> str:
    """False for a row without a checksum, which another program has inserted."""
    return f"coalesce({table}.checksum != {build_row_checksum_sql(table, f'{table}.')}, 0)"


def mask_corrupt_texts(table: str, row: Row) -> dict[str, Any]:
    """`row` must have the column `is_corrupt`. Returns the others except `checksum`, with no corrupt text."""
    fields = dict(row)
    del fields["checksum"]
    if fields.pop("is_corrupt"):
        fields |= {column: CORRUPT_TEXT for column in TEXT_COLUMNS[table] if fields[column] is not None}
    return fields


def list_corrupt_workspaces(db: Connection) -> list[str]:
    query = f"SELECT id FROM workspaces WHERE removed_at IS NULL AND {build_is_corrupt_sql('workspaces')}"
    return [f"workspace {workspace_id}" for workspace_id in select_column(db, query)]


def list_corrupt_records(db: Connection) -> list[str]:
    sources = (
        ("defects", "id", DEFECT_IDS, ""),
        ("notes", "defect", DEFECT_IDS, "a note of "),
        ("rulings", "id", RULING_IDS, ""),
        ("blockers", "id", BLOCKER_IDS, ""),
        ("marks", "id", SCORECARD_ENTRY_IDS, ""),
    )
    return [
        label + id_scheme.format_id(row)
        for table, column, id_scheme, label in sources
        for row in select_column(db, f"SELECT {column} FROM {table} WHERE {build_is_corrupt_sql(table)}")
    ] + list_corrupt_workspaces(db)
