"""The list of live agents, and the agent that a command acts on by default."""

from collections.abc import Mapping, Sequence

from attrs import Factory, frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.agents import Agent
from oko.core.entries import ReadError
from oko.core.inbox.items import InboxKind
from oko.core.os_text import OsText
from oko.core.transcripts.search import IndexProgress


@frozen(kw_only=True)
class ListLiveAgentsRequest:
    all: bool = False
    env: Mapping[OsText, OsText] = Factory(dict)  # variables that override a harness's root


@frozen(kw_only=True)
class ListedAgent(Agent):
    inbox: InboxKind | None  # of its first inbox item
    work: str | None  # also an open defect on whose instruction it has acted
    work_title: str | None
    branch: str | None  # None outside a git repository, and for a detached HEAD


@frozen
class ListLiveAgentsResponse:
    sessions: list[ListedAgent]
    indexing: IndexProgress | None
    unread: Sequence[ReadError]


@frozen
class CurrentAgentRequest:
    cwd: OsText


@frozen
class CurrentAgentResponse:
    id: str
    name: str | None


class AgentsOperations[T](Namespace[T]):
    live = Operation(
        "sessions.live",
        ListLiveAgentsRequest,
        ListLiveAgentsResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    live.add_route(RouteEffect.READ)
    live.add_command(
        "List the live agents, those that need you first.",
        Argument("--all", "also those that ended in the last 24 hours"),
        words="ls",
    )

    current = Operation(
        "sessions.current", CurrentAgentRequest, CurrentAgentResponse, Access.ANY_SESSION, Requires.TERMINALS
    )
