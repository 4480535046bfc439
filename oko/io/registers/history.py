"""The timestamped history of claims, displayed signs and instructions."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from sqlite3 import Connection

from oko.core.attention.progress import DefectClaim
from oko.core.ids import DEFECT_IDS
from oko.core.times import parse_time
from oko.io.registers.sql import IN_LIST_SQL, encode_list, select_column
lazy from oko.core.governance.reflection import SessionEvent


def list_claims_by_session(db: Connection, sessions: Collection[str]) -> dict[str, tuple[DefectClaim, ...]]:
    claims: defaultdict[str, list[DefectClaim]] = defaultdict(list)
    if sessions:
        query = f"SELECT session, defect, at FROM claims WHERE session {IN_LIST_SQL} ORDER BY id"
        for session, defect, timestamp in db.execute(query, (encode_list(sessions),)):
            claims[session].append(DefectClaim(DEFECT_IDS.format_id(defect), parse_time(timestamp)))
    return {session: tuple(session_claims) for session, session_claims in claims.items()}


def list_claimants(db: Connection, since_time: str) -> set[str]:
    """Returns the sessions that claimed a defect at or after `since_time`, or that own an open defect."""
    query = """SELECT session FROM claims WHERE at >= ?
               UNION SELECT owner FROM defects WHERE state = 'open' AND owner IS NOT NULL"""
    return set(select_column(db, query, since_time))


def add_signs(db: Connection, sign_rows: Iterable[tuple[str, str, str, str, str]]) -> None:
    """Each row is (session, sign, occasion, evidence, timestamp). An occasion is stored once."""
    db.executemany("INSERT OR IGNORE INTO signs VALUES (?, ?, ?, ?, ?)", sign_rows)


def list_signs_since(db: Connection, since_time: str) -> list[SessionEvent]:
    return _select_events(db, "SELECT session, at, sign FROM signs WHERE at >= ?", since_time)


def list_instructions_since(db: Connection, since_time: str) -> list[SessionEvent]:
    query = """SELECT deliveries.session, at, state FROM sends CROSS JOIN deliveries ON sends.id = send
               CROSS JOIN instructions ON deliveries.id = instructions.delivery WHERE at >= ?"""
    return _select_events(db, query, since_time)


def _select_events(db: Connection, query: str, since_time: str) -> list[SessionEvent]:
    parse_cached = cache(parse_time)  # the rows of a fan-out share one timestamp
    rows = db.execute(query, (since_time,))
    return [SessionEvent(session, parse_cached(timestamp), detail) for session, timestamp, detail in rows]
