"""The prompt and evidence with which the model judges whether a turn acted on an instruction."""

from collections import deque
from typing import Literal, NamedTuple

from oko.core.entries import Entry, Kind
from oko.core.model import ModelResponse, PromptTemplate, truncate_middle
from oko.core.transcripts.call_categories import CallCategory, categorize_call
from oko.core.transcripts.events import SessionExited, TurnEnd, TurnEnded
from oko.core.transcripts.tool_calls import format_arguments, is_quiet_commit

_FIRST_STEP_COUNT, _LAST_STEP_COUNT = 15, 25
_MAX_STEP_CHARACTERS = 1200
_EDIT_COUNT, _COMMIT_COUNT = 60, 20  # the newest are kept, wherever they are in the turn
_MAX_MIDDLE_STEP_CHARACTERS = 300
_MAX_INSTRUCTION_CHARACTERS = 16_000


class Judgement(ModelResponse):
    reason: str
    verdict: Literal["acted", "ignored"]


SETTLEMENT_PROMPT = PromptTemplate(
    "A coding agent was given an `instruction`, and `turn` lists what it then said and did. Judge whether it "
    "acted on the instruction. It acted if it did what was asked, or made a real attempt, even one that "
    "failed. It ignored the instruction if it did something else, did nothing, or only promised or claimed "
    "work that the turn does not show. Give the reason first, in one sentence.",
    Judgement,
)


class _TurnStep(NamedTuple):
    number: int
    kind: str
    text: str


class TurnSummary:
    """The first and last steps of a turn, and the edits and commits between them, in bounded memory."""

    def __init__(self) -> None:
        self.end: TurnEnd | None = None
        self._first_steps: list[_TurnStep] = []
        self._last_steps = deque[_TurnStep](maxlen=_LAST_STEP_COUNT)
        self._edit_steps = deque[_TurnStep](maxlen=_EDIT_COUNT)
        self._commit_steps = deque[_TurnStep](maxlen=_COMMIT_COUNT)
        self._step_count = 0

    def add_entry(self, entry: Entry) -> None:
        if entry.agent or entry.kind in (Kind.THINKING, Kind.META):
            return
        if entry.kind is not Kind.TOOL_RESULT:
            self.end = None
        if entry.text:
            kind = f"failed {entry.kind}" if entry.error else entry.kind
            self._add_step(kind, entry.text, is_commit=bool(entry.commits))
        for call in entry.calls:
            text, is_edit = (
                f"{call.tool} {format_arguments(call)}",
                categorize_call(call) is CallCategory.EDIT,
            )
            self._add_step("tool_call", text, is_edit=is_edit, is_commit=is_quiet_commit(call))

    def record_end(self, event: TurnEnded | SessionExited) -> None:
        self.end = self.end or (event.how if isinstance(event, TurnEnded) else TurnEnd.INTERRUPTED)

    def build_evidence(self, instruction: str) -> dict[str, object]:
        # The longer copy of a step comes later, and replaces the shorter.
        steps = (*self._edit_steps, *self._commit_steps, *self._first_steps, *self._last_steps)
        turn, previous_number = [], 0
        for step in sorted({step.number: step for step in steps}.values()):
            if omitted_count := step.number - previous_number - 1:
                turn.append({"kind": "gap", "text": f"{omitted_count} steps are left out"})
            turn.append({"kind": step.kind, "text": step.text})
            previous_number = step.number
        return {
            "instruction": truncate_middle(instruction, _MAX_INSTRUCTION_CHARACTERS),
            "turn": turn,
            "ended": self.end,
        }

    def _add_step(self, kind: str, text: str, *, is_edit: bool = False, is_commit: bool = False) -> None:
        self._step_count += 1
        steps = self._first_steps if self._step_count <= _FIRST_STEP_COUNT else self._last_steps
        steps.append(_TurnStep(self._step_count, kind, truncate_middle(text, _MAX_STEP_CHARACTERS)))
        if is_edit or is_commit:
            short_step = _TurnStep(self._step_count, kind, truncate_middle(text, _MAX_MIDDLE_STEP_CHARACTERS))
            (self._commit_steps if is_commit else self._edit_steps).append(short_step)
