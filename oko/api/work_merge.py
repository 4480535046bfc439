"""Merging, publishing and removing a worktree."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.api.work_target import WORK_ARGUMENT, WORK_LIST_ARGUMENT, WorkBatchRequest, WorkRequest
from oko.core.work.results import FailedWork, MergedWork, Removal


@frozen(kw_only=True)
class MergeWorkRequest(WorkBatchRequest):
    squash: bool = False
    resolve: bool = False
    keep: bool = False
    digest: str | None = None  # of the `work.diff` that was shown; any other change is refused


@frozen
class MergeWorkResponse:
    merged: Sequence[MergedWork]
    failed: Sequence[FailedWork]


@frozen(kw_only=True)
class RemoveWorkRequest(WorkBatchRequest):
    discard: bool = False


@frozen
class RemoveWorkResponse:
    removed: Sequence[Removal]
    failed: Sequence[FailedWork]


@frozen(kw_only=True)
class OpenPullRequestResponse:
    name: str
    branch: str
    commit: str
    url: str


class WorkMergeOperations[T](Namespace[T]):
    merge = Operation("work.merge", MergeWorkRequest, MergeWorkResponse, Access.ANY_SESSION, Requires.SERVICE)
    merge.add_route(RouteEffect.ACT, "ids")
    merge.add_command(
        "Rebase an agent's branch, verify it, merge it, and remove its worktree.\n\n"
        "A failure leaves that branch and the base as they were, and the others go on. Nothing is pushed.",
        WORK_LIST_ARGUMENT,
        Argument("--squash", "merge the branch as one commit"),
        Argument("--resolve", "send a conflict or a failed check to the agent, and merge at its next `done`"),
        Argument("--keep", "keep the agent and its worktree"),
        words="merge",
        example="parser lexer --resolve",
    )
    merge.add_tool("merge")

    remove = Operation(
        "work.remove", RemoveWorkRequest, RemoveWorkResponse, Access.ANY_SESSION, Requires.SERVICE
    )
    remove.add_route(RouteEffect.ACT, "ids")
    remove.add_command(
        "End an agent, and remove its worktree and branch.\n\n"
        "It refuses while any work there is not in the base.",
        WORK_LIST_ARGUMENT,
        Argument("--discard", "remove it anyway, after saving the work under a git ref"),
        words="rm",
        example="parser --discard",
    )
    remove.add_tool("remove")

    pr = Operation("work.pr", WorkRequest, OpenPullRequestResponse, Access.NO_SESSION, Requires.SERVICE)
    pr.add_route(RouteEffect.ACT, "id")
    pr.add_command(
        "Push an agent's verified branch, and open a pull request with `gh`.",
        WORK_ARGUMENT,
        words="pr",
        example="parser",
    )
