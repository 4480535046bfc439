"""The queries that read OpenCode's database.

The table `event` logs every change to a session, but not in older versions and not for an import, and a
migration has emptied it. So the messages before the first logged prompt are read from `message` and `part`.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from oko.harness.layouts import DatabaseLayout, RunQuery, SessionChanges, SessionExtent, SessionVersion
from oko.harness.opencode.records import (
    MESSAGE_UPDATED,
    SESSION_CREATED,
    Info,
    Times,
    build_event,
    convert_message,
)

_MAX_RECHECKED_SESSIONS = 8
_MAX_RECHECKED_ROWS = 64
_NO_BOUNDARY = 2**62

_SESSIONS_QUERY = """
    SELECT id, parent_id, time_updated, seq FROM session LEFT JOIN event_sequence ON aggregate_id = id"""
# For a plain UNION, SQLite would scan both tables' indexes by session.
_RECENT_WRITES_QUERY = """
    SELECT session_id FROM message WHERE rowid > (SELECT max(rowid) FROM message) - ?1
    UNION ALL SELECT session_id FROM part WHERE rowid > (SELECT max(rowid) FROM part) - ?1"""
_UNLOGGED_WRITES_QUERY = f"""
    SELECT 1 FROM ({_RECENT_WRITES_QUERY})
    WHERE NOT EXISTS (SELECT 1 FROM event_sequence WHERE aggregate_id = session_id) LIMIT 1"""
# SQLite counts the entries in each page of an index, and reads no row.
_POSITION_QUERY = """
    SELECT rowid, id, (SELECT count(*) FROM session) FROM event ORDER BY rowid DESC LIMIT 1"""
_EVENTS_FROM_QUERY = "SELECT id, aggregate_id, type FROM event WHERE rowid >= ? ORDER BY rowid"
_PARENT_QUERY = "SELECT parent_id FROM session WHERE id = ?"
_UNSUPPORTED_ROW_QUERY = "SELECT max(rowid) FROM session_message"
_TABLES_QUERY = "SELECT name FROM sqlite_master WHERE type = 'table'"
# By table: counts the sessions that have records only there. OpenCode 2 copies the earlier sessions.
_UNSUPPORTED_COUNT_QUERIES = {
    "session_v2": """
        SELECT count(*) FROM session_v2 LEFT JOIN session USING (id)
        WHERE session_v2.time_updated > coalesce(session.time_updated, -1)""",
    "session_message": """
        SELECT count(DISTINCT session_id) FROM session_message WHERE type = 'user'""",
}
# For each project, the interval in which its imported documents were written. The import keeps a project's
# creation time. A document that is later than the first use of the database comes from a downgrade.
IMPORT_INTERVALS_QUERY = """
    SELECT id, time_created, coalesce(
        (SELECT min(time_created) FROM session WHERE version NOT GLOB '0.*' AND version NOT GLOB '1.[01].*'),
        (SELECT max(time_updated) FROM project)
    ) FROM project"""
_EXTENT_QUERY = f"""
    SELECT max(time_updated, coalesce((
               SELECT time_updated FROM message WHERE session_id = ?1 ORDER BY time_created DESC LIMIT 1
           ), 0)),
           (SELECT max(seq) FROM event WHERE aggregate_id = ?1),
           (SELECT id FROM event WHERE aggregate_id = ?1 AND seq = 0 AND type = '{SESSION_CREATED}')
    FROM session WHERE id = ?1"""
# Every later update of a prompt has a summary.
_FIRST_PROMPT_QUERY = f"""
    SELECT seq, id, json_extract(data, '$.info.time.created') FROM event
    WHERE aggregate_id = ? AND type = '{MESSAGE_UPDATED}' AND CASE WHEN json_valid(data) THEN
        json_extract(data, '$.info.role') = 'user' AND json_type(data, '$.info.summary') IS NULL END
    ORDER BY seq LIMIT 1"""
_SNAPSHOT_SIZE_QUERY = """
    SELECT 1 + 2 * count(*) + coalesce(sum((SELECT count(*) FROM part WHERE message_id = message.id)), 0)
    FROM message WHERE session_id = ? AND time_created < ?"""
# A prompt that is sent during a turn is stored after the message that is still being written.
_LAST_CHANGE_QUERY = """
    SELECT max(max(
        time_updated, coalesce((SELECT max(time_updated) FROM part WHERE message_id = recent.id), 0)
    ))
    FROM (SELECT id, time_updated FROM message WHERE session_id = ? ORDER BY time_created DESC LIMIT 4)
    AS recent"""
_HEADER_QUERY = "SELECT directory, title, version, time_created, permission FROM session WHERE id = ?"
_MESSAGES_QUERY = """
    SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? AND time_created < ?
    ORDER BY time_created, id"""
_PARTS_QUERY = "SELECT id, message_id, CAST(data AS BLOB) FROM part WHERE session_id = ?"
_LOG_QUERY = """
    SELECT seq, CAST('{"type":' || json_quote(type) || ',"data":' || data || '}' AS BLOB) FROM event
    WHERE aggregate_id = ? AND seq >= ? ORDER BY seq LIMIT ?"""


class _LogPosition(NamedTuple):
    event_row: int
    event_id: str  # a deletion or a VACUUM can give `event_row` to another event
    session_count: int
    unsupported_row: int | None  # the last of `session_message`


class OpenCodeDatabase(DatabaseLayout):
    tables = frozendict(
        session=(
            *("id", "parent_id", "directory", "title", "version", "permission"),
            *("time_created", "time_updated"),
        ),
        message=("ROWID", "id", "session_id", "time_created", "time_updated", "data"),
        part=("ROWID", "id", "message_id", "session_id", "time_updated", "data"),
        event=("ROWID", "id", "aggregate_id", "seq", "type", "data"),
        event_sequence=("aggregate_id", "seq"),
        project=("id", "time_created", "time_updated"),
        session_v2=("id", "time_updated"),
        session_message=("ROWID", "session_id", "type"),
        sqlite_master=("name", "type"),
    )
    optional_tables = frozenset({"event", "event_sequence"})

    def list_sessions(self, run_query: RunQuery) -> Mapping[str, SessionVersion]:
        """Without a log, a session's row does not show each change, so the latest such have no version."""
        rows = run_query(_SESSIONS_QUERY, ())
        versions: dict[str, SessionVersion] = {row[0]: (row[1], row) for row in rows}
        if update_times := {row[0]: row[2] for row in rows if row[3] is None}:
            sessions = heapq.nlargest(_MAX_RECHECKED_SESSIONS, update_times, key=update_times.__getitem__)
            sessions += (session for (session,) in run_query(_RECENT_WRITES_QUERY, (_MAX_RECHECKED_ROWS,)))
            for session in update_times.keys() & sessions:
                versions[session] = versions[session][0], None
        return versions

    def list_changed_sessions(self, run_query: RunQuery, position: _LogPosition | None) -> SessionChanges:
        """Reads the events after `position`. They show neither a deletion nor a writer that keeps no log."""
        new_position = _read_log_position(run_query)
        if not (position and new_position) or run_query(_UNLOGGED_WRITES_QUERY, (_MAX_RECHECKED_ROWS,)):
            return SessionChanges(new_position)
        events = run_query(_EVENTS_FROM_QUERY, (position.event_row,))
        created_count = sum(event_type == SESSION_CREATED for *_, event_type in events[1:])
        is_complete = (
            events
            and events[0][0] == position.event_id
            and new_position.session_count == position.session_count + created_count
            and new_position.unsupported_row == position.unsupported_row
        )
        return SessionChanges(new_position, {event[1] for event in events[1:]} if is_complete else None)

    def read_ancestors(self, run_query: RunQuery, session: str) -> Mapping[str, str | None]:
        parents: dict[str, str | None] = {}
        while session and session not in parents and (rows := run_query(_PARENT_QUERY, (session,))):
            parents[session] = rows[0][0]
            session = rows[0][0]
        return parents

    def describe_unsupported_sessions(self, run_query: RunQuery) -> str | None:
        tables = _list_tables(run_query)
        table = next((table for table in _UNSUPPORTED_COUNT_QUERIES if table in tables), None)
        if table and (session_count := run_query(_UNSUPPORTED_COUNT_QUERIES[table], ())[0][0]):
            return (
                f"Oko does not read OpenCode 2's table {table}; sessions with records there: {session_count}"
            )
        return None

    def read_extent(self, run_query: RunQuery, session: str) -> SessionExtent | None:
        if not (rows := run_query(_EXTENT_QUERY, (session,))):
            return None
        ((modified_milliseconds, last_sequence, creation_id),) = rows
        if creation_id:
            return SessionExtent(modified_milliseconds, 0, 0, last_sequence + 1, creation_id)
        sequence, event_id, boundary = _find_first_prompt(run_query, session)
        ((record_count,),) = run_query(_SNAPSHOT_SIZE_QUERY, (session, boundary))
        if event_id:
            return SessionExtent(modified_milliseconds, record_count, sequence, last_sequence + 1, event_id)
        ((changed_milliseconds,),) = run_query(_LAST_CHANGE_QUERY, (session,))
        return SessionExtent(max(modified_milliseconds, changed_milliseconds or 0), record_count)

    def read_snapshot(self, run_query: RunQuery, session: str) -> Sequence[bytes]:
        ((directory, title, version, created, permission),) = run_query(_HEADER_QUERY, (session,))
        header = Info(
            session, Times(created), None, directory, title, version, msgspec.Raw(permission or "null")
        )
        parts_by_message: defaultdict[str, list[bytes]] = defaultdict(list)
        for _, message_id, part in sorted(run_query(_PARTS_QUERY, (session,))):
            parts_by_message[message_id].append(part)
        records = [build_event(SESSION_CREATED, header)]
        boundary = _find_first_prompt(run_query, session)[2]
        rows = run_query(_MESSAGES_QUERY, (session, boundary))
        for number, (message_id, message) in enumerate(rows, 1):
            parts = parts_by_message[message_id]
            events = list(convert_message(message_id, message, parts))
            # Pads an unfinished message: a new record below the transcript's size would count as history.
            is_padded = number < len(rows) and len(events) < len(parts) + 2
            records += events + events[:1] * is_padded
        return records

    def read_log(
        self, run_query: RunQuery, session: str, start: int, limit: int
    ) -> Sequence[tuple[int, bytes]]:
        return run_query(_LOG_QUERY, (session, start, limit))


def _list_tables(run_query: RunQuery) -> set[str]:
    return {name for (name,) in run_query(_TABLES_QUERY, ())}


def _read_log_position(run_query: RunQuery) -> _LogPosition | None:
    """Returns None if the log is empty, or if OpenCode 2 may update its own sessions in place."""
    tables = _list_tables(run_query)
    if "session_v2" in tables or not (rows := run_query(_POSITION_QUERY, ())):
        return None
    unsupported_row = run_query(_UNSUPPORTED_ROW_QUERY, ())[0][0] if "session_message" in tables else None
    ((event_row, event_id, session_count),) = rows
    return _LogPosition(event_row, event_id, session_count, unsupported_row)


def _find_first_prompt(run_query: RunQuery, session: str) -> tuple[int, str, int]:
    """Returns the sequence number and the id of its event, and its time."""
    rows = run_query(_FIRST_PROMPT_QUERY, (session,))
    return rows[0] if rows else (0, "", _NO_BOUNDARY)


DATABASE_LAYOUT = OpenCodeDatabase()
