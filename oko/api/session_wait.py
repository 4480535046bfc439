"""Waiting for agents."""

from enum import StrEnum

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.agents import Agent
from oko.core.attention.ranking import RankedAgent
from oko.core.durations import Seconds


class Until(StrEnum):
    IDLE = "idle"
    ATTENTION = "attention"


@frozen(kw_only=True)
class WaitRequest:
    until: Until
    ids: tuple[str, ...] = ()
    executors_of: str | None = None
    timeout: Seconds | None = None


@frozen(kw_only=True)
class WaitResponse:
    until: Until
    met: bool
    timeout: float | None  # set if the wait timed out
    sessions: list[Agent]  # the current state of the awaited agents
    agents: list[RankedAgent]  # the awaited agents that show a new sign, with only the new signs
    held_up: list[str]  # the agents whose held messages are blocked by a draft


class SessionWaitOperations[T](Namespace[T]):
    wait = Operation(
        "sessions.wait",
        WaitRequest,
        WaitResponse,
        Access.ANY_SESSION,
        Requires.SERVICE,
        cancel_on_disconnect=True,
    )
    wait.add_route(RouteEffect.RESTRICTED_READ, "ids", "executors_of")
    wait.add_command(
        "Block until agents are idle, or one needs attention. It fails if that is impossible, or on timeout.",
        Argument("ids", "the agents; for attention, none means any", metavar="ID"),
        Argument(
            "--until", "all are idle, or any shows a new sign", missing="--until idle or --until attention"
        ),
        Argument("--executors-of", "wait for the executors of this supervisor", metavar="SUPERVISOR"),
        Argument("--timeout", "the maximum duration, such as 90s or 5m", metavar="TIME"),
        example="--executors-of lead --until attention --timeout 5m",
    )
    wait.add_tool(
        "wait",
        read_only=True,
        description="Wait until agents are idle, or one needs attention. Otherwise `met` is false.",
        defaults={"timeout": 50},
        parameters={"timeout": "seconds, or a string such as 1m30s; a session waits 100 s at most"},
    )
