"""The prompt with which the model classifies the operator's messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from oko.core.ledger.records import MessageKind, RuleScope
from oko.core.model import ModelResponse, PromptTemplate

MAX_BATCH_MESSAGES = 40
MAX_BATCH_CHARACTERS = 48_000
_MAX_PART_CHARACTERS = 12_000
_CONTEXT_CHARACTERS = 500  # of a long message's start and end, and of the overlap between its parts
_OMISSION_MARKER = " [part of the message is left out] "
_KINDS_BY_PRIORITY = (
    MessageKind.RULE,
    MessageKind.ORDER,
    MessageKind.QUESTION,
    MessageKind.DEFECT,
    MessageKind.OTHER,
)


class _Reading(ModelResponse):
    id: int
    kind: Literal["rule", "global_rule", "order", "question", "defect", "other"]

    def get_kind(self) -> MessageKind:
        return MessageKind(self.kind.removeprefix("global_"))


type PartReading = _Reading  # the class name is part of the prompt's schema


class Readings(ModelResponse):
    readings: list[_Reading]


READINGS_PROMPT = PromptTemplate(
    "A person who operates coding agents wrote each of these messages to one of them. Give every message, by "
    "its id, exactly one kind. Judge each by itself, in whatever language it is written.\n"
    "rule: it lays down how agents must or must not work from now on, beyond the job at hand. A message "
    "that holds such a rule is a rule, whatever else it holds. A rule that is only quoted, pasted or asked "
    "about is none, and nor is a limit on the present job alone.\n"
    "global_rule: a rule whose own words say that it holds in every project or repository, and that names "
    "nothing of one project or client. It is shown to the agents of all other projects, so in doubt choose "
    "rule.\n"
    "order: it asks for a piece of work that can be finished.\n"
    "question: it asks for an answer, and for no work.\n"
    "defect: it reports that something is broken, and orders nothing.\n"
    "other: anything else, such as thanks, consent, or a word to go on.",
    Readings,
)


def split_into_parts(text: str) -> list[str]:
    """Each part of a long `text` includes its start and end, which say whether the rest is only pasted."""
    if len(text) <= _MAX_PART_CHARACTERS:
        return [text]
    head, tail = text[:_CONTEXT_CHARACTERS], text[-_CONTEXT_CHARACTERS:]
    length = _MAX_PART_CHARACTERS - 2 * (_CONTEXT_CHARACTERS + len(_OMISSION_MARKER))
    return [
        (head + _OMISSION_MARKER if start else "")
        + text[start : start + length]
        + (_OMISSION_MARKER + tail if start + length < len(text) else "")
        for start in range(0, len(text) - _CONTEXT_CHARACTERS, length - _CONTEXT_CHARACTERS)
    ]


def merge_readings(part_readings: Sequence[_Reading]) -> tuple[MessageKind, RuleScope | None]:
    """A rule is global only if every part is, since its whole text goes to the other projects."""
    kind = min((reading.get_kind() for reading in part_readings), key=_KINDS_BY_PRIORITY.index)
    is_global = all(reading.kind == "global_rule" for reading in part_readings)
    return kind, RuleScope.GLOBAL if is_global else None


def split_into_batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    batch_characters = 0
    for text in texts:
        if batch and (
            len(batch) == MAX_BATCH_MESSAGES or batch_characters + len(text) > MAX_BATCH_CHARACTERS
        ):
            yield batch
            batch, batch_characters = [], 0
        batch.append(text)
        batch_characters += len(text)
    if batch:
        yield batch


def build_batch_data(batch: Sequence[str]) -> dict[str, object]:
    return {"messages": [{"id": position, "text": text} for position, text in enumerate(batch, 1)]}


def find_readings_error(answer: Readings, message_count: int) -> str | None:
    if sorted(reading.id for reading in answer.readings) == list(range(1, message_count + 1)):
        return None
    return f"it did not give one reading for each of the {message_count} messages"
