"""The transactions of a work item's life cycle. Each returns the item's workspace as it then is."""

import time
from sqlite3 import Connection
from typing import Any

from attrs import evolve

from oko.core.errors import Refusal
from oko.core.governance.defects import Defect, DefectNote, DefectReport, DefectState, NoteKind, derive_title
from oko.core.governance.standing import AttributionResult, ScorecardEntryKind
from oko.core.limits import MAX_NOTE_CHARACTERS
from oko.core.times import format_time
from oko.core.work.names import generate_workspace_id
from oko.core.work.workspace import FirstMessage, Merge, MergeStage, Verification, Workspace
from oko.io.registers import defect_changes, defects, scorecard, work
from oko.io.registers.workspaces import get_workspace, list_current_workspaces, mark_removed, save_workspace


def _build_note(kind: NoteKind, text: str | None, author: str) -> DefectNote:
    return DefectNote(kind, text and text[:MAX_NOTE_CHARACTERS], author, format_time(time.time()))


def update_workspace(db: Connection, /, workspace_id: str, **changes: Any) -> Workspace:
    return save_workspace(db, evolve(get_workspace(db, workspace_id), **changes))


def record_feature(db: Connection, text: str, author: str) -> Defect:
    note = _build_note(NoteKind.NOTE, text, author)
    item = defects.record_feature(db, DefectReport(title=derive_title(text)), author, note.at)
    if item.title != text:
        defects.add_note(db, item.id, note)
    return item


def open_item(db: Connection, workspace_id: str, message: FirstMessage, supervisor: str | None) -> Workspace:
    item = record_feature(db, message.text, message.sender)
    return update_workspace(db, workspace_id, item=item, first_message=message, supervisor=supervisor)


def claim_first_message(db: Connection, workspace_id: str, session: str) -> Workspace:
    """Gives the item to `session`. Returns the workspace as it was, so that only one caller sends."""
    workspace = get_workspace(db, workspace_id)
    if workspace.first_message and workspace.item:
        update_workspace(db, workspace_id, first_message=None)
        work.change_owner(
            db, workspace.item, session, workspace.first_message.sender, format_time(time.time())
        )
    return workspace


def link_item(
    db: Connection, workspace: Workspace, item_id: str | None, title: str, owner: str | None, author: str
) -> Workspace:
    """For `done` in a workspace that has no item yet. With no `item_id`, it records one with `title`."""
    item = defects.get_defect(db, item_id) if item_id else record_feature(db, title, author)
    work.change_owner(db, item, item.owner or owner, author, format_time(time.time()))
    if workspace.worktree:
        return update_workspace(db, workspace.id, item=item)
    # In a checkout of the user's, each item has its own record.
    other_items = (
        other for other in list_current_workspaces(db).values() if other.item and other.item.id == item.id
    )
    new_workspace = evolve(
        workspace, id=generate_workspace_id(), item=item, verification=Verification(), last_run=None
    )
    return next((other for other in other_items if not other.worktree), None) or save_workspace(
        db, new_workspace
    )


def reopen_item(db: Connection, item_id: str, owner: str | None, author: str, reason: str) -> None:
    """Does nothing unless the item is repaired. `/clear` may have replaced its owner with `owner`."""
    if (item := defects.get_defect(db, item_id)).state is DefectState.REPAIRED:
        note = _build_note(NoteKind.REOPENED, reason, author)
        defect_changes.apply_transition(db, item, note, {ScorecardEntryKind.CREDIT: True})
        work.change_owner(db, item, owner, author, note.at)


def record_done(
    db: Connection, /, workspace_id: str, author: str, summary: str | None, **changes: Any
) -> Workspace:
    workspace = get_workspace(db, workspace_id)
    if summary and workspace.item:
        defects.add_note(db, workspace.item.id, _build_note(NoteKind.NOTE, summary, author))
    return update_workspace(db, workspace_id, done_by=author, failure=None, **changes)


def record_repair(
    db: Connection, /, workspace_id: str, attribution: AttributionResult, author: str, **changes: Any
) -> Workspace:
    """An item that was closed or withdrawn meanwhile stays so."""
    item = get_workspace(db, workspace_id).item
    if item and item.is_unfinished:
        note = _build_note(NoteKind.REPAIRED, attribution.revision, author)
        defect_changes.record_repair(db, item, note, attribution)
    return update_workspace(db, workspace_id, **changes)


def queue_merge(db: Connection, workspace_id: str, merge: Merge) -> Workspace:
    if (workspace := get_workspace(db, workspace_id)).is_merging:
        raise Refusal(f"{workspace.name} is already in the merge queue")
    return update_workspace(db, workspace_id, merge=merge, failure=None)


def record_merge(db: Connection, workspace_id: str, attribution: AttributionResult | None) -> Workspace:
    """Closes the item. `attribution` is for one that had no `done` for the merged commits."""
    workspace = get_workspace(db, workspace_id)
    merge, worktree = workspace.merge, workspace.worktree
    assert merge and merge.candidate_commit and worktree
    if attribution:
        record_repair(db, workspace_id, attribution, merge.requested_by)
    if workspace.item and workspace.item.is_unfinished:
        note = _build_note(NoteKind.CLOSED, f"merged as {merge.candidate_commit}", merge.requested_by)
        defects.apply_transition(db, workspace.item.id, note)
        defects.set_revision(db, workspace.item.id, f"{workspace.repository}@{merge.candidate_commit}")
    return update_workspace(
        db,
        workspace_id,
        merge=evolve(merge, stage=MergeStage.LANDED),
        worktree=evolve(worktree, start_commit=merge.candidate_commit),
    )


def record_removal(db: Connection, workspace_id: str, author: str, reason: str, *, is_merged: bool) -> None:
    """A defect whose repair was not merged is open again, with no owner. Any other item is closed."""
    workspace = get_workspace(db, workspace_id)
    assert workspace.worktree
    if (item := workspace.item) and item.is_unfinished:
        if not is_merged:
            scorecard.set_entries_lifted(db, item.id, ScorecardEntryKind.CREDIT)
        if is_merged or item.is_feature:
            defects.apply_transition(db, item.id, _build_note(NoteKind.CLOSED, reason, author))
        elif item.state is DefectState.REPAIRED:
            reopen_item(db, item.id, None, author, reason)
        else:
            work.change_owner(db, item, None, author, format_time(time.time()))
    mark_removed(db, workspace_id, time.time())
    for other in list_current_workspaces(db).values():
        is_stacked = other.worktree and other.worktree.base == workspace.worktree.branch
        if other.worktree and is_stacked and other.git_directory == workspace.git_directory:
            save_workspace(db, evolve(other, worktree=evolve(other.worktree, base=workspace.worktree.base)))
