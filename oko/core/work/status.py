"""The state of a workspace's checkout, and its overlaps with other agents' work."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from attrs import frozen

from oko.core.governance.defects import DefectState
from oko.core.text import format_count
from oko.core.work.diff import ChangedFile
from oko.core.work.workspace import VerificationState, Workspace


@frozen
class DiffSize:
    files: int = 0
    added: int = 0  # lines; a binary file has none
    removed: int = 0


def sum_changes(files: Sequence[ChangedFile]) -> DiffSize:
    added_count = sum(file.added or 0 for file in files)
    return DiffSize(len(files), added_count, sum(file.removed or 0 for file in files))


@frozen(kw_only=True)
class BranchStatus:
    """A function of HEAD, the base's tip and the worktree's start commit."""

    commits: tuple[str, str, str]  # those three
    fork_commit: str
    ahead: int
    behind: int
    changed_paths: frozenset[str]  # since `fork_commit`; a rename has both of its paths

    @cached_property
    def changed_directories(self) -> frozenset[str]:
        return list_directories(self.changed_paths)

    def list_shared_paths(self, other: BranchStatus) -> frozenset[str]:
        """The files that both changed, or that one changed where the other has a directory."""
        return (
            self.changed_paths & other.changed_paths
            | self.changed_paths & other.changed_directories
            | other.changed_paths & self.changed_directories
        )


def list_directories(paths: Iterable[str]) -> frozenset[str]:
    """Every ancestor of the relative `paths`."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return frozenset(parents) | list_directories(parents) if parents else frozenset()


@frozen(kw_only=True)
class CheckoutStatus:
    """None means not known. For a checkout of the user's, only `head` is read."""

    head: str | None = None
    done_commit: str | None = None  # the verification's commit when the read began
    uncommitted_count: int | None = None  # files, including the untracked ones
    branch: BranchStatus | None = None
    diff: DiffSize | None = None
    error: str | None = None


@frozen
class Overlap:
    other_id: str  # a workspace's id for a conflict between branches; otherwise an agent's key
    paths: tuple[str, ...]  # relative to the checkout


@frozen
class AgentOverlap:
    """An overlap with another live agent."""

    key: str
    label: str
    paths: tuple[str, ...]
    is_conflict: bool  # between their branches, and not in a shared checkout


@frozen
class WorkState:
    workspace: Workspace
    status: CheckoutStatus = CheckoutStatus()

    @property
    def is_repaired(self) -> bool:
        return self.workspace.item is not None and self.workspace.item.state is DefectState.REPAIRED

    @property
    def _is_status_after_done(self) -> bool:
        return self.status.head is not None and self.status.done_commit == self.workspace.verification.commit

    @property
    def has_changed_since_done(self) -> bool:
        """Whether its repaired item's worktree has a later commit or an uncommitted file."""
        status = self.status
        if not (self.is_repaired and self.workspace.worktree and status.done_commit):
            return False
        has_changes = status.head != status.done_commit or bool(status.uncommitted_count)
        return self._is_status_after_done and has_changes

    @property
    def verification_state(self) -> VerificationState:
        """A status that predates the last `done` does not make its result stale."""
        verification = self.workspace.verification
        return verification.get_state(self.status.head) if self._is_status_after_done else verification.state

    def describe_changes(self) -> str:
        """Such as "2 commits ahead, 1 uncommitted file, its check failed on 0123abcd". May be empty."""
        status, verification, facts = self.status, self.workspace.verification, []
        if status.branch:
            facts.append(f"{format_count(status.branch.ahead, 'commit')} ahead")
        if status.uncommitted_count:
            facts.append(format_count(status.uncommitted_count, "uncommitted file"))
        if (state := self.verification_state) is VerificationState.STALE:
            facts.append(f"its check of {verification.commit:.8} is stale")
        elif state in (VerificationState.PASSED, VerificationState.FAILED):
            facts.append(f"its check {state} on {verification.commit:.8}")
        if status.error:
            facts.append(f"its status could not be read: {status.error}")
        return ", ".join(facts)
