"""An answer to a dialog, and its validation against that dialog."""

from collections.abc import Sequence

from attrs import frozen

from oko.core.delivery.state import sanitize_text
from oko.core.errors import Refusal, UsageError
from oko.core.screen_state import Decision, Dialog, DialogKind, Question


@frozen
class QuestionAnswer:
    """Has either `options` or `text`."""

    options: tuple[int, ...] = ()  # numbered from 1
    text: str | None = None

    def select_values[T](self, option_values: Sequence[T]) -> list[T | str]:
        """`option_values` has one value for each option of the question."""
        return [self.text] if self.text else [option_values[number - 1] for number in self.options]


@frozen
class DialogAnswer:
    """Has either a `decision`, with an optional `text`, or one of `answers` for each question."""

    decision: Decision | None = None
    text: str | None = None
    answers: tuple[QuestionAnswer, ...] = ()


def build_answer(
    decision: Decision | None, text: str | None, answers: Sequence[QuestionAnswer]
) -> DialogAnswer:
    """Sanitizes each text. Raises UsageError for a combination that no dialog accepts."""
    if decision and answers:
        raise UsageError(f"{decision} takes at most one --text and no --option, which answers a question")
    if not decision and (text is not None or not answers):
        raise UsageError(
            "an answer is allow or deny, with an optional --text; "
            "or one --option N[,N...] or --text TEXT for each question"
        )
    for number, answer in enumerate(answers, 1):
        if bool(answer.options) == (answer.text is not None):
            raise UsageError(f"answer {number} takes either options or text")
        if len(set(answer.options)) < len(answer.options):
            raise UsageError(f"answer {number} names an option twice: {_format_numbers(answer.options)}")
    sanitized_answers = (
        QuestionAnswer(answer.options, _sanitize_optional_text(answer.text)) for answer in answers
    )
    return DialogAnswer(decision, _sanitize_optional_text(text), tuple(sanitized_answers))


def validate_answer(name: str, dialog: Dialog, answer: DialogAnswer) -> None:
    """Raises Refusal, with the request, unless the agent `name` can receive all of `answer` at `dialog`."""
    if mismatch := _find_mismatch(dialog, answer):
        raise Refusal(
            f"{name} shows a dialog ({dialog.kind}) {mismatch}, so no key was pressed; "
            f"answer it with {format_answer_hint(name, dialog)}. It asks:\n{dialog.text}"
        )


def format_answer_flags(dialog: Dialog) -> str:
    """One flag with a placeholder for each of `dialog.questions`."""
    return " ".join(
        "--text TEXT" if not question.options else "--option N" + "[,N...]" * question.multiple
        for question in dialog.questions
    )


def format_answer_hint(name: str, dialog: Dialog) -> str:
    if dialog.accepts_answers:
        return f"`oko answer {name} {format_answer_flags(dialog)}`"
    if dialog.accepts_decision(Decision.ALLOW):
        return f"`oko sessions answer {name} allow|deny`"
    return f"`oko sessions attach {name}`"


def _find_mismatch(dialog: Dialog, answer: DialogAnswer) -> str | None:
    if answer.decision:
        if not dialog.accepts_decision(answer.decision):
            decision_text = "allow this once" if answer.decision is Decision.ALLOW else "deny"
            return f"with no choice that means only '{decision_text}'"
        if answer.text and dialog.kind is DialogKind.STARTUP:
            return "and has no session yet that could receive --text"
        return None
    if not dialog.accepts_answers:
        return "whose options Oko cannot select" if dialog.kind is DialogKind.QUESTION else "with no question"
    if len(answer.answers) != (question_count := len(dialog.questions)):
        noun = "question" if question_count == 1 else "questions"
        return f"with {question_count} {noun}, and the number of answers is {len(answer.answers)}"
    for number, (question, choice) in enumerate(zip(dialog.questions, answer.answers, strict=True), 1):
        if choice.text and not question.accepts_text:
            return f"whose question {number} takes an --option, not --text"
        if expected := _describe_expected_options(question, choice.options):
            return f"whose question {number} takes {expected}, not --option {_format_numbers(choice.options)}"
    return None


def _describe_expected_options(question: Question, numbers: Sequence[int]) -> str | None:
    """None if `numbers` is valid for `question`."""
    if not all(1 <= number <= len(question.options) for number in numbers):
        return f"options 1 to {len(question.options)}" if question.options else "only --text"
    return "one option" if len(numbers) > 1 and not question.multiple else None


def _format_numbers(numbers: Sequence[int]) -> str:
    return f"{','.join(map(str, numbers)):.60}"


def _sanitize_optional_text(text: str | None) -> str | None:
    return None if text is None else sanitize_text(text)
