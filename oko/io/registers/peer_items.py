"""On a host: the copies of other machines' work items, which its worktrees here are linked to."""

import time
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from oko.core.governance.defects import Defect, DefectNote, DefectState, NoteKind
from oko.core.hosts.teams import PeerItem, PeerItemReport
from oko.core.ids import DEFECT_IDS
from oko.core.times import format_time
from oko.io.registers import defects, work_items
from oko.io.registers.sql import select_column

_MAX_NOTE_CHARACTERS = 300


def link_copy(db: Connection, copy_id: str, peer_key: str, item_id: str) -> None:
    db.execute(
        "INSERT OR REPLACE INTO peer_items VALUES (?, ?, ?, 0)",
        (DEFECT_IDS.parse_id(copy_id), peer_key, item_id),
    )


def is_copy(db: Connection, item_id: str) -> bool:
    return bool(select_column(db, "SELECT 1 FROM peer_items WHERE defect = ?", DEFECT_IDS.parse_id(item_id)))


def apply_items(db: Connection, items: Sequence[PeerItem]) -> list[PeerItemReport]:
    """Closes and reopens the copies as their items were, and returns their reports."""
    for item, copy, reopen_count in _find_copies(db, items):
        row, timestamp = DEFECT_IDS.parse_id(copy.id), format_time(time.time())
        if item.is_finished:
            if copy.is_unfinished:
                note = DefectNote(
                    NoteKind.CLOSED, "its supervisor's item was closed", item.supervisor, timestamp
                )
                defects.apply_transition(db, copy.id, note)
        elif item.reopen_count > reopen_count and select_column(
            db, "SELECT 1 FROM workspaces WHERE defect = ? AND removed_at IS NULL", row
        ):
            reason = "its supervisor's item was reopened"
            work_items.reopen_item(db, copy.id, copy.owner, item.supervisor, reason)
            if not copy.is_unfinished:
                defects.apply_transition(
                    db, copy.id, DefectNote(NoteKind.REOPENED, reason, item.supervisor, timestamp)
                )
            db.execute("UPDATE peer_items SET reopen_count = ? WHERE defect = ?", (item.reopen_count, row))
    return describe_copies(db, items)


def describe_copies(db: Connection, items: Sequence[PeerItem]) -> list[PeerItemReport]:
    return [
        PeerItemReport(
            id=item.id, copy_id=copy.id, state=copy.state, note=_read_state_note(db, copy), reopen_count=count
        )
        for item, copy, count in _find_copies(db, items)
    ]


def _find_copies(db: Connection, items: Iterable[PeerItem]) -> list[tuple[PeerItem, Defect, int]]:
    """Each comes with the `reopen_count` that it has applied."""
    query = "SELECT defect, reopen_count FROM peer_items WHERE peer_key = ? AND item = ?"
    return [
        (item, defects.get_defect(db, DEFECT_IDS.format_id(row)), reopen_count)
        for item in items
        for row, reopen_count in db.execute(query, (item.supervisor, item.id)).fetchall()
    ]


def _read_state_note(db: Connection, copy: Defect) -> str:
    if copy.state is DefectState.REPAIRED:
        return copy.revision or ""
    kinds = NoteKind.CLOSED, NoteKind.WITHDRAWN, NoteKind.REOPENED
    notes = (note.text or "" for note in reversed(defects.list_notes(db, copy.id)) if note.kind in kinds)
    return next(notes, "")[:_MAX_NOTE_CHARACTERS]
