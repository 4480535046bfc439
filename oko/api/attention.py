"""The ranking, and snoozes."""

from attrs import frozen

from oko.api.command_line import FLEET_FLAG, ID_ARGUMENT, Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires, RouteEffect
from oko.core.attention.ranking import RankedAgent, Ranking
from oko.core.durations import Seconds


@frozen
class GetRankingRequest:
    file: str | None = None  # the ranking file, if not this process's default


@frozen
class WatchRankingRequest:
    shown: str | None = None  # the `at` of the ranking that the caller has
    seconds: Seconds = 5.0


@frozen
class SnoozeRequest:
    id: str
    seconds: Seconds
    sign: str | None = None  # with None, all of the agent's current signs


@frozen
class SnoozeResponse:
    agents: list[RankedAgent]  # the snoozed agent, unless its signs have just cleared


class AttentionOperations[T](Namespace[T]):
    attention = Operation(
        "sessions.attention", GetRankingRequest, Ranking, Access.ANY_SESSION, is_read_only=True
    )
    attention.add_command(
        "Rank the agents that need attention now, with evidence and an action for each sign.", FLEET_FLAG
    )
    attention.add_tool("attention", read_only=True)

    watch = Operation(
        "sessions.watch",
        WatchRankingRequest,
        Ranking,
        Access.NO_SESSION,
        Requires.SERVICE,
        cancel_on_disconnect=True,
    )

    snooze = Operation(
        "sessions.snooze", SnoozeRequest, SnoozeResponse, Access.NO_SESSION, Requires.TERMINALS
    )
    snooze.add_route(RouteEffect.ACT, "id")
    snooze.add_command(
        "Snooze an agent's current signs, until the duration expires or they change.",
        ID_ARGUMENT,
        Argument("--for", "the duration, such as 30m; 0 ends a snooze", field="seconds", metavar="TIME"),
        Argument("--sign", "only the sign with this name"),
        words="sessions attention snooze",
        example="parser --for 30m",
    )

    policy_run = Operation(
        "sessions.policy_run", NoParameters, Ranking, Access.ANY_SESSION, Requires.TERMINALS
    )
    policy_run.add_command("Rank the agents now, and store the ranking. The service does so on every change.")
