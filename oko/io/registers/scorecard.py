"""The charge register: each credit and charge, and the sums that form a standing."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from operator import itemgetter
from sqlite3 import Connection, Row

from attrs import asdict

from oko.core.errors import Refusal
from oko.core.governance.standing import (
    AttributionProblem,
    ScorecardClaim,
    ScorecardEntry,
    ScorecardEntryKind,
    StandingCounts,
)
from oko.core.ids import DEFECT_IDS, SCORECARD_ENTRY_IDS
from oko.io.registers.checksums import build_is_corrupt_sql, build_row_checksum_sql, mask_corrupt_texts
from oko.io.registers.sql import IN_LIST_SQL, build_next_id_sql, build_record, encode_list


def record_entry(db: Connection, claim: ScorecardClaim, author: str, timestamp: str) -> ScorecardEntry | None:
    """Returns None for a duplicate. A commit whose author was resolved once keeps that author."""
    defect = DEFECT_IDS.parse_id(claim.defect) if claim.defect else None
    if db.execute(
        "SELECT 1 FROM marks WHERE identity = ? AND kind = ? AND defect IS ? AND NOT lifted",
        (claim.identity, claim.kind, defect),
    ).fetchone():
        return None
    session = resolved_by = None
    if len(claim.candidates) > 1:
        session, resolved_by = db.execute(
            """SELECT session, resolved_by FROM marks
               WHERE "commit" = ? AND candidates = ? AND resolved_by IS NOT NULL
               ORDER BY session IS NULL, id DESC""",
            (claim.commit, json.dumps(claim.candidates)),
        ).fetchone() or (None, None)
    elif not claim.doubt:
        (session,) = claim.candidates
    values = asdict(claim) | {
        "candidates": json.dumps(claim.candidates),
        "defect": defect,
        "session": session,
        "model": claim.candidates.get(session or ""),
        "resolved_by": resolved_by,
        "recorded_by": author,
        "recorded_at": timestamp,
    }
    columns = ", ".join(f'"{column}"' for column in values)
    cursor = db.execute(
        f"""INSERT INTO marks (id, {columns}, checksum)
            VALUES ({build_next_id_sql(SCORECARD_ENTRY_IDS)}, :{", :".join(values)},
                    {build_row_checksum_sql("marks", ":")})""",
        values,
    )
    return get_entry(db, SCORECARD_ENTRY_IDS.format_id(cursor.lastrowid or 0))


def record_entries(
    db: Connection, claims: Iterable[ScorecardClaim], author: str, timestamp: str
) -> list[ScorecardEntry | None]:
    return [record_entry(db, claim, author, timestamp) for claim in claims]


def set_entries_lifted(db: Connection, defect: str, kind: ScorecardEntryKind, is_lifted: bool = True) -> None:
    row = DEFECT_IDS.parse_id(defect)
    db.execute("UPDATE marks SET lifted = ? WHERE defect = ? AND kind = ?", (is_lifted, row, kind))


def resolve_entry(db: Connection, raw_id: str, session: str | None, author: str) -> list[ScorecardEntry]:
    """Assigns the entry, and each unresolved charge of the same commit, to `session` or to no session."""
    entry = get_entry(db, raw_id)
    if session and entry.trouble is AttributionProblem.MALFORMED:
        raise Refusal(entry.blocking_reason)
    if session and session not in entry.candidates:
        raise Refusal(
            f"session {session} made no commit call that could have made {entry.commit[:12]}; "
            f"{entry.id} can go to {' or '.join(entry.candidates) or 'no session'}, or to --nobody"
        )
    entry_ids = {entry.id} | {
        other_entry.id
        for other_entry in list_problem_entries(db)
        if other_entry.trouble is entry.trouble is AttributionProblem.UNRESOLVED
        and (other_entry.commit, other_entry.candidates) == (entry.commit, entry.candidates)
    }
    rows = sorted(map(SCORECARD_ENTRY_IDS.parse_id, entry_ids))
    db.executemany(
        "UPDATE marks SET session = ?, model = ?, resolved_by = ? WHERE id = ?",
        [(session, entry.candidates.get(session or ""), author, row) for row in rows],
    )
    return [get_entry(db, SCORECARD_ENTRY_IDS.format_id(row)) for row in rows]


def compute_standings(db: Connection, sessions: Collection[str]) -> dict[str, StandingCounts]:
    """Returns counts for the `sessions` that have entries. Raises Refusal if any standing is unknown."""
    for entry in list_problem_entries(db):
        if blocked_sessions := [session for session in entry.affected_sessions if session in sessions]:
            raise Refusal(
                f"the standing of {', '.join(blocked_sessions)} is not known: {entry.blocking_reason}"
            )
    return _sum_counts(db, "session", f"session {IN_LIST_SQL}", encode_list(sessions))


def read_scorecard(
    db: Connection, selected_session: str | None
) -> tuple[dict[str, StandingCounts], dict[str, StandingCounts], list[ScorecardEntry], list[ScorecardEntry]]:
    """Returns the counts by session and by model, the problem entries, and `selected_session`'s entries."""
    clause = "WHERE session = ? AND NOT lifted ORDER BY id"
    entries = _select_entries(db, clause, selected_session) if selected_session else []
    unresolved_entries = list_problem_entries(db)
    counts_by_session = _sum_counts(db, "session", "session IS NOT NULL")
    counts_by_model = _sum_counts(db, "model", "session IS NOT NULL")
    return counts_by_session, counts_by_model, unresolved_entries, entries


