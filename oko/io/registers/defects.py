"""Defects, their owners, and the open work derived from them."""

import json
from collections import defaultdict
from collections.abc import Collection
from sqlite3 import Connection, Row
from typing import Any

from attrs import asdict

from oko.core.errors import UsageError
from oko.core.governance.defects import (
    Defect,
    DefectKind,
    DefectNote,
    DefectReport,
    DefectState,
    NoteKind,
    OpenWork,
    get_next_state,
    require_defect_available,
)
from oko.core.ids import DEFECT_IDS, INSTRUCTION_IDS
from oko.io.registers.checksums import (
    CORRUPT_TEXT,
    TEXT_COLUMNS,
    build_is_corrupt_sql,
    build_row_checksum_sql,
)
from oko.io.registers.sql import IN_LIST_SQL, build_next_id_sql, encode_list, select_column

_COLUMNS_SQL = f"*, {build_is_corrupt_sql('defects')} AS is_corrupt"
_VERIFIED_TITLE_SQL = f"iif({build_is_corrupt_sql('defects')}, '{CORRUPT_TEXT}', title)"


def record_defect(db: Connection, report: DefectReport, author: str, timestamp: str) -> Defect:
    if not report.title.strip():
        raise UsageError("a defect needs a title: one line that says what fails")
    (row,) = db.execute(
        f"""INSERT INTO defects (id, state, title, product, surface, found_in, impact, evidence, repair,
                                 criterion, recorded_by, recorded_at, changed_at, checksum)
            VALUES ({build_next_id_sql(DEFECT_IDS)}, 'open', :title, :product, :surface, :found_in, :impact,
                    :evidence, :repair, :criterion, :by, :at, :at, {build_row_checksum_sql("defects", ":")})
            RETURNING *, 0 AS is_corrupt""",
        asdict(report) | {"by": author, "at": timestamp},
    )
    return _parse_defect(row)


def record_feature(db: Connection, report: DefectReport, author: str, timestamp: str) -> Defect:
    item_id = record_defect(db, report, author, timestamp).id
    db.execute("UPDATE defects SET kind = ? WHERE id = ?", (DefectKind.FEATURE, DEFECT_IDS.parse_id(item_id)))
    return get_defect(db, item_id)


def set_revision(db: Connection, defect: str, revision: str | None) -> None:
    db.execute("UPDATE defects SET revision = ? WHERE id = ?", (revision, DEFECT_IDS.parse_id(defect)))


def get_defect(db: Connection, defect: str) -> Defect:
    query = f"SELECT {_COLUMNS_SQL} FROM defects WHERE id = ?"
    if row := db.execute(query, (DEFECT_IDS.parse_id(defect),)).fetchone():
        return _parse_defect(row)
    raise DEFECT_IDS.build_unknown_id_error(defect)


def list_defects(db: Connection, state: DefectState | None, owner: str | None, limit: int) -> list[Defect]:
    """Returns the newest `limit` matches, oldest first."""
    rows = db.execute(
        f"""SELECT {_COLUMNS_SQL} FROM defects WHERE (?1 IS NULL OR state = ?1) AND (?2 IS NULL OR owner = ?2)
           ORDER BY id DESC LIMIT ?3""",
        (state, owner, limit),
    )
    return list(map(_parse_defect, rows))[::-1]


def list_unfinished_defects(db: Connection) -> dict[str, Defect]:
    rows = db.execute(f"SELECT {_COLUMNS_SQL} FROM defects WHERE state IN ('open', 'repaired')")
    return {defect.id: defect for defect in map(_parse_defect, rows)}


def list_changed_defects(db: Connection, row_ids: Collection[int]) -> dict[str, Defect | None]:
    """A finished defect maps to None."""
    changed_defects = (get_defect(db, DEFECT_IDS.format_id(row)) for row in row_ids)
    return {defect.id: defect if defect.is_unfinished else None for defect in changed_defects}


def add_note(db: Connection, defect: str, note: DefectNote) -> None:
    row = DEFECT_IDS.parse_id(get_defect(db, defect).id)
    db.execute(
        f"""INSERT INTO notes
            VALUES (NULL, :defect, :kind, :text, :by, :at, {build_row_checksum_sql("notes", ":")})""",
        asdict(note) | {"defect": row},
    )
    db.execute("UPDATE defects SET changed_at = ? WHERE id = ?", (note.at, row))


