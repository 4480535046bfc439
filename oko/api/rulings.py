"""The operator's rulings."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation
from oko.core.entries import ReadError
from oko.core.governance.rulings import Ruling


@frozen(kw_only=True)
class RecordRulingRequest:
    """The operator's statement: a numbered message of a session, or literal `text`."""

    session: str | None = None
    ordinal: int | None = None
    text: str | None = None
    said_at: str | None = None
    subjects: tuple[str, ...] = ()
    by: str | None = None


@frozen(kw_only=True)
class RecordRulingResponse(Ruling):
    stopped: list[str]  # messages held for an executor that conflict with a ruling
    needs_model: bool  # no executor can be sent a message until a model is set


@frozen(kw_only=True)
class SupersedeRulingRequest(RecordRulingRequest):
    id: str


@frozen
class SupersedeRulingResponse:
    superseded: Ruling
    ruling: RecordRulingResponse | None


@frozen
class ListRulingsRequest:
    all: bool = False


@frozen
class HookBinding:
    hook: str
    rulings: list[str]
    command: str | None  # the command that would bind the hook


@frozen
class ListRulingsResponse:
    rulings: list[Ruling]
    catalogue: str | None
    hooks: list[HookBinding]
    unread: list[ReadError]


_COMMAND_ARGUMENTS = (
    Argument("--session", "the session that contains the operator's statement", metavar="ID"),
    Argument("--ordinal", "the #N that `oko sessions messages` shows", metavar="N"),
    Argument("--text", "the statement's text, instead of --session and --ordinal"),
    Argument("--said-at", "the time of that statement; by default now", type="utc_date", metavar="DATE"),
    Argument(
        "--subject", "such as no-build, no-test, no-ssh or hook:ID; it may be repeated", field="subjects"
    ),
    Argument("--by", "who records it: operator, or a session", metavar="WHO"),
)


class Rulings[T](Namespace[T]):
    record = Operation("rulings.record", RecordRulingRequest, RecordRulingResponse, Access.ANY_SESSION)
    record.add_command(
        "Record a decision of the operator. The model then checks each message to an executor against it.",
        *_COMMAND_ARGUMENTS,
        example='--text "Never SSH into production" --subject no-ssh --by operator',
    )

    supersede = Operation(
        "rulings.supersede", SupersedeRulingRequest, SupersedeRulingResponse, Access.NO_SESSION
    )
    supersede.add_command(
        "End a ruling. If a statement is specified, a new ruling replaces it and inherits its subjects.",
        Argument("id", "the ruling, such as R2"),
        *_COMMAND_ARGUMENTS,
        example='R2 --text "SSH into staging is allowed"',
    )

    list = Operation(
        "rulings.list", ListRulingsRequest, ListRulingsResponse, Access.ANY_SESSION, is_read_only=True
    )
    list.add_command(
        "List the rulings in force, and the Tama hooks that are bound to each.",
        Argument("--all", "include superseded rulings"),
    )
