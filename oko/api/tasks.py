"""Reading the ledger, and classifying the operator's messages."""

from attrs import frozen

from oko.api.command_line import Argument, build_local_flag
from oko.api.ledger_scope import SCOPE_ARGUMENTS, LedgerRequest, LedgerScopeRequest
from oko.api.operation import Access, Namespace, Operation
from oko.api.sweep import SweepOperations
from oko.core.entries import ReadError
from oko.core.ledger.records import MessageKind, Reading, ReadingState, Rule, RuleScope
from oko.core.ledger.reports import StandingRules, WithdrawnRule
from oko.core.os_text import OsText


@frozen(kw_only=True)
class ListRulesRequest(LedgerScopeRequest):
    here: OsText | None = None  # only rules stated in this directory's repository
    applicable: OsText | None = None  # only rules that apply in this directory; `here` overrides it


@frozen(kw_only=True)
class AddRuleRequest(LedgerRequest):
    text: str
    cwd: OsText  # the rule applies in this directory's repository, or everywhere if it is in none
    global_: bool = False


@frozen(kw_only=True)
class MapSessionsRequest(LedgerRequest):
    sessions: tuple[str, ...] = ()


@frozen(kw_only=True)
class MappedMessage:
    number: int
    at: str | None
    text: str
    stored: bool
    kind: MessageKind | None = None
    reader: str | None = None
    state: ReadingState | None = None
    state_by: str | None = None
    state_at: str | None = None
    scope: RuleScope | None = None


@frozen
class SessionMap:
    session: str
    messages: list[MappedMessage]


@frozen
class MapSessionsResponse:
    sessions: list[SessionMap]
    unread: list[ReadError]


@frozen(kw_only=True)
class SetKindRequest(LedgerRequest):
    session: str
    number: int | None = None  # defaults to the session's newest message
    kind: MessageKind
    by: str | None = None
    sweep: bool = False
    global_: bool = False
    here: OsText | None = None  # the rule applies in this directory's repository, wherever it was stated


@frozen
class SetKindResponse:
    reading: Reading
    stored: bool


@frozen(kw_only=True)
class LedgerMessageRequest(LedgerRequest):
    session: str
    number: int


@frozen(kw_only=True)
class SetTaskStateRequest(LedgerMessageRequest):
    state: ReadingState


_SESSION_ARGUMENT = Argument("session", "the session that received it: a name, an id, or a prefix of an id")
_NUMBER_ARGUMENT = Argument("number", "its ordinal in that session; see `oko tasks map`")


class TasksOperations[T](Namespace[T]):
    rules = Operation("tasks.rules", ListRulesRequest, StandingRules, Access.ANY_SESSION, is_read_only=True)
    rules.add_command(
        "Print the operator's standing rules verbatim, oldest first.",
        *SCOPE_ARGUMENTS,
        Argument("--all", "every rule in the ledger, however old; no transcript is read"),
        Argument("--here", "only those stated in this git repository", action="store_true"),
        Argument(
            "--applicable",
            "only the global ones and this repository's",
            action="store_true",
        ),
        example="--all",
    )
    rules.add_command(
        "List the standing rules that apply in this directory, oldest first.",
        build_local_flag("--all", "those of every repository"),
        words="rules list",
    )
    rules.add_tool(
        "rules",
        read_only=True,
        description="Read the operator's standing rules that apply here: global, and this repository's.",
        defaults={"all": True, "applicable": "."},
        parameters={
            "here": "a directory: only the rules that were stated in its git repository",
            **dict.fromkeys(("open", "hours", "sessions", "all", "applicable")),
        },
    )

    add_rule = Operation("tasks.add_rule", AddRuleRequest, Rule, Access.NO_SESSION)
    add_rule.add_command(
        "Add a standing rule for this repository. Outside any repository, it is global.\n\n"
        "After `oko hooks install`, each session receives it at its start and after each compaction.",
        Argument("text", "the rule, or - to read it from stdin", metavar="TEXT"),
        Argument("--global", "the rule applies in every repository", field="global_"),
        words="rules add",
        example='"Never force-push"',
    )

    map = Operation("tasks.map", MapSessionsRequest, MapSessionsResponse, Access.ANY_SESSION)
    map.add_command(
        "Show the operator's messages in a session, with their readings and tasks.",
        Argument("--session", "it may be repeated", field="sessions", required=True, metavar="ID"),
        example="--session lead",
    )

    kind = Operation("tasks.kind", SetKindRequest, SetKindResponse, Access.ANY_SESSION)
    kind.add_command(
        "Classify a message of the operator's. A rule applies from then on, and an order opens a task.",
        _SESSION_ARGUMENT,
        Argument("number", "its ordinal in that session, or last", required=True, type="ordinal_or_last"),
        Argument("kind", ", ".join(MessageKind), metavar="kind"),
        Argument("--by", "who classified it: the session that received it, or operator", metavar="WHO"),
        Argument("--sweep", "also store its session's other messages; a running service does so anyway"),
        Argument("--global", "the rule applies in every repository", field="global_"),
        Argument("--here", "the rule applies only in this git repository", action="store_true"),
        example="lead 3 rule --sweep",
    )
    kind.add_tool(
        "message_kind",
        parameters={
            "number": "its position among the operator's messages there; by default the newest",
            "global_": "the operator meant this rule for every project, not only this one",
            "sweep": None,
            "here": None,
        },
    )

    state = Operation("tasks.state", SetTaskStateRequest, Reading, Access.ANY_SESSION)
    state.add_command(
        "End the task that an order opened, so that it is no longer open work.",
        _SESSION_ARGUMENT,
        _NUMBER_ARGUMENT,
        Argument(
            "state", "done, dropped, or open again", choices=("open", "done", "dropped"), metavar="state"
        ),
        example="lead 2 done",
    )

    withdraw = Operation("tasks.withdraw", LedgerMessageRequest, WithdrawnRule, Access.NO_SESSION)
    withdraw.add_command(
        "End a standing rule. A session that has already received it keeps it until its next compaction.",
        _SESSION_ARGUMENT,
        _NUMBER_ARGUMENT,
        example="lead 3",
    )
    withdraw.add_command(
        "End a standing rule. A session that has already received it keeps it until its next compaction.",
        Argument("id", "as `oko rules list` shows it: a rule's id, or a session", field="session"),
        Argument("number", "after a session, the ordinal of the rule's message", required=False),
        words="rules withdraw",
        example="rule-3fa9c1d2",
    )


class Tasks[T](SweepOperations[T], TasksOperations[T]):
    """Each base class has its own handler class."""