def list_problem_entries(db: Connection) -> list[ScorecardEntry]:
    return _select_entries(db, "INDEXED BY troubled_marks WHERE trouble IS NOT NULL")


def list_defect_entries(db: Connection, defect: str) -> list[ScorecardEntry]:
    return _select_entries(db, "WHERE defect = ? ORDER BY id", DEFECT_IDS.parse_id(defect))


def get_entry(db: Connection, raw_id: str) -> ScorecardEntry:
    if entries := _select_entries(db, "WHERE id = ?", SCORECARD_ENTRY_IDS.parse_id(raw_id)):
        return entries[0]
    raise SCORECARD_ENTRY_IDS.build_unknown_id_error(raw_id)


def _sum_counts(
    db: Connection, group_column: str, condition: str, *values: object
) -> dict[str, StandingCounts]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    query = f"""SELECT {group_column}, kind, count(DISTINCT identity) FROM marks
                WHERE NOT lifted AND {condition} GROUP BY 1, 2"""
    for key, kind, count in _fetch_rows(db, query, values):
        counts[key or "unknown"][kind] += count
    get_counts = itemgetter(ScorecardEntryKind.CREDIT, ScorecardEntryKind.COMMIT, ScorecardEntryKind.ERROR)
    return {key: StandingCounts(*get_counts(counts_by_kind)) for key, counts_by_kind in counts.items()}


def _select_entries(db: Connection, clause: str, *values: object) -> list[ScorecardEntry]:
    query = f"SELECT *, {build_is_corrupt_sql('marks')} AS is_corrupt FROM marks {clause}"
    return list(map(_parse_entry, _fetch_rows(db, query, values)))


def _fetch_rows(db: Connection, query: str, values: tuple[object, ...]) -> list[Row]:
    try:
        return db.execute(query, values).fetchall()
    except sqlite3.OperationalError as error:
        # The database adds its own path.
        raise sqlite3.OperationalError(f"the charge register is missing or damaged ({error})") from error


def _parse_entry(row: Row) -> ScorecardEntry:
    entry_id = SCORECARD_ENTRY_IDS.format_id(row["id"])
    try:
        candidates = dict(json.loads(row["candidates"]))
    except (ValueError, TypeError) as error:
        raise sqlite3.DatabaseError(f"{entry_id} in the charge register is malformed") from error
    return build_record(
        ScorecardEntry,
        mask_corrupt_texts("marks", row),
        id=entry_id,
        kind=ScorecardEntryKind(row["kind"]),
        candidates=candidates,
        defect=row["defect"] and DEFECT_IDS.format_id(row["defect"]),
        lifted=bool(row["lifted"]),
        trouble=row["trouble"] and AttributionProblem(row["trouble"]),
    )
