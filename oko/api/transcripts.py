"""Listing, reading and searching sessions."""

from collections.abc import Mapping, Sequence

from attrs import Factory, frozen

from oko.api.command_line import ALL_FLAG, FLEET_FLAG, ID_ARGUMENT, LOCAL_FLAG, Argument, build_local_flag
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.api.pagination import build_limit_argument
from oko.core.agents import Agent
from oko.core.durations import Hours
from oko.core.entries import Entry, Kind, ReadError
from oko.core.os_text import OsText
from oko.core.roles import RoleName
from oko.core.terminals import AgentState
from oko.core.transcripts.search import IndexProgress, SearchResults


@frozen(kw_only=True)
class ListAgentsRequest:
    hours: Hours | None = None
    harness: str | None = None
    role: RoleName | None = None
    state: AgentState | None = None
    cwd: str | None = None
    env: Mapping[OsText, OsText] = Factory(dict)  # variables that override a harness's root


@frozen
class ListAgentsResponse:
    sessions: list[Agent]
    indexing: IndexProgress | None
    unread: Sequence[ReadError]


@frozen(kw_only=True)
class ListMessagesRequest:
    id: str
    since: str | None = None
    kinds: tuple[Kind, ...] = ()
    last: int | None = None


@frozen
class ListMessagesResponse:
    session: str
    since: str | None
    messages: list[Entry]
    unread: list[ReadError]


@frozen(kw_only=True)
class SearchRequest:
    words: str
    session: str | None = None
    kinds: tuple[Kind, ...] = ()
    since: str | None = None
    limit: int = 20
    local: bool = False  # leave out the hosts
    env: Mapping[OsText, OsText] = Factory(dict)  # variables that override a harness's root


_KIND_ARGUMENT = Argument(
    "--kind", f"only entries of this kind: {', '.join(Kind)}; may repeat", field="kinds", metavar="KIND"
)
_KINDS_PARAMETER = {"kinds": "only entries of these kinds"}


class TranscriptsOperations[T](Namespace[T]):
    agents = Operation(
        "sessions.agents",
        ListAgentsRequest,
        ListAgentsResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    agents.add_route(RouteEffect.READ)
    agents.add_command(
        "List the agents on this machine and its hosts, including those started outside Oko.",
        Argument("--hours", "how far back to look (24)", metavar="N"),
        Argument("--harness", "only those of this harness"),
        Argument("--role", "only those with this role"),
        Argument("--state", "only those in this state"),
        Argument("--cwd", "only those that work in this directory, or under it", metavar="DIR"),
        ALL_FLAG,
        FLEET_FLAG,
        example="--state working",
    )
    agents.add_tool(
        "agents",
        read_only=True,
        parameters={"hours": "how far back to look (24): hours, or a string such as 1h30m"},
    )

    messages = Operation(
        "sessions.messages", ListMessagesRequest, ListMessagesResponse, Access.ANY_SESSION, is_read_only=True
    )
    messages.add_route(RouteEffect.READ, "id")
    messages.add_command(
        "Print a session's messages, tool calls and results, in full and in order.",
        ID_ARGUMENT,
        Argument("--since", "only entries from this time on, such as 2026-01-01T08:00:00Z", metavar="TIME"),
        _KIND_ARGUMENT,
        Argument("--last", "only the last N entries", metavar="N"),
        build_local_flag("--follow", "keep printing as the session writes; with --json, one entry per line"),
        example="parser --last 5 --follow",
    )
    messages.add_tool(
        "messages",
        read_only=True,
        description="Read a session's messages, tool calls and results in order: by default the last 50.",
        defaults={"last": 50},
        parameters=_KINDS_PARAMETER,
    )

    search = Operation(
        "sessions.search",
        SearchRequest,
        SearchResults,
        Access.ANY_SESSION,
        cancel_on_disconnect=True,
        is_read_only=True,
    )
    search.add_route(RouteEffect.READ, "session")
    search.add_command(
        "Search all messages, tool calls and results.\n\n"
        "Nothing in WORDS is an operator. Put `--` before a word that begins with a dash.",
        Argument("words", "each must occur literally, in any letter case", nargs="+"),
        Argument("--session", "only in this session", metavar="ID"),
        _KIND_ARGUMENT,
        Argument(
            "--since",
            "only from this time on, such as 2027-01-05, yesterday or 2h",
            type="date",
            metavar="TIME",
        ),
        build_limit_argument(20),
        LOCAL_FLAG,
        example="parser.py:12 --kind tool_result",
    )
    search.add_tool("search", read_only=True, parameters=_KINDS_PARAMETER)
