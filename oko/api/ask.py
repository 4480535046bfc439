"""Asking agents a question."""

from attrs import Factory, frozen

from oko.api.command_line import Argument, build_names_argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.durations import Seconds
from oko.core.errors import UsageError


@frozen(kw_only=True)
class AskRequest:
    ids: tuple[str, ...] = ()
    executors_of: str | None = None
    text: str | None = None
    text_of: str | None = None  # the id of an earlier message, instead of `text`
    messages: tuple[str, ...] = ()  # the ids of earlier messages to wait for, instead of a new question
    timeout: Seconds = 600.0


def validate_ask_request(request: AskRequest) -> None:
    text_count = (request.text is not None) + (request.text_of is not None)
    has_targets = bool(request.ids) or request.executors_of is not None
    if not request.timeout >= 0:
        raise UsageError(f"oko ask --timeout takes a time of 0 or more; got {request.timeout:g}")
    if request.messages:
        if text_count or has_targets:
            raise UsageError("oko ask --message waits for an earlier question; it takes no agent and no text")
    elif not has_targets:
        raise UsageError("oko ask requires <name>[,<name>...], or --executors-of <supervisor>")
    elif text_count != 1:
        raise UsageError("oko ask requires a question as <text> or --text-of <message>, and not both")


@frozen
class AgentReply:
    session: str | None
    name: str | None
    message: str
    text: str


@frozen(kw_only=True)
class FailedQuestion:
    session: str | None = None
    name: str | None
    message: str | None = None  # None if nothing was sent
    cause: str
    pending: bool = False  # the answer may still come
    command: str | None = None  # waits for a pending answer, and otherwise asks again
    text: str | None = None  # the last text of the unfinished turn


@frozen
class AskResponse:
    replies: list[AgentReply] = Factory(list)
    failed: list[FailedQuestion] = Factory(list)


class AskOperations[T](Namespace[T]):
    ask = Operation(
        "sessions.ask",
        AskRequest,
        AskResponse,
        Access.ANY_SESSION,
        Requires.SERVICE,
        cancel_on_disconnect=True,
    )
    ask.add_route(RouteEffect.SEND, "ids", "executors_of", "messages")
    ask.add_command(
        "Ask agents one question, and print each one's answer.\n\n"
        "A busy agent gets the question when its turn ends. The command fails if any agent does not answer.",
        build_names_argument("the agent whose worktree this is"),
        Argument("text", "the question, or - to read it from stdin", metavar="TEXT"),
        Argument("--executors-of", "ask every executor of this supervisor", metavar="SUPERVISOR"),
        Argument("--timeout", "how long to wait, such as 90s or 1h (10m)", metavar="TIME"),
        Argument("--text-of", "ask the text of this earlier message, such as M12", metavar="MESSAGE"),
        Argument(
            "--message",
            "send nothing, and wait for the answer to this earlier message; may repeat",
            field="messages",
            metavar="MESSAGE",
        ),
        words="ask",
        example='parser,builder "Which tests fail?"',
        extra_argument_message="oko ask takes the question as one argument; put it in quotes",
    )
    ask.add_tool(
        "ask",
        description="Ask agents one question, and wait for each one's answer to it. It needs no defect. For "
        "a row under `failed` with `pending`, call this again with only its `message` in `messages`.",
        defaults={"timeout": 50},
        parameters={
            "ids": "the agents' names or ids",
            "text": "the question",
            "messages": "send nothing, and wait for the answers to these earlier messages, such as M12",
            "timeout": "seconds, or a string such as 1m30s; a session waits 100 s at most",
        },
    )
