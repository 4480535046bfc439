"""A workspace is the checkout in which one agent works, with the state of its check and its merge."""

from enum import StrEnum

from attrs import frozen

from oko.core.errors import UsageError
from oko.core.governance.defects import Defect

WORKTREES_DIRECTORY, BRANCH_PREFIX = ".worktrees", "oko/"
PORT_VARIABLE = "OKO_PORT"
_MAX_BUDGET = 1e9


def validate_budget(budget: float | None) -> None:
    if budget is not None and not 0 <= budget <= _MAX_BUDGET:
        raise UsageError(f"a budget is a number of US dollars from 0 to {_MAX_BUDGET:,.0f}; got {budget:g}")


class VerificationState(StrEnum):
    NONE = "none"
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    STALE = "stale"


@frozen
class Verification:
    state: VerificationState = VerificationState.NONE
    commit: str | None = None
    command: str | None = None

    def get_state(self, head_commit: str | None) -> VerificationState:
        """A result applies to `commit` alone. `head_commit` is None if it is unknown."""
        has_result = self.state in (VerificationState.PASSED, VerificationState.FAILED)
        return VerificationState.STALE if has_result and head_commit != self.commit else self.state

    def has_passed(self, commit: str, command: str) -> bool:
        return self == Verification(VerificationState.PASSED, commit, command)


class CommandKind(StrEnum):
    """Each kind has its own log."""

    SETUP = "setup"
    VERIFY = "verify"
    MERGE = "merge"  # `verify`, on the result of a rebase
    TEARDOWN = "teardown"


@frozen(kw_only=True)
class CommandRun:
    """One run of a command of `.oko.toml`."""

    kind: CommandKind
    command: str
    started_at: float
    ended_at: float | None = None
    failure: str | None = None  # such as "exited with status 1"


class MergeStage(StrEnum):
    QUEUED = "queued"
    REBASING = "rebasing"  # until the base has moved; the worktree's HEAD may be detached
    LANDED = "landed"  # the base has the work, and the clean-up remains
    RESOLVING = "resolving"  # the agent was sent a failure, and its next `done` queues the merge again


@frozen(kw_only=True)
class Merge:
    """A requested merge. It is stored before each step, so that a new service can finish it or undo it."""

    requested_by: str
    squash: bool = False
    keep: bool = False
    resolve: bool = False
    digest: str | None = None  # of the only diff that may be merged
    stage: MergeStage = MergeStage.QUEUED
    resolve_count: int = 0  # the failures that were sent to the agent
    original_commit: str | None = None  # the branch's tip
    candidate_commit: str | None = None  # the base's next tip
    passed_command: str | None = None  # the `verify` that passed on `candidate_commit`


@frozen(kw_only=True)
class Worktree:
    """A linked worktree that Oko created, and may remove."""

    branch: str
    base: str | None  # the branch that it merges into; None if it started from a detached HEAD
    start_commit: str
    port: int


@frozen(kw_only=True)
class PullRequest:
    url: str | None  # None if the push succeeded, and `gh` then failed
    pushed_commit: str


@frozen(kw_only=True)
class FirstMessage:
    text: str
    sender: str


@frozen(kw_only=True)
class Workspace:
    id: str
    name: str
    path: str  # the checkout's root
    repository: str  # the main checkout's root
    git_directory: str  # the repository's common directory
    created_at: float
    worktree: Worktree | None = None  # None for a checkout of the user's
    item: Defect | None = None  # joined from the defect register
    supervisor: str | None = None  # at its creation; ending an executor clears its role
    group: str | None = None  # shared by the attempts at one task
    budget: float | None = None  # US dollars
    is_starting: bool = False  # until its first agent runs
    first_message: FirstMessage | None = None  # until it is sent
    request_key: str | None = None  # with `request_address`, links that message to another machine's request
    request_address: str | None = None
    done_by: str | None = None  # the caller of the last `done`
    verification: Verification = Verification()
    last_run: CommandRun | None = None
    merge: Merge | None = None
    failure: str | None = None  # of a start or a merge whose caller was not told
    pull_request: PullRequest | None = None

    @property
    def variables(self) -> dict[str, str]:
        """What its agent and its commands get in their environment."""
        return {PORT_VARIABLE: str(self.worktree.port)} if self.worktree else {}

    @property
    def is_merging(self) -> bool:
        return self.merge is not None and self.merge.stage is not MergeStage.RESOLVING

    @property
    def is_busy(self) -> bool:
        """Whether Oko has the next step, so that an idle agent has not stopped."""
        return self.is_starting or self.is_merging or self.verification.state is VerificationState.RUNNING
