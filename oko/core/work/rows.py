"""The rows of `oko work list` and of the feed's `work` event."""

from collections.abc import Iterable

from attrs import Factory, evolve, frozen

from oko.core.agents import UsageSummary
from oko.core.governance.defects import Defect, DefectKind, DefectState
from oko.core.ids import DEFECT_IDS
from oko.core.work.status import CheckoutStatus, DiffSize
from oko.core.work.workspace import CommandKind, MergeStage, Verification, Workspace


@frozen(kw_only=True)
class WorkRow:
    """An unfinished item, a worktree, or both. None means absent or not known."""

    key: str  # the workspace's id, or else the item's
    id: str | None = None
    kind: DefectKind | None = None
    title: str | None = None
    state: DefectState | None = None
    owner: str | None = None
    name: str | None = None
    branch: str | None = None
    worktree: str | None = None
    ahead: int | None = None
    behind: int | None = None
    dirty: bool | None = None
    conflicts_with: tuple[str, ...] = ()
    verification: Verification = Factory(Verification)
    cost: float | None = None  # US dollars
    has_unpriced: bool = False  # whether `cost` omits the requests of a model with no price
    diff: DiffSize | None = None
    group: str | None = None  # shared by the attempts at one task
    base: str | None = None
    port: int | None = None
    running: CommandKind | None = None  # the command of `.oko.toml` that runs now
    merge: MergeStage | None = None
    failure: str | None = None
    pull_request: str | None = None  # its URL
    budget: float | None = None  # US dollars
    host: str | None = None  # None for this machine
    quiet: bool = False  # its host is not connected, so this is its last known row


def build_item_row(key: str, item: Defect | None, name: str | None, usage: UsageSummary) -> WorkRow:
    if item is None:
        return WorkRow(key=key, name=name, cost=usage.cost, has_unpriced=usage.has_unpriced)
    return WorkRow(
        key=key,
        id=item.id,
        kind=item.kind,
        title=item.title,
        state=item.state,
        owner=item.owner,
        name=name,
        cost=usage.cost,
        has_unpriced=usage.has_unpriced,
    )


def add_workspace_fields(row: WorkRow, workspace: Workspace, status: CheckoutStatus) -> WorkRow:
    worktree, run, verification = workspace.worktree, workspace.last_run, workspace.verification
    head_commit = verification.commit if workspace.is_merging and not status.head else status.head
    return evolve(
        row,
        branch=worktree.branch if worktree else None,
        worktree=workspace.path if worktree else None,
        ahead=status.branch.ahead if status.branch else None,
        behind=status.branch.behind if status.branch else None,
        dirty=None if status.uncommitted_count is None else status.uncommitted_count > 0,
        verification=evolve(verification, state=verification.get_state(head_commit)),
        diff=status.diff,
        group=workspace.group,
        base=worktree.base if worktree else None,
        port=worktree.port if worktree else None,
        running=run.kind if run and run.ended_at is None else None,
        merge=workspace.merge.stage if workspace.merge else None,
        failure=workspace.failure,
        pull_request=workspace.pull_request.url if workspace.pull_request else None,
        budget=workspace.budget,
    )


def sort_rows(rows: Iterable[WorkRow]) -> list[WorkRow]:
    """By host and item, oldest first, with a group's attempts adjacent. Worktrees with no item are last."""
    groups: dict[str, list[WorkRow]] = {}
    for row in sorted(rows, key=_get_sort_key):
        groups.setdefault(row.group or row.key, []).append(row)
    return [*group for group in groups.values()]


def _get_sort_key(row: WorkRow) -> tuple[str, bool, int, str]:
    number = DEFECT_IDS.parse_id(row.id.partition("@")[0]) if row.id else 0
    return row.host or "", row.id is None, number, row.name or ""
