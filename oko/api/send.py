"""Sending a message."""

from attrs import frozen

from oko.api.command_line import ID_HELP, Argument, build_names_argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.delivery.state import Intervention
from oko.core.send_report import SendReport


@frozen(kw_only=True)
class SendRequest:
    text: str | None = None
    text_of: str | None = None  # the id of an earlier message, instead of `text`
    id: str | None = None
    executors_of: str | None = None
    submit: bool = False
    defect: str | None = None
    intervention: Intervention = Intervention.MESSAGE
    assign: bool = False
    now: bool = False
    as_standing: bool = False


@frozen(kw_only=True)
class SendEachRequest:
    ids: tuple[str, ...]
    text: str
    defect: str | None = None  # for an executor, defaults to its one open defect, or else a new one
    now: bool = False


_NOW_FLAG = Argument("--now", "deliver during a running turn, instead of waiting for its end")
MESSAGE_ARGUMENTS = (
    Argument("--text-of", "resend the text of this earlier message, such as M12", metavar="MESSAGE"),
    Argument(
        "--defect", "the related defect, or `new` to record one; required for an executor", metavar="ID"
    ),
    Argument(
        "--intervention", "the message's type on the defect's record; a redirect reaches a running turn"
    ),
    Argument("--assign", "make the executor the defect's owner first"),
    Argument("--as-standing", "require the standing opening: refuse a target that is not an executor"),
)


class SendOperations[T](Namespace[T]):
    send = Operation("sessions.send", SendRequest, SendReport, Access.ANY_SESSION, Requires.TERMINALS)
    send.add_route(RouteEffect.SEND, "id", "executors_of")
    send.add_command(
        "Type a message to one agent or to all of a supervisor's executors, and prove each delivery.\n\n"
        "It prints JSON unless stdout is a terminal, and fails if any target does.",
        Argument("id", ID_HELP),
        Argument("--executors-of", "send to every executor of this supervisor", metavar="SUPERVISOR"),
        Argument("--text", "the message text, or - to read it from stdin"),
        Argument("--submit", "press Return; without it the text stays a draft"),
        _NOW_FLAG,
        *MESSAGE_ARGUMENTS,
        example='--executors-of lead --defect new --text "Fix the failing test" --submit',
    )
    send.add_tool("send", parameters={"text": "the message text"})

    send_each = Operation(
        "sessions.send_each", SendEachRequest, SendReport, Access.ANY_SESSION, Requires.TERMINALS
    )
    send_each.add_route(RouteEffect.SEND, "ids")
    send_each.add_command(
        "Submit a message to agents, and prove each delivery. A busy agent gets it when its turn ends.\n\n"
        "It reopens the agent's unmerged work item. To an executor with none, it opens one. It fails if any "
        "target does.",
        build_names_argument("the calling session, or the agent whose worktree this is"),
        Argument("text", "the message, or - to read it from stdin", metavar="TEXT"),
        Argument("--defect", "the defect that it is about, or `new` to record one", metavar="ID"),
        _NOW_FLAG,
        words="send",
        example='parser,lexer "Run the tests again"',
    )
