"""Stores each large transcript's checkpoint, so that no later process reads the file from its start."""

import os
import sqlite3
import zlib
from collections.abc import Collection
from contextlib import suppress

from oko.core.entries import TranscriptSource
from oko.core.errors import Refusal
from oko.io.index.store import IndexStore, validate_row
from oko.io.transcripts.summary import ReaderCheckpoint


def load_checkpoints(store: IndexStore, paths: Collection[str]) -> dict[str, bytes]:
    def read_checkpoints(database: sqlite3.Connection) -> dict[str, bytes]:
        query = "SELECT summary, checksum FROM summaries WHERE path = ?"
        rows = {path: database.execute(query, (os.fsencode(path),)).fetchone() for path in paths}
        # A command that only lists the sessions does not verify the index's pages.
        return {
            path: row[0]
            for path, row in rows.items()
            if row and zlib.crc32(validate_row(row[0], bytes)) == row[1]
        }

    return store.query_if_available(read_checkpoints) or {}  # activity must not depend on a cache


def advance_checkpoint(
    store: IndexStore, source: TranscriptSource, stored_state: bytes | None, budget_bytes: int | None
) -> bytes:
    """Reads about `budget_bytes` past the `stored_state` checkpoint, and stores the new checkpoint."""
    checkpoint = ReaderCheckpoint(source, stored_state)
    with suppress(OSError):  # the next reader gets the same error, and reports it
        for _ in checkpoint.read_entries(budget_bytes):
            pass
    stored_state = checkpoint.serialize_state()

    def write_checkpoint(database: sqlite3.Connection) -> None:
        database.execute("PRAGMA secure_delete = ON")  # the old checkpoint may quote deleted text
        # A live session does not queue behind the indexer.
        with store.write_transaction(database, wait=False):
            save_checkpoint(database, source, stored_state)

    with suppress(Refusal):
        store.run_with_recovery(write_checkpoint)
    return stored_state


def save_checkpoint(database: sqlite3.Connection, source: TranscriptSource, stored_state: bytes) -> None:
    database.execute(
        "INSERT OR REPLACE INTO summaries VALUES (?, ?, ?)",
        (os.fsencode(source.path), stored_state, zlib.crc32(stored_state)),
    )
