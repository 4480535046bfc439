"""The stored workspaces. A removed one keeps its row. One whose record is corrupt is never returned."""

from collections.abc import Collection
from sqlite3 import Connection, Row

import msgspec
from attrs import evolve

from oko.core.errors import Refusal
from oko.core.ids import DEFECT_IDS
from oko.core.work.workspace import Workspace
from oko.io.registers import defects
from oko.io.registers.checksums import build_is_corrupt_sql, build_row_checksum_sql
from oko.io.registers.sql import IN_LIST_SQL, encode_list
from oko.io.storage.codec import encode, structure

_IS_INTACT = f"NOT {build_is_corrupt_sql('workspaces')}"


def save_workspace(db: Connection, workspace: Workspace) -> Workspace:
    item_row = workspace.item and DEFECT_IDS.parse_id(workspace.item.id)
    (row,) = db.execute(
        f"""INSERT INTO workspaces
            VALUES (:id, :defect, NULL, :record, {build_row_checksum_sql("workspaces", ":")})
            ON CONFLICT (id) DO UPDATE
            SET defect = excluded.defect, record = excluded.record, checksum = excluded.checksum
            RETURNING *""",
        {"id": workspace.id, "defect": item_row, "record": encode(evolve(workspace, item=None)).decode()},
    )
    return _parse_workspace(db, row)


def mark_removed(db: Connection, workspace_id: str, timestamp: float) -> None:
    db.execute("UPDATE workspaces SET removed_at = ? WHERE id = ?", (timestamp, workspace_id))


def get_workspace(db: Connection, workspace_id: str) -> Workspace:
    query = f"SELECT *, {_IS_INTACT} AS is_intact FROM workspaces WHERE id = ?"
    if (row := db.execute(query, (workspace_id,)).fetchone()) is None:
        raise Refusal(f"no workspace {workspace_id} is recorded")
    if not row["is_intact"]:
        raise Refusal(f"the record of workspace {workspace_id} is corrupt; see `oko doctor`")
    return _parse_workspace(db, row)


def find_removed_worktree(db: Connection, name: str) -> Workspace | None:
    """Returns the last removed one whose name, or whose item's id, is `name`."""
    row = db.execute(
        """SELECT * FROM workspaces WHERE removed_at AND json_extract(record, '$.worktree') IS NOT NULL
           AND (json_extract(record, '$.name') = ? COLLATE NOCASE OR 'D' || defect = ?)
           ORDER BY removed_at DESC""",
        (name, name.upper()),
    ).fetchone()
    return _parse_workspace(db, row) if row else None


def list_current_workspaces(db: Connection) -> dict[str, Workspace]:
    query = f"SELECT * FROM workspaces WHERE removed_at IS NULL AND {_IS_INTACT} ORDER BY rowid"
    rows = db.execute(query).fetchall()
    return {row["id"]: _parse_workspace(db, row) for row in rows}


def list_by_request_key(db: Connection, key: str) -> list[Workspace]:
    query = f"""SELECT * FROM workspaces
                WHERE removed_at IS NULL AND instr(record, ?) AND {_IS_INTACT}"""
    candidates = (_parse_workspace(db, row) for row in db.execute(query, (key,)).fetchall())
    return [workspace for workspace in candidates if workspace.request_key == key]


def list_changed_workspaces(db: Connection, row_ids: Collection[int]) -> dict[str, Workspace | None]:
    """A removed workspace maps to None."""
    query = f"SELECT * FROM workspaces WHERE rowid {IN_LIST_SQL} AND {_IS_INTACT}"
    rows = db.execute(query, (encode_list(row_ids),)).fetchall() if row_ids else []
    return {row["id"]: None if row["removed_at"] else _parse_workspace(db, row) for row in rows}


def list_repositories_since(db: Connection, since_time: float) -> set[str]:
    """Those with a workspace that exists, or was removed after `since_time`."""
    query = f"""SELECT DISTINCT json_extract(record, '$.repository') FROM workspaces
               WHERE (removed_at IS NULL OR removed_at > ?) AND {_IS_INTACT}"""
    return {repository for (repository,) in db.execute(query, (since_time,))}


def _parse_workspace(db: Connection, row: Row) -> Workspace:
    item = defects.get_defect(db, DEFECT_IDS.format_id(row["defect"])) if row["defect"] else None
    return evolve(structure(msgspec.json.decode(row["record"]), Workspace), item=item)
