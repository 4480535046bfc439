"""The operator's rulings. A ruling is never changed or deleted, only superseded."""

import json
from sqlite3 import Connection, Row
from typing import Any

from attrs import asdict

from oko.core.errors import Refusal
from oko.core.governance.rulings import OperatorDecision, Ruling
from oko.core.ids import RULING_IDS
from oko.core.limits import MAX_ACTIVE_RULINGS
from oko.io.registers.checksums import CORRUPT_TEXT, build_is_corrupt_sql, build_row_checksum_sql
from oko.io.registers.sql import build_next_id_sql

_SELECT_RULINGS = f"SELECT *, {build_is_corrupt_sql('rulings')} AS is_corrupt FROM rulings"


def record_ruling(db: Connection, decision: OperatorDecision, author: str, timestamp: str) -> Ruling:
    ((active_count,),) = db.execute("SELECT count(*) FROM rulings WHERE superseded_at IS NULL")
    if active_count >= MAX_ACTIVE_RULINGS:
        raise Refusal(
            f"{MAX_ACTIVE_RULINGS:,} rulings are in force, which is the limit; end some with "
            "`oko rulings supersede`"
        )
    (row,) = db.execute(
        f"""INSERT INTO rulings (id, subjects, session, ordinal, said, said_at, recorded_by, recorded_at,
                                 checksum)
            VALUES ({build_next_id_sql(RULING_IDS)}, :subjects, :session, :ordinal, :said, :said_at, :by, :at,
                    {build_row_checksum_sql("rulings", ":")})
            RETURNING *, 0 AS is_corrupt""",
        asdict(decision) | {"subjects": json.dumps(decision.subjects), "by": author, "at": timestamp},
    )
    return _parse_ruling(row)


def supersede_ruling(
    db: Connection, raw_id: str, decision: OperatorDecision | None, author: str, timestamp: str
) -> list[Ruling]:
    """Returns the old ruling, then its replacement, if any."""
    old_ruling = get_ruling(db, raw_id)
    if old_ruling.superseded_at:
        successor = f" by {old_ruling.superseded_by}" if old_ruling.superseded_by else ""
        raise Refusal(
            f"ruling {old_ruling.id} was already superseded{successor} at {old_ruling.superseded_at}"
        )
    row = RULING_IDS.parse_id(raw_id)
    db.execute("UPDATE rulings SET superseded_at = ? WHERE id = ?", (timestamp, row))
    if decision is None:
        return [get_ruling(db, raw_id)]
    new_ruling = record_ruling(db, decision, author, timestamp)
    db.execute("UPDATE rulings SET superseded_by = ? WHERE id = ?", (RULING_IDS.parse_id(new_ruling.id), row))
    return [get_ruling(db, raw_id), new_ruling]


def get_ruling(db: Connection, raw_id: str) -> Ruling:
    if row := db.execute(f"{_SELECT_RULINGS} WHERE id = ?", (RULING_IDS.parse_id(raw_id),)).fetchone():
        return _parse_ruling(row)
    raise RULING_IDS.build_unknown_id_error(raw_id)


def list_rulings(db: Connection, include_superseded: bool = False) -> list[Ruling]:
    """The rulings in force are refused if one is corrupt, since no message can be compared with it."""
    where_clause = "" if include_superseded else "WHERE superseded_at IS NULL"
    rows = db.execute(f"{_SELECT_RULINGS} {where_clause} ORDER BY id").fetchall()
    for row in rows:
        if row["is_corrupt"] and not include_superseded:
            ruling_id = RULING_IDS.format_id(row["id"])
            raise Refusal(
                f"the stored text of ruling {ruling_id} is corrupt; end it with `oko rulings supersede "
                f"{ruling_id}` and record it again, or restore oko.db from a backup"
            )
    return list(map(_parse_ruling, rows))


def find_newer_ruling(db: Connection, newest_row: int) -> str | None:
    """Returns the id of an active ruling that was recorded after `newest_row`, if any."""
    (row,) = db.execute("SELECT max(id) FROM rulings WHERE superseded_at IS NULL AND id > ?", (newest_row,))
    return RULING_IDS.format_id(row[0]) if row[0] else None


def _parse_ruling(row: Row) -> Ruling:
    ruling_id = RULING_IDS.format_id(row["id"])
    successor = row["superseded_by"] and RULING_IDS.format_id(row["superseded_by"])
    fields: dict[str, Any] = dict(row, id=ruling_id, superseded_by=successor)
    del fields["checksum"]
    if fields.pop("is_corrupt"):
        fields |= {"subjects": "[]", "said": CORRUPT_TEXT}
    try:
        fields["subjects"] = tuple(json.loads(fields["subjects"]))
        return Ruling(**fields)
    except (ValueError, TypeError, Refusal) as error:
        raise Refusal(
            f"ruling {ruling_id} in oko.db is malformed: {error}; restore the file from a backup"
        ) from error
