"""Erases deleted and edited text from the index without a full update, for a command with no service."""

import os
import sqlite3
import time
from collections.abc import Mapping, Sequence

from attrs import frozen

from oko.core.entries import TranscriptSource
from oko.io.index import cleanup
from oko.io.index.store import IndexStore, validate_row
from oko.io.index.text_writer import decode_signature, index_batch, read_build
from oko.io.transcripts.stores import transcript_exists
from oko.io.transcripts.stores.base import FileSignature

_MAX_UNVERIFIED_SECONDS = 3600  # an append can hide an edit, which only reading the file finds


@frozen
class ErasurePlan:
    deleted_paths: frozenset[str]
    sources: Sequence[TranscriptSource]  # to index again


def plan_erasure(
    store: IndexStore, sources: Mapping[str, TranscriptSource], signatures: Mapping[str, FileSignature]
) -> ErasurePlan | None:
    """None if there is no index, or nothing to erase. `sources` and `signatures` are by path."""

    def compare_files(database: sqlite3.Connection) -> ErasurePlan | None:
        stored_paths = cleanup.list_stored_paths(database)
        # A command with another environment may have indexed other roots.
        deleted_paths = frozenset(
            path for path in stored_paths if path not in sources and not transcript_exists(path)
        )
        rows = database.execute("SELECT path, session, finished_at FROM files").fetchall()
        changed_paths, moved_sessions = set(), set()
        for key, session, finished_at in validate_row(rows, list[tuple[bytes, str, bytes]]):
            if (path := os.fsdecode(key)) in deleted_paths:
                moved_sessions.add(session)  # if its lines are in another file, no rewrite is needed
            elif path in signatures and _needs_verification(decode_signature(finished_at), signatures[path]):
                changed_paths.add(path)
        if not (deleted_paths or changed_paths or read_build(database).needs_cleanup):
            return None
        changed_sources = [
            source
            for path, source in sources.items()
            if path in changed_paths or source.session in moved_sessions
        ]
        return ErasurePlan(deleted_paths, changed_sources)

    return store.query_if_available(compare_files) if os.path.exists(store.path) else None


def _needs_verification(indexed_signature: FileSignature | None, signature: FileSignature) -> bool:
    if indexed_signature is None or indexed_signature == signature:
        return False
    is_old = indexed_signature.modified_at < time.time() - _MAX_UNVERIFIED_SECONDS
    return is_old or is_rewritten(indexed_signature, signature)


def is_rewritten(old_signature: FileSignature, signature: FileSignature) -> bool:
    """Whether the file has changed in a way that no append explains."""
    is_append = signature.inode == old_signature.inode and signature.size > old_signature.size
    return signature != old_signature and not is_append


def erase_removed_text(store: IndexStore, plan: ErasurePlan, *, in_background: bool) -> None:
    cleanup.drop_missing_files(store, lambda path: path in plan.deleted_paths)
    for source in plan.sources:
        while True:
            position = index_batch(store, [source], in_background=in_background).positions[source.path]
            if position.finished_at or position.read_error:
                break
    cleanup.erase_dropped_words(store, in_background=in_background)
