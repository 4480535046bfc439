"""A SQLite database of many sessions. Each is a snapshot of rows that are updated in place, then a log.

A record counts as `_RECORD_BYTES`, so a transcript's size follows from its row counts.
"""

import errno
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from oko.core.eviction import evict_oldest_items
from oko.harness.layouts import (
    DatabaseLayout,
    RunQuery,
    SessionExtent,
    SessionVersion,
    join_database_path,
    split_database_path,
)
from oko.io.transcripts.stores.base import Cursor, FileSignature, Record, TranscriptChanges, TranscriptStore
from oko.io.transcripts.stores.snapshot import Snapshot
from oko.io.transcripts.stores.sqlite_access import DatabaseState, read_state, run_read

_RECORD_BYTES = 1024
_MAX_PAGE_RECORDS = 512  # of the log, in one transaction
_MAX_CACHED_SNAPSHOTS = 2
_MTIME_RESOLUTION_SECONDS = 0.02
_EMPTY_SNAPSHOT = Snapshot((), (0,))


class _Listing(NamedTuple):
    state: DatabaseState | None  # None if a further commit may leave the state unchanged
    versions: Mapping[str, SessionVersion]
    paths: Mapping[str, str]  # by session
    signatures: Mapping[str, FileSignature]  # by path
    omission: str | None = None


class _Position(NamedTuple):
    state: DatabaseState | None  # as in `_Listing`
    layout_position: object


class _Page(NamedTuple):
    extent: SessionExtent
    is_continuation: bool  # False if the records before the cursor have changed
    snapshot: Snapshot
    log_records: Sequence[tuple[int, bytes]]


