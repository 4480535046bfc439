"""Removes transcripts from the index, and erases the words that no transcript holds any more."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from oko.io.index.store import IndexStore, validate_row

_MIN_DROPPED_ENTRIES_TO_COMPACT = 200_000
_BACKGROUND_PRIORITY = 19


def lower_process_priority() -> None:
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, _BACKGROUND_PRIORITY)


def list_stored_paths(database: sqlite3.Connection) -> list[str]:
    rows = database.execute("SELECT path FROM files UNION SELECT path FROM summaries").fetchall()
    return [os.fsdecode(key) for (key,) in validate_row(rows, list[tuple[bytes]])]


def drop_missing_files(store: IndexStore, is_missing: Callable[[str], bool]) -> None:
    def drop_files(database: sqlite3.Connection) -> None:
        if missing_paths := list(filter(is_missing, list_stored_paths(database))):
            with store.write_transaction(database):
                for path in missing_paths:
                    if not drop_file(database, path):
                        # Only its summary holds text. A row that matches no entry forces the rewrite.
                        database.execute("INSERT INTO dropped VALUES (-1, '', 0)")
                    database.execute("DELETE FROM summaries WHERE path = ?", (os.fsencode(path),))
                database.execute("UPDATE build SET needs_cleanup = 1")

    store.run_with_recovery(drop_files)


def drop_file(database: sqlite3.Connection, path: str) -> int:
    """Returns the number of entries dropped. Their words stay in the file until `erase_dropped_words`."""
    deleted_rows = database.execute(
        "DELETE FROM files WHERE path = ? RETURNING id, session", (os.fsencode(path),)
    )
    entry_count = 0
    for file_id, session in deleted_rows.fetchall():
        database.execute(
            "INSERT INTO dropped SELECT word_row, ?, checksum FROM entries WHERE file = ?", (session, file_id)
        )
        entry_count = database.execute("DELETE FROM entries WHERE file = ?", (file_id,)).rowcount
        database.execute(
            "UPDATE build SET entries_dropped = entries_dropped + ?, needs_cleanup = 1", (entry_count,)
        )
    return entry_count


def erase_dropped_words(store: IndexStore, *, in_background: bool) -> None:
    """Rewrites the index if a dropped entry's line was deleted. Call it after indexing moved files."""
    if in_background:
        lower_process_priority()

    def erase_words(database: sqlite3.Connection) -> None:
        with store.hold_lock():
            if _has_removed_text(database):
                _rewrite_index(store, database)
            database.execute("UPDATE build SET needs_cleanup = 0")
            store.page_checksums.checkpoint_log(database)

    store.run_with_recovery(erase_words)


def _has_removed_text(database: sqlite3.Connection) -> bool:
    """A file that was moved, compressed or rewritten usually has all its entries in the index again."""
    query = """
        SELECT EXISTS (
            SELECT session, checksum FROM dropped
            EXCEPT SELECT session, checksum FROM files CROSS JOIN entries ON entries.file = files.id
                   WHERE session IN (SELECT session FROM dropped)
        ) OR (SELECT count(*) FROM dropped) > max(entries_made - entries_dropped, ?)
        FROM build"""
    return bool(database.execute(query, (_MIN_DROPPED_ENTRIES_TO_COMPACT,)).fetchone()[0])


def _rewrite_index(store: IndexStore, database: sqlite3.Connection) -> None:
    """`dropped` is emptied last, so that an interrupted run is repeated."""
    store.page_checksums.verify_file()  # afterwards, corrupt content would have valid checksums
    try:
        with database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("DELETE FROM words WHERE rowid IN (SELECT word_row FROM dropped)")
            database.execute("INSERT INTO words (words) VALUES ('optimize')")
        database.execute("VACUUM")  # free pages and unused parts of pages still hold the words
        is_truncated = store.page_checksums.checkpoint_log(database)
    except sqlite3.OperationalError as error:
        # A full disk, or an SQLite that cannot delete these rows. `IndexStore` then deletes the file.
        raise sqlite3.DatabaseError(f"the index cannot be rewritten: {error}") from error
    if not is_truncated:
        raise sqlite3.DatabaseError("a reader keeps the write-ahead log from being truncated")
    database.execute("DELETE FROM dropped")
