"""A JSON document that is rewritten at each change. Its layout converts it to records."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, islice
from typing import Any

from oko.core.limits import MAX_RECORD_VALUES, MAX_TRANSCRIPT_LINE_BYTES
from oko.harness.decoding import has_too_many_values
from oko.harness.layouts import DatabaseLayout, DocumentLayout
from oko.io.transcripts.stores.base import Cursor, FileSignature, Record, TranscriptStore
from oko.io.transcripts.stores.jsonl import open_transcript
from oko.io.transcripts.stores.snapshot import Snapshot
lazy from oko.io.transcripts.stores.sqlite_access import DatabaseState, read_state, run_read


class DocumentStore(TranscriptStore):
    copy_priority = 0  # a CLI leaves its documents behind when it converts them to a newer format

    def __init__(self, layout: DocumentLayout) -> None:
        self._layout = layout

    def list_transcripts(self, file_path: str) -> Mapping[str, FileSignature | None]:
        with suppress(OSError, ValueError, RecursionError):  # the document's reader reports the error
            if self._layout.was_imported(file_path, partial(_read_document, file_path), _query_database):
                return {}
        return super().list_transcripts(file_path)

    def read_records(
        self,
        path: str,
        cursor: Cursor,
        rewind: Callable[[], Cursor],
        budget_bytes: int | None = None,
        is_final: bool = False,
    ) -> Iterator[Record]:
        signature = self.read_signature(path)
        if not signature.size or (cursor.at_end and cursor.stamp == signature):
            cursor.stamp, cursor.at_end = signature, True  # a rewrite starts with a truncation
            return
        snapshot = _load_snapshot(self._layout, path, signature)
        if cursor.stamp != signature and not snapshot.matches_cursor(cursor):
            cursor = rewind()
        cursor.stamp, cursor.at_end = signature, False
        stop_offset = math.inf if budget_bytes is None else cursor.offset + budget_bytes
        yield from snapshot.read_records(cursor, stop_offset)
        cursor.at_end = cursor.line == len(snapshot.records)

    def read_first_records(self, path: str, max_count: int | None) -> Iterator[bytes]:
        return islice(_convert_document(self._layout, path), max_count)

    def read_records_at(self, path: str, offsets: Sequence[int]) -> Iterator[bytes]:
        return map(_load_snapshot(self._layout, path, self.read_signature(path)).get_record, offsets)

    def find_tail_cursor(self, path: str, tail_bytes: int) -> Cursor:
        snapshot = _load_snapshot(self._layout, path, self.read_signature(path))
        return snapshot.create_cursor(snapshot.offsets[-1] - tail_bytes)


def _query_database(path: str, layout: DatabaseLayout, query: str) -> Sequence[Any]:
    try:
        return _run_cached_query(path, layout, query, read_state(path))
    except OSError:
        return ()


@lru_cache(maxsize=8)  # each document of a listing runs the same query
def _run_cached_query(path: str, layout: DatabaseLayout, query: str, state: DatabaseState) -> Sequence[Any]:
    """`state` is part of the cache key."""
    with suppress(OSError):  # the database's own listing reports the error
        return run_read(path, layout, lambda run_query: run_query(query, ()))
    return ()


@lru_cache(maxsize=2)  # a long document is read in many slices
def _load_snapshot(layout: DocumentLayout, path: str, signature: FileSignature) -> Snapshot:
    """`signature` is part of the cache key."""
    records = list(_convert_document(layout, path))
    return Snapshot(records, [0, *accumulate(map(len, records))])


def _convert_document(layout: DocumentLayout, path: str) -> Iterator[bytes]:
    try:
        if document := _read_document(path):
            yield from layout.convert_document(path, document, _read_directory)
    except (ValueError, RecursionError) as error:
        raise OSError(f"it is not a valid session document: {error}") from error


def _read_document(path: str) -> bytes:
    with open_transcript(path) as file:
        if file.seek(0, os.SEEK_END) > MAX_TRANSCRIPT_LINE_BYTES:
            raise OSError(f"it is larger than {MAX_TRANSCRIPT_LINE_BYTES >> 20} MiB")
        file.seek(0)
        document = file.read()
    if has_too_many_values(document):
        raise OSError(f"it holds more than {MAX_RECORD_VALUES:,} values")
    return document


def _read_directory(directory: str) -> dict[str, bytes]:
    try:
        names = sorted(name for name in os.listdir(directory) if name.endswith(".json"))
    except FileNotFoundError:
        return {}
    return {name.removesuffix(".json"): _read_document(os.path.join(directory, name)) for name in names}
