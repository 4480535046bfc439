"""A blocker records that a session's work item cannot proceed until another session's defect is repaired."""

from enum import StrEnum

from attrs import frozen

from oko.core.governance.defects import Defect, DefectState


class BlockerState(StrEnum):
    STANDING = "standing"
    REFUSED = "refused"
    CLEARED = "cleared"  # manually, or because a defect that it references is no longer open


@frozen(kw_only=True)
class Blocker:
    id: str
    session: str
    item: str | None  # a defect id, or any other name of a work item
    waits_on: str | None
    reason: str | None
    state: BlockerState
    cause: str | None  # why it was refused
    recorded_by: str
    at: str
    cleared_at: str | None

    @property
    def item_key(self) -> str:
        return " ".join((self.item or "").casefold().split())


def find_rejection_reason(session: str, item: str | None, blocking_defect: Defect) -> str | None:
    """Returns the reason that `blocking_defect` is not a valid blocker, if any."""
    if blocking_defect.state is not DefectState.OPEN:
        return f"defect {blocking_defect.id} is {blocking_defect.state}, so it blocks nothing"
    if blocking_defect.id == item:
        return f"{item} cannot wait on itself; record what stops it with `oko defects record --title <title>`"
    if blocking_defect.owner == session:
        return f"defect {blocking_defect.id} is this session's own to repair"
    return None
