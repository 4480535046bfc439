"""Adds transcript text to the index. A batch is one transaction, so a kill loses at most that batch."""

import os
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from attrs import define

from oko.core.entries import TranscriptSource
from oko.core.transcripts.search import get_searchable_text, normalize_for_index
from oko.io.index.cleanup import drop_file, lower_process_priority
from oko.io.index.store import ENTRY_BITS, IndexStore, compute_time_key, validate_row
from oko.io.index.summaries import save_checkpoint
from oko.io.transcripts.reader import describe_os_error
from oko.io.transcripts.stores.base import FileSignature
from oko.io.transcripts.summary import ReaderCheckpoint

BATCH_BYTES = 8 * 2**20


class IndexPosition(NamedTuple):
    """How far one file is indexed."""

    offset: int = 0
    finished_at: FileSignature | None = None  # the file's signature, if it was indexed to its end
    read_error: str | None = None
    was_edited: bool = False  # the last batch found a change in bytes that were indexed before


@define
class IndexContents:
    build: str  # changes whenever the index is recreated
    entry_count: int  # decreases if the index loses its last transactions, or an older copy replaces it
    positions: dict[str, IndexPosition]
    needs_cleanup: bool = False  # it may hold text that no transcript does


class _EntryRow(NamedTuple):
    offset: int  # of its line
    index_in_line: int
    kind: str
    at: float
    copied: bool
    checksum: int  # of its line


class _FileUpdate(NamedTuple):
    source: TranscriptSource
    resumed_from: bytes | None
    is_replacement: bool
    summary: bytes
    position: IndexPosition
    entries: list[_EntryRow]
    texts: list[str]


class IndexBuild(NamedTuple):
    id: str
    entries_made: int
    entries_dropped: int
    needs_cleanup: int


def read_build(database: sqlite3.Connection) -> IndexBuild:
    return validate_row(database.execute("SELECT * FROM build").fetchone(), IndexBuild)


def load_contents(store: IndexStore, cached_contents: IndexContents | None) -> IndexContents:
    """Returns `cached_contents` itself if the index still contains everything in it."""

    def read_contents(database: sqlite3.Connection) -> IndexContents:
        store.verify_pages_if_due()
        build, entry_count, _, needs_cleanup = read_build(database)
        if entry_count >> (ENTRY_BITS - 1):
            raise sqlite3.DatabaseError("entry ids are about to run out")
        if cached_contents and cached_contents.build == build and cached_contents.entry_count <= entry_count:
            cached_contents.needs_cleanup = bool(needs_cleanup)
            return cached_contents
        raw_rows = database.execute("SELECT path, offset, finished_at FROM files").fetchall()
        rows = validate_row(raw_rows, list[tuple[bytes, int, bytes]])
        positions = {
            os.fsdecode(path): IndexPosition(offset, _decode_signature(finished_at))
            for path, offset, finished_at in rows
        }
        (checkpoint_count,) = database.execute("SELECT count(*) FROM summaries").fetchone()
        has_stale_checkpoints = checkpoint_count > len(positions)
        return IndexContents(build, entry_count, positions, bool(needs_cleanup) or has_stale_checkpoints)

    return store.run_with_recovery(read_contents)


def _decode_signature(stored_bytes: bytes) -> FileSignature | None:
    try:
        return msgspec.json.decode(stored_bytes, type=FileSignature | None)
    except ValueError:
        return None


def index_batch(
    store: IndexStore, sources: Sequence[TranscriptSource], *, in_background: bool
) -> IndexContents:
    """Indexes up to one more batch of each file. Returns the positions of only these files."""
    if in_background:
        lower_process_priority()

    def index_sources(database: sqlite3.Connection) -> IndexContents:
        file_updates = [_read_update(source, *_load_checkpoint(database, source)) for source in sources]
        with store.write_transaction(database):
            texts: list[tuple[int, str]] = []
            positions = {
                file_update.source.path: _write_update(database, file_update, texts)
                for file_update in file_updates
            }
            # Last, together and in order: otherwise FTS5 writes out many small segments.
            database.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", sorted(texts))
            build, entry_count, *_ = read_build(database)
            return IndexContents(build, entry_count, positions)

    return store.run_with_recovery(index_sources)


def _load_checkpoint(database: sqlite3.Connection, source: TranscriptSource) -> tuple[bytes | None, bool]:
    """Returns the stored checkpoint, and whether it was made for the same owner."""
    query = "SELECT summary, harness, session, agent FROM files WHERE path = ?"
    row = database.execute(query, (os.fsencode(source.path),)).fetchone()
    return (row[0], row[1:] == (source.harness, source.session, source.agent)) if row else (None, False)


def _read_update(source: TranscriptSource, stored_bytes: bytes | None, is_same_owner: bool) -> _FileUpdate:
    checkpoint = ReaderCheckpoint(source, stored_bytes if is_same_owner else None)
    is_from_start = not checkpoint.reader.cursor.offset
    entries: list[_EntryRow] = []
    texts: list[str] = []
    line_offset, index_in_line, read_error, was_edited = -1, 0, None, False
    try:
        was_edited = not checkpoint.reader.verify_checksum(max_backlog=BATCH_BYTES)
        for offset, entry in checkpoint.read_entries(BATCH_BYTES):
            line_offset, index_in_line = offset, index_in_line + 1 if offset == line_offset else 0
            timestamp, checksum = entry.timestamp or 0.0, checkpoint.reader.line_checksum
            entries.append(
                _EntryRow(offset, index_in_line, entry.kind.value, timestamp, entry.copied, checksum)
            )
            texts.append(normalize_for_index(get_searchable_text(entry)))
    except OSError as error:
        read_error = describe_os_error(error)
    cursor = checkpoint.reader.cursor
    is_finished = cursor.at_end and not read_error
    position = IndexPosition(cursor.offset, cursor.stamp if is_finished else None, read_error, was_edited)
    is_replacement = is_from_start or bool(checkpoint.reader.rewind_count)
    return _FileUpdate(
        source, stored_bytes, is_replacement, checkpoint.serialize_state(), position, entries, texts
    )


def _write_update(
    database: sqlite3.Connection, file_update: _FileUpdate, texts: list[tuple[int, str]]
) -> IndexPosition:
    source, position = file_update.source, file_update.position
    if _load_checkpoint(database, source)[0] != file_update.resumed_from:
        return IndexPosition(position.offset)  # another process indexed it first; resume from its position
    if file_update.is_replacement:
        drop_file(database, source.path)
    finished_at = msgspec.json.encode(position.finished_at)
    identity = (os.fsencode(source.path), source.harness, source.session, source.agent)
    (file_id,) = database.execute(
        """INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (path) DO UPDATE
           SET finished_at = excluded.finished_at, offset = excluded.offset, summary = excluded.summary
           RETURNING id""",
        (*identity, finished_at, position.offset, file_update.summary),
    ).fetchone()
    save_checkpoint(database, source, file_update.summary)
    # An id is never reused: a dropped entry's words can remain in the index.
    entry_count = read_build(database).entries_made
    database.execute("UPDATE build SET entries_made = ?", (entry_count + len(file_update.entries),))
    numbered_entries = enumerate(file_update.entries, entry_count + 1)
    rows = [
        (number, file_id, *entry, compute_time_key(entry.at) + number) for number, entry in numbered_entries
    ]
    database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    texts += zip((row[-1] for row in rows), file_update.texts, strict=True)
    return position
