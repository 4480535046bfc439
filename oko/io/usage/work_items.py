"""Maps sessions to their work items, for `oko usage --by work`."""

from sqlite3 import Connection

from oko.core.governance.defects import NoteKind
from oko.core.ids import DEFECT_IDS
from oko.core.times import parse_time
from oko.core.usage.groupings import WorkStart

# `change_owner` records each owner in a note, as `to SESSION`.
_OWNERS_QUERY = """
    SELECT owner, recorded_at, id, title FROM defects WHERE owner IS NOT NULL
    UNION SELECT substr(text, 4), recorded_at, defect, title FROM notes JOIN defects ON defects.id = defect
    WHERE notes.kind = ? AND text <> 'to nobody' ORDER BY 2, 3
"""


def list_work_starts(db: Connection) -> dict[str, list[WorkStart]]:
    """Returns the items that each session owns or has owned, in any state, oldest first."""
    starts_by_session: dict[str, list[WorkStart]] = {}
    for session, recorded_at, row, title in db.execute(_OWNERS_QUERY, (NoteKind.ASSIGNED,)):
        start = WorkStart(parse_time(recorded_at), DEFECT_IDS.format_id(row), title)
        starts_by_session.setdefault(session, []).append(start)
    return starts_by_session
