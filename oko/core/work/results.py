"""The outcomes of `done`, `merge` and `rm`."""

from attrs import frozen

from oko.core.work.workspace import Verification


@frozen(kw_only=True)
class CheckResult:
    name: str
    work: str  # the item's id
    verification: Verification
    failed: str | None = None  # the cause
    output: str = ""  # the end of a failed check's
    log: str | None = None


@frozen(kw_only=True)
class Removal:
    name: str
    branch: str
    saved_ref: str | None = None  # has the work that was not merged
    kept_directory: str | None = None  # has the ignored files that were not generated, for a week
    warning: str | None = None
    repository_missing: bool = False  # so only the record was removed


@frozen(kw_only=True)
class MergedWork:
    name: str
    commit: str
    base: str | None
    work: str | None
    verified: bool  # false if the repository has no `verify`
    removal: Removal | None = None  # None if the worktree was kept
    warning: str | None = None  # why the clean-up is incomplete
    other_attempts: tuple[str, ...] = ()  # the names of the remaining worktrees for the same task


@frozen(kw_only=True)
class FailedWork:
    name: str
    cause: str
    output: str = ""  # the end of a failed check's
    log: str | None = None
    resolving: bool = False  # its agent was sent the failure, and it merges at its next `done`
