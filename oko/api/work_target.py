"""The parameters with which an operation names a workspace."""

from collections.abc import Mapping

from attrs import frozen

from oko.api.command_line import Argument
from oko.core.os_text import OsText


@frozen(kw_only=True)
class WorkRequest:
    id: str | None = None  # an agent, a worktree or a work item; by default the caller, or that of `cwd`
    cwd: OsText | None = None
    env: Mapping[OsText, OsText] | None = None  # for git and `.oko.toml`; a session's is not used


@frozen(kw_only=True)
class WorkBatchRequest:
    ids: tuple[str, ...] = ()
    cwd: OsText | None = None
    env: Mapping[OsText, OsText] | None = None


WORK_ARGUMENT = Argument(
    "name",
    "an agent, a worktree or a work item; by default the calling session, or this worktree",
    field="id",
    metavar="NAME",
)
WORK_LIST_ARGUMENT = Argument(
    "names", "agents, worktrees or work items; by default this worktree", field="ids", metavar="NAME"
)
