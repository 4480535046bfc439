"""The work items of this machine whose worktrees are on hosts. Each host has a copy for its own commands."""

import time
from collections.abc import Collection, Iterable
from sqlite3 import Connection

from oko.core.governance.defects import Defect, DefectNote, DefectState, NoteKind
from oko.core.hosts.addresses import qualify_identifier
from oko.core.hosts.teams import PeerItem, PeerItemReport
from oko.core.ids import DEFECT_IDS
from oko.core.times import format_time
from oko.io.registers import defects, work, work_items
from oko.io.registers.sql import IN_LIST_SQL, encode_list, select_column

_HOST_AUTHOR = "oko"  # qualified, it is the author of each change that a host has made
_IS_ACTIVE_SQL = "(state IN ('open', 'repaired') OR NOT is_copy_finished)"


def record_item(db: Connection, text: str, author: str, peer_key: str, machine: str) -> str:
    item_id = work_items.record_feature(db, text, author).id
    db.execute(
        "INSERT INTO remote_items VALUES (?, ?, ?, NULL, 0)",
        (DEFECT_IDS.parse_id(item_id), peer_key, machine),
    )
    return item_id


def list_items(db: Connection, host: str, item_id: str | None = None) -> tuple[PeerItem, ...]:
    """Those that are unfinished here or on `host`. With `item_id`, only that one."""
    rows = db.execute(
        f"""SELECT id, peer_key, state IN ('closed', 'withdrawn'), (
                SELECT count(*) FROM notes WHERE defect = defects.id AND kind = 'reopened' AND author != ?3)
            FROM remote_items JOIN remote_teams USING (peer_key) JOIN defects ON defects.id = defect
            WHERE host = ?1 AND (?2 IS NULL OR id = ?2) AND {_IS_ACTIVE_SQL} ORDER BY id""",
        (host, item_id and DEFECT_IDS.parse_id(item_id), qualify_identifier(_HOST_AUTHOR, host)),
    )
    return tuple(
        PeerItem(DEFECT_IDS.format_id(row), peer_key, bool(is_finished), reopen_count)
        for row, peer_key, is_finished, reopen_count in rows
    )


def list_aliases(db: Connection, host: str) -> dict[str, str]:
    """Maps the qualified id of each copy to its item, for the items of `list_items`."""
    rows = db.execute(
        f"""SELECT copy_id, id FROM remote_items JOIN remote_teams USING (peer_key)
            JOIN defects ON defects.id = defect
            WHERE host = ? AND copy_id IS NOT NULL AND {_IS_ACTIVE_SQL}""",
        (host,),
    )
    return {copy_id: DEFECT_IDS.format_id(row) for copy_id, row in rows}


def apply_reports(
    db: Connection, host: str, reports: Iterable[PeerItemReport], role_keys: Collection[str]
) -> None:
    """`reports` are qualified. `role_keys` are the agents that have a role here."""
    items = {item.id: item for item in list_items(db, host)}
    author, timestamp = qualify_identifier(_HOST_AUTHOR, host), format_time(time.time())
    for report in reports:
        if not (peer_item := items.pop(report.id, None)):
            continue
        db.execute(
            """UPDATE remote_items SET copy_id = coalesce(copy_id, ?2), is_copy_finished = ?3
               WHERE defect = ?1 AND (copy_id IS NULL OR is_copy_finished != ?3)""",
            (DEFECT_IDS.parse_id(report.id), report.copy_id, _is_finished(report.state)),
        )
        item = defects.get_defect(db, report.id)
        if item.is_unfinished and report.executor in role_keys and item.owner not in role_keys:
            work.change_owner(db, item, report.executor, author, timestamp)
        # A report from before the last reopening here would undo it.
        if report.reopen_count == peer_item.reopen_count and (note := _derive_change(item, report, host)):
            defects.apply_transition(db, item.id, DefectNote(*note, author, timestamp))


def _is_finished(state: DefectState) -> bool:
    return state in (DefectState.CLOSED, DefectState.WITHDRAWN)


def _derive_change(item: Defect, report: PeerItemReport, host: str) -> tuple[NoteKind, str] | None:
    """A host reopens only what it has repaired. Its repair earns no credit, since the commit is there."""
    if not item.is_unfinished:
        return None
    if _is_finished(report.state):
        return NoteKind.CLOSED, f"on {host}: {report.note}"
    if report.state is DefectState.REPAIRED:
        revision = f"{host}:{report.note}"
        return None if item.revision == revision else (NoteKind.REPAIRED, revision)
    is_own_repair = item.state is DefectState.REPAIRED and (item.revision or "").startswith(f"{host}:")
    return (NoteKind.REOPENED, f"on {host}: {report.note}") if is_own_repair else None


def close_unstarted_items(db: Connection, delivery_rows: Collection[int]) -> None:
    """For first texts that their host has never recorded. An item of which it has a copy follows that."""
    rows = db.execute(
        f"""SELECT defect, sender, cause FROM deliveries JOIN sends ON sends.id = send
            JOIN remote_items USING (defect) WHERE deliveries.id {IN_LIST_SQL} AND copy_id IS NULL""",
        (encode_list(delivery_rows),),
    ).fetchall()
    for row, sender, cause in rows:
        db.execute("DELETE FROM remote_items WHERE defect = ?", (row,))
        if (item := defects.get_defect(db, DEFECT_IDS.format_id(row))).is_unfinished:
            note = DefectNote(NoteKind.CLOSED, f"no agent got it: {cause}", sender, format_time(time.time()))
            defects.apply_transition(db, item.id, note)


def unlink_items(db: Connection, host: str, current_machine: str | None = None) -> None:
    """The items of `host` become ordinary ones, except for those whose copies `current_machine` has."""
    peer_keys = encode_list(select_column(db, "SELECT peer_key FROM remote_teams WHERE host = ?", host))
    db.execute(
        f"DELETE FROM remote_items WHERE peer_key {IN_LIST_SQL} AND machine IS NOT ?",
        (peer_keys, current_machine),
    )
