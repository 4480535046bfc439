"""Listing the work items, and setting their budgets."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires, RouteEffect
from oko.core.entries import ReadError
from oko.core.work.rows import WorkRow


@frozen
class ListWorkResponse:
    items: Sequence[WorkRow]
    unread: Sequence[ReadError]


@frozen(kw_only=True)
class SetBudgetRequest:
    id: str
    budget: float  # US dollars; 0 removes it


@frozen
class SetBudgetResponse:
    name: str
    budget: float | None


class WorkListOperations[T](Namespace[T]):
    list = Operation(
        "work.list", NoParameters, ListWorkResponse, Access.ANY_SESSION, Requires.TERMINALS, is_read_only=True
    )
    list.add_route(RouteEffect.READ)
    list.add_command("List the unfinished work items and the worktrees, with their checks, diffs and costs.")
    list.add_tool("work_list", read_only=True)

    budget = Operation(
        "work.budget", SetBudgetRequest, SetBudgetResponse, Access.NO_SESSION, Requires.TERMINALS
    )
    budget.add_route(RouteEffect.ACT, "id")
    budget.add_command(
        "Set the cost above which a worktree's agent gets an inbox item.",
        Argument("name", "an agent, a worktree or a work item", field="id", metavar="NAME"),
        Argument(
            "budget",
            "in US dollars; 0 removes it, so that the configuration's applies",
            type="dollars",
            metavar="USD",
        ),
        example="parser 5.00",
    )