class DatabaseStore(TranscriptStore):
    copy_priority = 1
    holds_whole_sessions = True

    def __init__(self, layout: DatabaseLayout) -> None:
        self._layout = layout
        self._listings: dict[str, _Listing] = {}  # by database
        # By database: the state that the last `list_changes` read, and the signatures that it returned.
        self._last_changes: dict[str, tuple[DatabaseState | None, Mapping[str, FileSignature]]] = {}
        self._snapshots: dict[tuple[str, SessionExtent], Snapshot] = {}

    def list_transcripts(self, file_path: str) -> Mapping[str, FileSignature]:
        listing = self._listings.get(file_path) or _Listing(None, {}, {}, {})
        try:
            if (state := read_state(file_path)) != listing.state:
                listing = listing._replace(state=state if _is_distinct(state) else None)
                listing = run_read(file_path, self._layout, partial(self._update_listing, file_path, listing))
        except FileNotFoundError:
            self._listings.pop(file_path, None)
            return {}
        self._listings[file_path] = listing
        return listing.signatures

    def _update_listing(self, file_path: str, listing: _Listing, run_query: RunQuery) -> _Listing:
        """Reads the extent of only the sessions that may have changed."""
        versions = self._layout.list_sessions(run_query)
        parents = {session: version[0] for session, version in versions.items()}
        paths, signatures = {}, {}
        for session, version in versions.items():
            is_unchanged = version[1] is not None and listing.versions.get(session) == version
            path = listing.paths.get(session) if version[0] is None and is_unchanged else None
            path = paths[session] = path or _build_path(file_path, session, parents)
            if is_unchanged and path in listing.signatures:
                signatures[path] = listing.signatures[path]
            else:
                signatures[path] = _build_signature(self._read_extent(session, run_query))
        omission = self._layout.describe_unsupported_sessions(run_query)
        return _Listing(listing.state, versions, paths, signatures, omission)

    def list_changes(self, file_path: str, position: _Position | None) -> TranscriptChanges:
        state = read_state(file_path)
        if position and position.state == state:
            return TranscriptChanges(position, {})
        distinct_state = state if _is_distinct(state) else None

        def read_changes(run_query: RunQuery) -> TranscriptChanges:
            previous_position = position.layout_position if position else None
            layout_position, sessions = self._layout.list_changed_sessions(run_query, previous_position)
            new_position = _Position(distinct_state, layout_position)
            if sessions is None:
                return TranscriptChanges(new_position)
            signatures = {}
            for session in sessions:
                if parents := self._layout.read_ancestors(run_query, session):
                    path = _build_path(file_path, session, parents)
                    signatures[path] = _build_signature(self._read_extent(session, run_query))
            return TranscriptChanges(new_position, signatures)

        changes = run_read(file_path, self._layout, read_changes, should_retry=bool(position))
        self._last_changes[file_path] = distinct_state, changes.signatures or {}
        return changes

    def get_omission(self, file_path: str) -> str | None:
        return listing.omission if (listing := self._listings.get(file_path)) else None

    def read_signature(self, path: str, *, should_retry: bool = True) -> FileSignature:
        file_path, session = _split_path(path)
        state, signatures = self._last_changes.get(file_path, (None, {}))
        if path not in signatures and (listing := self._listings.get(file_path)):
            state, signatures = listing.state, listing.signatures
        if path in signatures and state == read_state(file_path):
            return signatures[path]

        def read_extent(run_query: RunQuery) -> SessionExtent:
            extent = self._read_extent(session, run_query)
            is_subagent = split_database_path(path)[2]
            parents = self._layout.read_ancestors(run_query, session) if is_subagent else {}
            if parents and path != _build_path(file_path, session, parents):
                raise FileNotFoundError(errno.ENOENT, "the sub-agent's parent session was deleted")
            return extent

        return _build_signature(run_read(file_path, self._layout, read_extent, should_retry=should_retry))

    def has_transcript(self, path: str) -> bool:
        """Returns True at once for an unavailable database: a caller may ask for each of its sessions."""
        try:
            self.read_signature(path, should_retry=False)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def _read_extent(self, session: str, run_query: RunQuery) -> SessionExtent:
        if (extent := self._layout.read_extent(run_query, session)) is None:
            raise FileNotFoundError(errno.ENOENT, "the database has no such session")
        return extent

    def _load_snapshot(self, path: str, extent: SessionExtent, run_query: RunQuery) -> Snapshot:
        if not extent.snapshot_count:
            return _EMPTY_SNAPSHOT
        records = self._layout.read_snapshot(run_query, _split_path(path)[1])[: extent.snapshot_count]
        return Snapshot(records, range(0, (len(records) + 1) * _RECORD_BYTES, _RECORD_BYTES))

    def read_records(
        self,
        path: str,
        cursor: Cursor,
        rewind: Callable[[], Cursor],
        budget_bytes: int | None = None,
        is_final: bool = False,
    ) -> Iterator[Record]:
        remaining_bytes = math.inf if budget_bytes is None else budget_bytes
        while remaining_bytes > 0:
            record_limit = math.ceil(min(remaining_bytes / _RECORD_BYTES, _MAX_PAGE_RECORDS))
            read_page = partial(self._read_page, path, cursor, record_limit)
            extent, is_continuation, snapshot, log_records = run_read(
                _split_path(path)[0], self._layout, read_page
            )
            if snapshot.records:  # a long snapshot is read in many slices
                self._snapshots[path, extent] = snapshot
                evict_oldest_items(_MAX_CACHED_SNAPSHOTS, self._snapshots)
            if not is_continuation:
                cursor = rewind()
            cursor.stamp, cursor.at_end = _build_signature(extent), False
            stop_offset = cursor.offset + remaining_bytes
            yield from snapshot.read_records(cursor, stop_offset)
            anchor = _build_anchor(extent)
            for sequence, record in log_records:
                if cursor.offset >= stop_offset:
                    return
                offset = (extent.snapshot_count + sequence - extent.log_start) * _RECORD_BYTES
                cursor.offset, cursor.line, cursor.anchor = offset + _RECORD_BYTES, cursor.line + 1, anchor
                yield offset, cursor.line, zlib.crc32(record), record
            is_log_read = len(log_records) < record_limit or cursor.offset >= cursor.stamp.size
            if is_log_read and cursor.line >= len(snapshot.records):
                cursor.at_end = True
                return
            remaining_bytes = stop_offset - cursor.offset

    def _read_page(self, path: str, cursor: Cursor, record_limit: int, run_query: RunQuery) -> _Page:
        """A cursor has an anchor once it is in the log. From then on the snapshot is not read."""
        session = _split_path(path)[1]
        extent = self._read_extent(session, run_query)
        signature, snapshot = _build_signature(extent), _EMPTY_SNAPSHOT
        is_continuation = cursor.anchor == _build_anchor(extent) and cursor.offset <= signature.size
        if is_continuation:
            sequence = _get_sequence(extent, cursor.offset)
        else:
            cached_snapshot = self._snapshots.get((path, extent)) if cursor.stamp == signature else None
            sequence, snapshot = (
                extent.log_start,
                cached_snapshot or self._load_snapshot(path, extent, run_query),
            )
            is_continuation = not cursor.anchor and (
                cursor.stamp == signature or snapshot.matches_cursor(cursor)
            )
        has_log = sequence < extent.log_stop
        log_records = self._layout.read_log(run_query, session, sequence, record_limit) if has_log else ()
        return _Page(extent, is_continuation, snapshot, log_records)

    def read_records_at(self, path: str, offsets: Sequence[int]) -> Iterator[bytes]:
        file_path, session = _split_path(path)

        def read_rows(run_query: RunQuery) -> list[bytes]:
            extent = self._read_extent(session, run_query)
            log_offset = extent.snapshot_count * _RECORD_BYTES
            records: list[bytes] = []
            if snapshot_offsets := [offset for offset in offsets if offset < log_offset]:
                records += map(self._load_snapshot(path, extent, run_query).get_record, snapshot_offsets)
            for sequence in (_get_sequence(extent, offset) for offset in offsets if offset >= log_offset):
                records.append(
                    dict(self._layout.read_log(run_query, session, sequence, 1)).get(sequence, b"")
                )
            return records

        return iter(run_read(file_path, self._layout, read_rows))

    def find_tail_cursor(self, path: str, tail_bytes: int) -> Cursor:
        file_path, session = _split_path(path)

        def create_cursor(run_query: RunQuery) -> Cursor:
            extent = self._read_extent(session, run_query)
            offset = _build_signature(extent).size - tail_bytes // _RECORD_BYTES * _RECORD_BYTES
            if offset > extent.snapshot_count * _RECORD_BYTES:
                return Cursor(offset=offset, anchor=_build_anchor(extent))
            return self._load_snapshot(path, extent, run_query).create_cursor(offset)

        return run_read(file_path, self._layout, create_cursor)

    def check_readable(self, path: str) -> None:
        file_path, session = _split_path(path)
        run_read(file_path, self._layout, partial(self._read_extent, session))


