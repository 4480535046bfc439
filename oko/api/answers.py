"""Answering an agent's dialog."""

from attrs import frozen

from oko.api.command_line import ID_ARGUMENT, NAME_ARGUMENT, Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.answers import QuestionAnswer
from oko.core.delivery.state import DeliveryStatus
from oko.core.screen_state import Decision, DialogKind


@frozen
class AnswerDialogRequest:
    id: str
    decision: Decision | None = None  # for a permission, a plan or a start-up dialog; a question takes `deny`
    dialog: str | None = None  # the only dialog that may be answered
    text: str | None = None  # with `decision`: a denial's reason, or a plan's feedback
    answers: tuple[QuestionAnswer, ...] = ()  # instead of `decision`: one for each question
    defect: str | None = None  # as in `sessions.send`, for a session's `text` to an executor


@frozen(kw_only=True)
class AnswerDialogResponse:
    id: str
    answered: Decision  # `allow` for the answers to questions
    kind: DialogKind
    dialog: str
    calls: list[str]  # the pending tool calls in full, since the screen may truncate them
    answers: list[list[str]]  # for each question, the labels of the chosen options, or the text
    message: str | None = None  # the id of the message that carries `text`, unless the answer itself did
    delivery: DeliveryStatus | None = None  # of that message


_COMMAND_DESCRIPTION = (
    "Answer an agent's permission, plan, trust dialog or questions, and show what it asked.\n\n"
    "Questions take one --option or --text each, in order, instead of allow or deny."
)
_COMMAND_ARGUMENTS = (
    Argument("decision", "allow (this once) or deny"),
    Argument(
        "--option",
        "a question's choices, numbered from 1",
        is_local=True,
        action="append",
        type="positive_ints",
        metavar="N[,N...]",
    ),
    Argument(
        "--text",
        "a denial's reason, a plan's feedback, or a question's answer; - reads stdin",
        is_local=True,
        action="append",
    ),
    Argument("--dialog", "answer only the dialog with this id, from the inbox or a sign", metavar="MARK"),
    Argument("--defect", "the related defect; a session's text to an executor requires one", metavar="ID"),
)


class AnswersOperations[T](Namespace[T]):
    answer = Operation(
        "sessions.answer", AnswerDialogRequest, AnswerDialogResponse, Access.ANSWERER, Requires.TERMINALS
    )
    answer.add_route(RouteEffect.ACT, "id")
    answer.add_command(_COMMAND_DESCRIPTION, ID_ARGUMENT, *_COMMAND_ARGUMENTS, example="parser allow")
    answer.add_command(
        _COMMAND_DESCRIPTION,
        NAME_ARGUMENT,
        *_COMMAND_ARGUMENTS,
        words="answer",
        example='parser deny --text "Use make"',
    )
