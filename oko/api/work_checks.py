"""Finishing a work item, and reading the logs of its commands."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.api.work_target import WORK_ARGUMENT, WorkRequest
from oko.core.work.results import CheckResult
from oko.core.work.workspace import CommandKind, CommandRun


@frozen(kw_only=True)
class FinishWorkRequest(WorkRequest):
    text: str | None = None
    defect: str | None = None


@frozen(kw_only=True)
class GetLogRequest(WorkRequest):
    kind: CommandKind | None = None  # defaults to that of the last run
    offset: int | None = None  # of an earlier response; defaults to the log's end, less 64 KB
    raw: bool = False  # keep the escape sequences and the carriage returns


@frozen(kw_only=True)
class GetLogResponse:
    name: str
    run: CommandRun | None  # None unless this is the log of the last run
    path: str | None  # None if no command has run
    text: str
    offset: int


class WorkChecksOperations[T](Namespace[T]):
    done = Operation("work.done", FinishWorkRequest, CheckResult, Access.ANY_SESSION, Requires.SERVICE)
    done.add_route(RouteEffect.ACT, "id")
    done.add_command(
        "Say that the work is committed and finished, and run the project's check.\n\n"
        "It refuses uncommitted changes, and fails if `verify` does. An agent's own call returns `running` "
        "after a few seconds, and the result then comes as a message.",
        WORK_ARGUMENT,
        Argument("--text", "a summary, for the item's history", metavar="SUMMARY"),
        Argument("--defect", "the work item, if the agent has several", metavar="ID"),
        words="done",
        example='--text "The parser keeps the last line"',
    )
    done.add_tool("done")

    log = Operation(
        "work.log", GetLogRequest, GetLogResponse, Access.ANY_SESSION, Requires.TERMINALS, is_read_only=True
    )
    log.add_route(RouteEffect.RESTRICTED_READ, "id")
    log.add_command(
        "Show the end of the log of a worktree's last set-up, check or teardown.",
        WORK_ARGUMENT,
        Argument("--kind", "that command's log instead; `merge` is the check after a rebase"),
        example="parser --kind setup",
    )
    log.add_tool("work_log", read_only=True)