def _split_path(path: str) -> tuple[str, str]:
    """Returns the database's path, and the id of the session's row."""
    file_path, session, agent = split_database_path(path)
    if not session:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return file_path, agent or session


def _is_distinct(state: DatabaseState) -> bool:
    """Returns False if a further commit may leave `state` unchanged."""
    return bool(state.wal_file) or time.time() - state.main_file.modified_at > _MTIME_RESOLUTION_SECONDS


def _build_path(file_path: str, session: str, parents: Mapping[str, str | None]) -> str:
    ancestors = [session]
    while (parent := parents[ancestors[-1]]) and parent in parents and parent not in ancestors:
        ancestors.append(parent)
    return join_database_path(file_path, ancestors[-1], session if len(ancestors) > 1 else None)


def _build_signature(extent: SessionExtent) -> FileSignature:
    record_count = extent.snapshot_count + extent.log_stop - extent.log_start
    return FileSignature(0, record_count * _RECORD_BYTES, int(extent.modified_milliseconds) * 10**6)


def _build_anchor(extent: SessionExtent) -> bytes:
    return f"{extent.snapshot_count} {extent.log_start} {extent.log_id}".encode()


def _get_sequence(extent: SessionExtent, offset: int) -> int:
    return extent.log_start + offset // _RECORD_BYTES - extent.snapshot_count
