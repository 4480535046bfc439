"""The launch record of each broker terminal, ordered by row because the clock can be set back."""

import json
from collections.abc import Iterable
from operator import attrgetter
from sqlite3 import Connection

from oko.core.program_summary import COMMAND_HARNESS
from oko.core.terminals import LaunchRecord
from oko.io.registers.sql import IN_LIST_SQL, encode_list
from oko.io.storage.codec import encode, structure


def save_launches(db: Connection, launches: Iterable[LaunchRecord]) -> None:
    get_columns = attrgetter("id", "name", "session", "started_at", "ended_at", "ending")
    db.executemany(
        """INSERT INTO launches VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
           SET name = excluded.name, session = excluded.session, ended_at = excluded.ended_at,
               ending = excluded.ending, record = excluded.record""",
        [(*get_columns(launch), encode(launch).decode()) for launch in launches],
    )


def list_recent_launches(db: Connection, since_time: float, sessions: Iterable[str]) -> list[LaunchRecord]:
    """The launches that are running, ended after `since_time`, or have a key in `sessions`; oldest first."""
    clause = f"WHERE ended_at IS NULL OR ended_at > ? OR coalesce(session, id) {IN_LIST_SQL} ORDER BY rowid"
    return _select_launches(db, clause, since_time, encode_list(sessions))


def list_old_work_launches(db: Connection, since_time: float) -> list[LaunchRecord]:
    """The launches that ended by `since_time`, of a current workspace or of an item's owner; oldest first."""
    clause = """
        WHERE ended_at <= ? AND json_valid(record) AND (
            session IN (SELECT owner FROM defects WHERE state IN ('open', 'repaired'))
            OR json_extract(record, '$.workspace') IN (SELECT id FROM workspaces WHERE removed_at IS NULL))
        ORDER BY rowid"""
    return _select_launches(db, clause, since_time)


def find_latest_launch(db: Connection, key: str) -> LaunchRecord | None:
    """Returns the last launch whose terminal id, name or session is `key`."""
    clause = "WHERE id = ? OR name = ? OR session = ? ORDER BY rowid DESC LIMIT 1"
    return next(iter(_select_launches(db, clause, key, key, key)), None)


def find_last_launch(db: Connection) -> LaunchRecord | None:
    return next(iter(_select_launches(db, "ORDER BY rowid DESC LIMIT 1")), None)


def list_lost_launches(db: Connection, now: float, window_seconds: float) -> list[LaunchRecord]:
    """Returns the launches of the last shutdown that have not been resumed or restarted.

    They ended within `window_seconds` of the last one to exit, and no agent was started in between.
    """
    clause = """
        WHERE ending IN ('lost', 'shut down')
          AND (session IS NOT NULL OR json_extract(record, '$.harness') = ?)
          AND ended_at >= (
            SELECT max(last_end - ?, coalesce(
                (SELECT max(started_at) FROM launches WHERE started_at <= last_end), 0))
            FROM (SELECT coalesce(max(ended_at), 0) AS last_end FROM launches
                  WHERE ending IN ('lost', 'shut down') AND ended_at <= ?))
          AND NOT EXISTS (
            SELECT 1 FROM launches AS later
            WHERE later.rowid > launches.rowid AND (later.session = launches.session
              OR json_type(later.record, '$.left."' || coalesce(launches.session, launches.id) || '"')
                IS NOT NULL))
        ORDER BY rowid"""
    return _select_launches(db, clause, COMMAND_HARNESS, window_seconds, now)


def _select_launches(db: Connection, clause: str, *values: object) -> list[LaunchRecord]:
    rows = db.execute(f"SELECT record FROM launches {clause}", values)
    return [structure(json.loads(record), LaunchRecord) for (record,) in rows]