def list_notes(db: Connection, defect: str) -> list[DefectNote]:
    rows = db.execute(
        f"""SELECT kind, iif({build_is_corrupt_sql("notes")}, '{CORRUPT_TEXT}', text), author, at
            FROM notes WHERE defect = ? ORDER BY id""",
        (DEFECT_IDS.parse_id(defect),),
    )
    return [DefectNote(NoteKind(kind), text, author, timestamp) for kind, text, author, timestamp in rows]


def apply_transition(db: Connection, raw_id: str, transition: DefectNote) -> None:
    """A reopened defect has no holders, and keeps its owner."""
    row = DEFECT_IDS.parse_id(raw_id)
    state = get_next_state(get_defect(db, raw_id), transition.kind)
    db.execute("UPDATE defects SET state = ? WHERE id = ?", (state, row))
    if transition.kind is NoteKind.REPAIRED:
        set_revision(db, raw_id, transition.text)
    if transition.kind is NoteKind.REOPENED:
        db.execute(
            """UPDATE defects SET revision = NULL,
                   released_through = (SELECT coalesce(max(id), 0) FROM instructions) WHERE id = ?""",
            (row,),
        )
    add_note(db, raw_id, transition)


def assign_defect(db: Connection, defect: str, owner: str | None, timestamp: str) -> None:
    row = DEFECT_IDS.parse_id(defect)
    db.execute("UPDATE defects SET owner = ?, changed_at = ? WHERE id = ?", (owner, timestamp, row))
    if owner:
        db.execute("INSERT INTO claims VALUES (NULL, ?, ?, ?)", (owner, row, timestamp))


def list_owned_defects(db: Connection, session: str) -> list[Defect]:
    rows = db.execute(f"SELECT {_COLUMNS_SQL} FROM defects WHERE owner = ? AND state = 'open'", (session,))
    return list(map(_parse_defect, rows))


def get_holders(db: Connection, defect: str) -> dict[str, str | None]:
    """Maps each holder to its last instruction since the defect was opened; None while it is typed."""
    row = DEFECT_IDS.parse_id(defect)
    typing_rows = db.execute(
        """SELECT session FROM deliveries INDEXED BY unfinished_deliveries CROSS JOIN sends ON sends.id = send
           WHERE stage != 'done' AND stage = 'typing' AND instructs AND defect = ?""",
        (row,),
    )
    typing_sessions: dict[str, str | None] = {session: None for (session,) in typing_rows}
    instruction_rows = db.execute(
        """SELECT session, max(id) FROM instructions WHERE defect = ?1 AND state != 'retracted'
             AND id > (SELECT released_through FROM defects WHERE id = ?1) GROUP BY session""",
        (row,),
    )
    return typing_sessions | {
        session: INSTRUCTION_IDS.format_id(instruction) for session, instruction in instruction_rows
    }


def require_available(
    db: Connection, defect: Defect, executors: Collection[str], *, should_assign: bool
) -> None:
    """Raises Refusal if a session outside `executors` and their cohorts owns or holds the defect."""
    # A member that was still starting is stored as its terminal's id.
    cohorts = db.execute(
        """SELECT (SELECT json_group_array(coalesce(launches.session, value))
                   FROM json_each(sessions) LEFT JOIN launches ON launches.id = value)
           FROM cohorts WHERE defect = ?""",
        (DEFECT_IDS.parse_id(defect.id),),
    )
    cohort_sessions = [set(json.loads(cohort)) for (cohort,) in cohorts]
    holders = get_holders(db, defect.id)
    require_defect_available(defect, set(executors), holders, cohort_sessions, should_assign=should_assign)


def record_cohort(db: Connection, defect: str, executors: Collection[str]) -> None:
    """Records `executors` as a cohort, whose members do not conflict with one another on `defect`."""
    if len(executors) > 1:
        sessions = encode_list(sorted(executors))
        db.execute("INSERT OR IGNORE INTO cohorts VALUES (?, ?)", (DEFECT_IDS.parse_id(defect), sessions))


def transfer_to_session(db: Connection, old_session: str, new_session: str) -> None:
    db.execute(
        "UPDATE OR REPLACE cohorts SET sessions = replace(sessions, ?1, ?2) WHERE instr(sessions, ?1)",
        (json.dumps(old_session), json.dumps(new_session)),
    )


