"""Reading an agent's changes, and running a command in its worktree."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.api.work_target import WORK_ARGUMENT, WorkRequest
from oko.core.work.diff import ChangedFile


@frozen(kw_only=True)
class GetDiffRequest(WorkRequest):
    stat: bool = False
    limit: int | None = None  # the most characters of `patch`


@frozen(kw_only=True)
class GetDiffResponse:
    name: str
    base: str | None  # None outside a worktree, where the diff is since HEAD
    since: str  # the commit
    files: Sequence[ChangedFile]
    patch: str  # bytes that are not UTF-8 are escaped
    truncated: bool
    digest: str | None = None  # of the whole patch, for `work.merge`; None with `stat`


@frozen
class GetCheckoutResponse:
    name: str
    path: str
    variables: Mapping[str, str]


class WorkCheckoutOperations[T](Namespace[T]):
    diff = Operation(
        "work.diff",
        GetDiffRequest,
        GetDiffResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    diff.add_route(RouteEffect.READ, "id")
    diff.add_command(
        "Show all that an agent changed since its base, untracked files too.",
        WORK_ARGUMENT,
        Argument("--stat", "list only the files, with their line counts"),
        words="diff",
        example="parser",
    )
    diff.add_tool("diff", read_only=True)

    checkout = Operation(
        "work.checkout", WorkRequest, GetCheckoutResponse, Access.NO_SESSION, Requires.TERMINALS
    )
    checkout.add_command(
        "Run a command in an agent's worktree, with its OKO_PORT.",
        WORK_ARGUMENT,
        words="exec",
        passthrough_metavar="CMD",
        example="parser -- npm test",
    )
