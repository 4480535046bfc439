"""The blocker register, including refused blockers."""

from collections.abc import Collection
from contextlib import suppress
from sqlite3 import Connection, Row

from oko.core.errors import Refusal
from oko.core.governance.blockers import Blocker, BlockerState, find_rejection_reason
from oko.core.ids import BLOCKER_IDS, DEFECT_IDS
from oko.io.registers import defects
from oko.io.registers.checksums import build_is_corrupt_sql, build_row_checksum_sql, mask_corrupt_texts
from oko.io.registers.sql import build_next_id_sql, build_record, select_column

_COLUMNS = f"*, {build_is_corrupt_sql('blockers')} AS is_corrupt"
_MAX_PUBLISHED_PER_SESSION = 200  # the newest are published


def record_blocker(
    db: Connection,
    session: str,
    item: str | None,
    blocking_defect: str | None,
    reason: str | None,
    author: str,
    timestamp: str,
) -> Blocker:
    """An invalid blocker is recorded as refused, with the reason."""
    with suppress(Refusal):
        item = item and DEFECT_IDS.format_id(DEFECT_IDS.parse_id(item))
    refusal_reason: str | None
    if not item:
        refusal_reason = "it names no blocked work; name that with --item"
    elif not blocking_defect:
        refusal_reason = (
            "it names no open defect that it waits on; record one with "
            "`oko defects record --title <title>`, and name it with --waits-on"
        )
    else:
        try:
            awaited_defect = defects.get_defect(db, blocking_defect)
            blocking_defect, refusal_reason = (
                awaited_defect.id,
                find_rejection_reason(session, item, awaited_defect),
            )
        except Refusal as refusal:
            refusal_reason = str(refusal)
    state = BlockerState.REFUSED if refusal_reason else BlockerState.STANDING
    (row,) = db.execute(
        f"""INSERT INTO blockers
            VALUES ({build_next_id_sql(BLOCKER_IDS)}, :session, :item, :waits_on, :reason, :state, :cause,
                    :author, :at, NULL, {build_row_checksum_sql("blockers", ":")}) RETURNING {_COLUMNS}""",
        {
            "session": session,
            "item": item or None,
            "waits_on": blocking_defect or None,
            "reason": reason,
            "state": state,
            "cause": refusal_reason,
            "author": author,
            "at": timestamp,
        },
    )
    return _parse_blocker(row)


def get_blocker(db: Connection, raw_id: str) -> Blocker:
    query = f"SELECT {_COLUMNS} FROM blockers WHERE id = ?"
    if row := db.execute(query, (BLOCKER_IDS.parse_id(raw_id),)).fetchone():
        return _parse_blocker(row)
    raise BLOCKER_IDS.build_unknown_id_error(raw_id)


def clear_blocker(db: Connection, raw_id: str, timestamp: str) -> Blocker:
    blocker = get_blocker(db, raw_id)
    if blocker.cleared_at:
        raise Refusal(f"blocker {blocker.id} was cleared already, at {blocker.cleared_at}")
    db.execute(
        "UPDATE blockers SET cleared_at = ?, state = iif(state = 'standing', 'cleared', state) WHERE id = ?",
        (timestamp, BLOCKER_IDS.parse_id(raw_id)),
    )
    return get_blocker(db, raw_id)


def list_blockers(db: Connection, session: str | None, include_cleared: bool, limit: int) -> list[Blocker]:
    """Returns the newest `limit` matches, oldest first."""
    rows = db.execute(
        f"""SELECT {_COLUMNS} FROM blockers WHERE {"session = ?" if session else "? IS NULL"}
            {"" if include_cleared else "AND cleared_at IS NULL"} ORDER BY id DESC LIMIT ?""",
        (session, limit),
    )
    return list(map(_parse_blocker, rows))[::-1]


def list_blockers_by_session(db: Connection, sessions: Collection[str]) -> dict[str, tuple[Blocker, ...]]:
    return {
        session: tuple(list_blockers(db, session, True, _MAX_PUBLISHED_PER_SESSION)) for session in sessions
    }


def list_sessions_since(db: Connection, since_time: str) -> set[str]:
    return set(
        select_column(db, "SELECT session FROM blockers WHERE at >= ? OR state = 'standing'", since_time)
    )


def _parse_blocker(row: Row) -> Blocker:
    fields = mask_corrupt_texts("blockers", row)
    return build_record(
        Blocker, fields, id=BLOCKER_IDS.format_id(row["id"]), state=BlockerState(row["state"])
    )