def list_sessions_with_work(db: Connection) -> set[str]:
    query = """SELECT session FROM defects JOIN instructions ON defect = defects.id
               WHERE defects.state = 'open' AND instructions.state != 'retracted'
                 AND instructions.id > released_through
               UNION SELECT owner FROM defects WHERE state = 'open' AND owner IS NOT NULL
               UNION SELECT session FROM peer_work"""
    return set(select_column(db, query))


def list_open_work(db: Connection, sessions: Collection[str]) -> dict[str, tuple[OpenWork, ...]]:
    parameters = (encode_list(sessions),)
    work_by_session: defaultdict[str, dict[int | str, OpenWork]] = defaultdict(dict)
    owned_query = (
        f"SELECT owner, id, {_VERIFIED_TITLE_SQL} FROM defects WHERE state = 'open' AND owner {IN_LIST_SQL}"
    )
    for session, defect, title in db.execute(owned_query, parameters):
        work_by_session[session][defect] = OpenWork(DEFECT_IDS.format_id(defect), title)
    for session, defect, title, instruction, since_time in db.execute(
        f"""SELECT session, defect, {_VERIFIED_TITLE_SQL}, last.id, (
               SELECT at FROM instructions AS first JOIN deliveries ON deliveries.id = first.delivery
               JOIN sends ON sends.id = send WHERE first.defect = last.defect AND first.session = last.session
                 AND first.state != 'retracted' AND first.id > released_through ORDER BY first.id LIMIT 1)
           FROM json_each(?) AS requested
           JOIN instructions AS last ON last.id = (
               SELECT own.id FROM instructions AS own JOIN defects ON defects.id = own.defect
               WHERE own.session = requested.value AND own.state != 'retracted' AND defects.state = 'open'
                 AND own.id > released_through ORDER BY own.id DESC LIMIT 1)
           JOIN defects ON defects.id = defect
           WHERE last.state != 'acted'""",
        parameters,
    ):
        work_by_session[session][defect] = OpenWork(
            DEFECT_IDS.format_id(defect), title, INSTRUCTION_IDS.format_id(instruction), since_time
        )
    peer_query = (
        f"SELECT session, defect, title, instruction, since FROM peer_work WHERE session {IN_LIST_SQL}"
    )
    for session, defect, *fields in db.execute(peer_query, parameters):
        key = defect if "@" in defect else DEFECT_IDS.parse_id(defect)  # a copy's entry is replaced
        work_by_session[session][key] = OpenWork(defect, *fields)
    return {session: tuple(work_by_session[session].values()) for session in sessions}


def list_open_defects_by_session(db: Connection, sessions: Collection[str]) -> dict[str, dict[str, str]]:
    """Maps each session to the titles, by id, of the open defects that it owns or has an instruction on.

    Unlike `list_open_work`, it includes those on which the session has acted.
    """
    rows = db.execute(
        f"""SELECT owner, id, {_VERIFIED_TITLE_SQL} FROM defects
           WHERE state = 'open' AND owner IN (SELECT value FROM json_each(?1))
           UNION SELECT session, defect, {_VERIFIED_TITLE_SQL}
           FROM instructions JOIN defects ON defects.id = defect
           WHERE session IN (SELECT value FROM json_each(?1)) AND instructions.state != 'retracted'
             AND defects.state = 'open' AND instructions.id > released_through
           ORDER BY 2""",
        (encode_list(sessions),),
    )
    titles_by_session: dict[str, dict[str, str]] = {}
    for session, row, title in rows:
        titles_by_session.setdefault(session, {})[DEFECT_IDS.format_id(row)] = title
    return titles_by_session


def _parse_defect(row: Row) -> Defect:
    fields: dict[str, Any] = dict(row, id=DEFECT_IDS.format_id(row["id"]), state=DefectState(row["state"]))
    fields["kind"] = DefectKind(row["kind"])
    del fields["released_through"], fields["checksum"]
    if fields.pop("is_corrupt"):  # the defect can still be closed, and no other is affected
        fields |= dict.fromkeys(TEXT_COLUMNS["defects"]) | {"title": CORRUPT_TEXT}
    return Defect(**fields)
