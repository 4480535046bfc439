"""The fold from a transcript's events to the agent's reply to one message."""

from enum import Enum, auto

from attrs import Factory, define

from oko.core.entries import Entry, Kind
from oko.core.limits import MAX_TIMER_SECONDS
from oko.core.transcripts.events import (
    BackgroundTaskChanged,
    SessionExited,
    TimerFired,
    TimerSet,
    TranscriptEvent,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)


class _ReplyStep(Enum):
    """The last thing that happened in the message's turn."""

    NONE = auto()
    CALL = auto()
    RESULT = auto()  # the point at which a CLI adds a redirect to a running turn
    TEXT = auto()


@define
class ReplyAccumulator:
    """Follows the turn of the message with `number`, and the turns that its tasks and timers start."""

    number: int
    awaits_tasks: bool = True  # the CLI starts a turn when a background task ends
    awaits_timers: bool = False  # the agent sets them itself
    end: TurnEnd | None = None  # a stop hook or a retry can still continue the turn, until `is_final`
    text: str = ""  # the text after the last call, or else the last text before it
    failure: str = ""  # the provider's error
    task_ids: set[str] = Factory(set)  # the pending background tasks and timers of these turns
    _is_found: bool = False
    _is_own_turn: bool = False
    _has_task_ended: bool = False  # since the last entry: a turn that opens now continues the reply
    _last_step: _ReplyStep = _ReplyStep.NONE
    _last_result_at: float = 0.0

    @property
    def is_waiting_for_tasks(self) -> bool:
        return self.end is TurnEnd.ANSWERED and bool(self.task_ids)

    @property
    def is_final(self) -> bool:
        """Whether the transcript alone shows that nothing continues the reply."""
        return self._is_found and not (self._is_own_turn or self.is_waiting_for_tasks)

    def apply_event(self, event: TranscriptEvent) -> None:
        if not self._is_found:
            self._is_found = self._is_own_turn = type(event) is Entry and event.number == self.number
        elif type(event) is Entry:
            self._has_task_ended = False
            if self._is_own_turn and not (event.agent or event.copied):
                self._apply_entry(event)
        elif type(event) is BackgroundTaskChanged:
            self._apply_task_change(event)
        elif type(event) is TimerSet:
            if self.awaits_timers and self._is_own_turn:
                is_awaited = event.due_at - self._last_result_at <= MAX_TIMER_SECONDS
                self._apply_task_change(BackgroundTaskChanged(event.id, is_awaited))
        elif type(event) is TimerFired:
            if event.id in self.task_ids and self.end is TurnEnd.ANSWERED:
                self._continue_reply()
            self.task_ids.discard(event.id)
        elif type(event) is TurnOpened:
            if self._has_task_ended and self.end is TurnEnd.ANSWERED:
                self._continue_reply()
            elif self.end:
                self._is_own_turn = False
        elif type(event) is TurnEnded and self._is_own_turn:
            if self.end:  # a second end is the CLI's own record, which follows its stop hooks
                self._is_own_turn = False
            self.end = self.end or event.how
        elif type(event) is SessionExited:
            if self.end is None or self.is_waiting_for_tasks:
                self.end = TurnEnd.INTERRUPTED
            self._is_own_turn = False

    def _continue_reply(self) -> None:
        self._is_own_turn, self.end, self._last_step = True, None, _ReplyStep.RESULT

    def _apply_task_change(self, event: BackgroundTaskChanged) -> None:
        if not event.running:
            self._has_task_ended |= event.id in self.task_ids
            self.task_ids.discard(event.id)
        elif self._is_own_turn and self.awaits_tasks:
            self.task_ids.add(event.id)

    def _apply_entry(self, entry: Entry) -> None:
        match entry.kind:
            case Kind.USER if self.end or self._last_step is not _ReplyStep.RESULT:
                # Not every CLI records an interrupt or an exit, or ends a turn before a redirect.
                implied_end = TurnEnd.ANSWERED if self._last_step is _ReplyStep.TEXT else TurnEnd.INTERRUPTED
                self._is_own_turn, self.end = False, self.end or implied_end
            case Kind.ASSISTANT:
                if entry.text:
                    is_continuation = self._last_step is _ReplyStep.TEXT
                    self.text = f"{self.text}\n\n{entry.text}" if is_continuation else entry.text
                self.end, self._last_step = None, _ReplyStep.CALL if entry.calls else _ReplyStep.TEXT
            case Kind.THINKING:
                self.end = None
            case Kind.TOOL_RESULT:
                self._last_step, self._last_result_at = _ReplyStep.RESULT, entry.timestamp or 0.0
            case Kind.STOP_REFUSAL:
                self.end, self._last_step = None, _ReplyStep.RESULT
            case Kind.PROVIDER_FAILURE:
                self.end, self.failure, self._last_step = None, entry.text, _ReplyStep.NONE
