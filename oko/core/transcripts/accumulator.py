"""The fold from a transcript's events to the state behind its `Activity`. Its size is bounded."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from msgspec import Struct, field
from msgspec.structs import replace

from oko.core.entries import PROGRAM_SENDER, Entry, Kind, ToolCall, parse_timestamp_or_none
from oko.core.eviction import evict_oldest_items
from oko.core.fingerprints import compute_fingerprint
from oko.core.intervals import TimeInterval
from oko.core.limits import MAX_TIMER_SECONDS
from oko.core.state_reports import MAX_DIALOG_TEXT_LENGTH, MAX_REPORTED_DIALOGS, ReportedDialog
from oko.core.task_instructions import strip_instructions
from oko.core.text import truncate_to_line
from oko.core.times import CLOCK_TOLERANCE_SECONDS, clamp_timestamp
from oko.core.transcripts.activity import (
    MAX_HISTORY_LENGTH,
    MAX_RECEIVED_MESSAGES,
    AnsweredTurn,
    CommitRecord,
    OpenCall,
    ReceivedMessage,
    RunningCall,
    Timer,
)
from oko.core.transcripts.call_categories import (
    INSTANT_TOOLS,
    PLAN_APPROVAL_TOOL,
    CallCategory,
    categorize_call,
    was_aborted,
)
from oko.core.transcripts.events import (
    BackgroundTaskChanged,
    CallEnded,
    CommandEnded,
    DialogClosed,
    DialogOpened,
    LateCommit,
    MalformedRecord,
    PromptEntered,
    RequestUsage,
    ResponseStarted,
    RunModeReported,
    SessionExited,
    SessionMetadata,
    TimerSet,
    TranscriptEvent,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.core.transcripts.repetition import RepetitionTracker, truncate_reply
from oko.core.transcripts.tool_calls import (
    get_call_shape,
    is_quiet_commit,
    prints_file_contents,
    summarize_call,
)
from oko.core.transcripts.turn_evidence import (
    SubagentEdits,
    TurnEvidence,
    record_command,
    record_edit,
    record_edit_times,
    record_exit,
)
from oko.core.transcripts.usage import UsageCounter
from oko.core.waits import Wait, parse_wait_lines

MAX_SHAPES = 256
MAX_RUNNING_CALLS = 256
_MAX_SUB_AGENT_CALLS = 16
_MAX_INTERVALS_PER_SHAPE = 4
_MIN_SAMPLE_SECONDS = 5.0  # a shorter call is a sample only if there is no other
_MAX_INSTANT_CALL_SECONDS = 3.0
_MAX_WORK_GAP_SECONDS = 3600.0  # a longer gap within a turn does not count as work


def build_default_title(prompt: str) -> str:
    return truncate_to_line(strip_instructions(prompt), 80)


class ActivityAccumulator(Struct):
    """It is cached in `index.db`, so a field's encoded name changes only with the index's version."""

    max_history_length: ClassVar[int] = MAX_HISTORY_LENGTH

    cwd: str | None = None
    title: str | None = None
    default_title: str | None = field(default=None, name="opening")  # the start of the first message
    opening_fingerprint: str | None = None  # set if it has several lines, so that Oko may have added a prefix
    model: str | None = None
    version: str | None = None
    usage: UsageCounter = field(default_factory=UsageCounter)
    last_at: float = 0.0
    turn_open: bool = False
    turn_end: TurnEnd | None = None
    final_text: str = field(default="", name="words")
    answered: bool = False  # the turn ended on `final_text`, and no turn has opened since
    turn_ended_at: float = 0.0
    turn_evidence: TurnEvidence = TurnEvidence()
    previous_turn: AnsweredTurn | None = None
    last_answer: AnsweredTurn | None = None  # a harness may open the next turn before it records its message
    subagent_edits: SubagentEdits = field(default_factory=SubagentEdits)
    edit_times: dict[str, float] = {}
    last_result_at: float = 0.0
    asks_permission: bool = False
    running: dict[str, tuple[ToolCall, float, CallCategory]] = {}
    last_call: tuple[ToolCall, float, CallCategory] | None = None  # the last to start or finish
    sub_agent_calls: dict[str, OpenCall] = {}
    background: dict[str, RunningCall] = {}
    timers: dict[str, Timer] = {}
    dialogs: tuple[ReportedDialog, ...] = ()
    exited: bool = False
    received: tuple[ReceivedMessage, ...] = ()
    longest_calls: dict[str, tuple[TimeInterval, ...]] = {}
    repetition: RepetitionTracker = field(default_factory=RepetitionTracker)
    waits: dict[str, tuple[Wait, str]] = {}  # each with the call that printed it
    commits: tuple[CommitRecord, ...] = ()
    worked: tuple[TimeInterval, ...] = ()
    working_since: float | None = None
    last_decode_error: str | None = field(default=None, name="damage")  # the error of the last malformed line

    def apply_events(
        self, events: Iterable[TranscriptEvent], call_categories: Mapping[str, CallCategory] = {}
    ) -> None:
        """`call_categories` classifies the harness's own tools."""
        for event in events:
            if type(event) is Entry:
                self._apply_entry(event, call_categories)
            elif type(event) is RequestUsage:
                self.usage.add_usage(event.tokens)
            elif type(event) is ResponseStarted:
                self.usage.add_response(event)
            elif type(event) is TurnEnded:
                self._end_turn(event.how)
            elif type(event) is TurnOpened:
                self._open_turn()
            elif type(event) is SessionMetadata:
                self.cwd = event.cwd or self.cwd
                self.title = truncate_to_line(event.title, 200) if event.title else self.title
                self.model = event.model or self.model
                self.version = event.version or self.version
            elif type(event) is PromptEntered:
                self.default_title = self.default_title or build_default_title(event.text)
            elif type(event) is TimerSet:
                self._set_timer(event)
            elif type(event) is CallEnded:
                self.running.pop(event.id, None)
                self.sub_agent_calls.pop(event.id, None)
            elif type(event) is BackgroundTaskChanged:
                self._apply_background_event(event)
            elif type(event) is LateCommit:
                if event.ids and not (self.commits and self.commits[-1].ids == event.ids):
                    self._record_commit(event.ids, parse_timestamp_or_none(event.at) or self.last_at)
            elif type(event) is CommandEnded:
                running_calls = ((call, started_at) for call, started_at, _ in self.running.values())
                self.turn_evidence = record_exit(self.turn_evidence, event, running_calls, self.last_at)
            elif type(event) is DialogOpened:
                self._open_dialog(event)
            elif type(event) is DialogClosed:
                self._close_dialogs(event.id, parse_timestamp_or_none(event.at) or self.last_at)
            elif type(event) is RunModeReported:
                self.turn_evidence = replace(self.turn_evidence, is_headless=event.is_headless)
            elif type(event) is SessionExited:
                self._close_dialogs(None, self.last_at)
                self._end_turn(TurnEnd.INTERRUPTED)
                self.background.clear()
                self.timers.clear()
                self.waits.clear()
                self.exited = True
            elif type(event) is MalformedRecord:
                self.last_decode_error = event.cause

    def _apply_entry(self, entry: Entry, call_categories: Mapping[str, CallCategory]) -> None:
        timestamp = entry.timestamp or self.last_at
        if entry.number:
            received_message = ReceivedMessage(entry.number, timestamp, compute_fingerprint(entry.text))
            self.received = (*self.received[1 - MAX_RECEIVED_MESSAGES :], received_message)
            if not self.default_title:
                self.default_title = build_default_title(entry.text)
                self.opening_fingerprint = received_message.fingerprint if "\n" in entry.text else None
        if entry.copied:
            return
        kind = entry.kind
        if timestamp > self.last_at:
            if timestamp - self.last_at > _MAX_WORK_GAP_SECONDS or (kind is Kind.USER and not self.running):
                self._close_work_interval()
            self.last_at = timestamp
        elif timestamp < self.last_at - CLOCK_TOLERANCE_SECONDS and self._has_write_timestamp(entry):
            self.last_at, self.working_since = timestamp, None
            self.worked = tuple(interval for interval in self.worked if interval[1] <= timestamp)
        if entry.agent:
            self.subagent_edits.apply_entry(entry, timestamp, call_categories)
            self._apply_sub_agent_entry(entry, timestamp)
        elif kind is Kind.TOOL_RESULT:
            self._finish_call(entry, timestamp)
        elif kind is Kind.META:
            if self.waits:
                self._apply_wait_lines(entry.text, None)
        else:
            self._apply_message(entry, timestamp, call_categories)

    def _apply_sub_agent_entry(self, entry: Entry, timestamp: float) -> None:
        if entry.commits:
            self._record_commit(entry.commits, timestamp)
        if entry.calls:
            self.sub_agent_calls |= {call.id: OpenCall(call, timestamp) for call in entry.calls}
            evict_oldest_items(_MAX_SUB_AGENT_CALLS, self.sub_agent_calls)
        elif entry.call:
            self.sub_agent_calls.pop(entry.call, None)

    def _has_write_timestamp(self, entry: Entry) -> bool:
        """A queued message or a harness notice can have the timestamp at which it was queued."""
        return not (entry.agent or entry.kind is Kind.META or (entry.kind is Kind.USER and self.turn_open))

    def _apply_message(
        self, entry: Entry, timestamp: float, call_categories: Mapping[str, CallCategory]
    ) -> None:
        kind = entry.kind
        if self.answered and kind in (Kind.ASSISTANT, Kind.THINKING):  # that reply was not final
            self.repetition.remove_last_reply()
        if kind is Kind.USER and self.turn_evidence.has_ended:
            if self.last_answer:
                self.previous_turn, self.last_answer = replace(self.last_answer, followed_at=timestamp), None
            self.turn_evidence = TurnEvidence(timestamp, entry.sender == PROGRAM_SENDER, has_ended=False)
        self._open_turn()
        if kind is not Kind.THINKING:
            is_final_text = kind is Kind.PROVIDER_FAILURE or (kind is Kind.ASSISTANT and not entry.calls)
            self.final_text = truncate_reply(entry.text) if is_final_text else ""
        if self.working_since is None:
            self.working_since = timestamp
        for call in entry.calls:
            category = call_categories.get(call.tool) or categorize_call(call)
            self.running[call.id] = self.last_call = (call, timestamp, category)
            if category in (CallCategory.ASK, CallCategory.OKO):
                self._close_work_interval()
        evict_oldest_items(MAX_RUNNING_CALLS, self.running)

    def _open_turn(self) -> None:
        if not self.turn_open:
            self.turn_open, self.turn_end, self.final_text = True, None, ""
            self.exited = self.answered = False

    def _end_turn(self, turn_end: TurnEnd) -> None:
        if not self.turn_open:  # harnesses record some turn ends twice, and the first is authoritative
            return
        self.turn_open, self.turn_end, self.turn_ended_at = False, turn_end, self.last_at
        self.turn_evidence = replace(self.turn_evidence, has_ended=True)
        answered_turn = AnsweredTurn(self.last_at, self.final_text, self.turn_evidence)
        self.last_answer = answered_turn if turn_end is TurnEnd.ANSWERED else None
        self.running.clear()
        self._close_work_interval()
        self.repetition.polling_since = None
        if turn_end is TurnEnd.INTERRUPTED:
            self.waits.clear()
        elif turn_end is TurnEnd.ANSWERED and self.final_text:
            prompt = self.received[-1].fingerprint if self.received else ""
            self.repetition.record_reply(self.final_text, self.last_at, prompt)
            self.answered = True

    def _open_dialog(self, event: DialogOpened) -> None:
        opened_at, text = (
            parse_timestamp_or_none(event.at) or self.last_at,
            event.text[:MAX_DIALOG_TEXT_LENGTH],
        )
        dialog = ReportedDialog(id=event.id, kind=event.kind, text=text, opened_at=clamp_timestamp(opened_at))
        self.dialogs = (*self.dialogs[1 - MAX_REPORTED_DIALOGS :], dialog)

    def _close_dialogs(self, dialog_id: str | None, timestamp: float) -> None:
        """With no `dialog_id`, closes all."""
        self.dialogs = tuple(
            replace(dialog, closed_at=max(clamp_timestamp(timestamp), dialog.opened_at), text="")
            if dialog.closed_at is None and dialog_id in (None, dialog.id)
            else dialog
            for dialog in self.dialogs
        )

    def _close_work_interval(self) -> None:
        if self.working_since is not None and self.last_at > self.working_since:
            self.worked = (*self.worked[1 - self.max_history_length :], (self.working_since, self.last_at))
        self.working_since = None

    def _finish_call(self, result: Entry, timestamp: float) -> None:
        earlier_result_at, self.last_result_at = self.last_result_at, timestamp
        if started_call := self.running.pop(result.call or "", None):
            self.last_call = call, started_at, category = started_call
            if self.working_since is None:
                self.working_since = timestamp
            shape = get_call_shape(call)
            self.repetition.record_call(call, category, result, timestamp)
            call_seconds = timestamp - max(started_at, earlier_result_at)  # batched calls may run serially
            if call.tool == PLAN_APPROVAL_TOOL or (
                call.tool in INSTANT_TOOLS and call_seconds > _MAX_INSTANT_CALL_SECONDS
            ):
                self.asks_permission = True
            if (result.error or timestamp - started_at >= _MIN_SAMPLE_SECONDS) and was_aborted(result.text):
                return
            if category is CallCategory.EDIT:
                self.turn_evidence = record_edit(self.turn_evidence, call, result, self.cwd)
                record_edit_times(self.edit_times, call, result, self.cwd, timestamp)
            if shape != call.tool:  # it has a command
                self.turn_evidence = record_command(self.turn_evidence, call, result, started_at)
            if category not in (CallCategory.ASK, CallCategory.OKO):
                self._record_duration((shape, call.tool), started_at, timestamp)
            if "czeka" in result.text and not prints_file_contents(shape):
                self._apply_wait_lines(result.text, call.id)
        has_quiet_commit = started_call and not result.error and is_quiet_commit(started_call[0])
        if result.commits or (has_quiet_commit and "nothing to commit" not in result.text):
            self._record_commit(result.commits, timestamp)

    def _record_duration(self, shapes: Iterable[str], start: float, end: float) -> None:
        seconds, longest_calls = max(end - start, 0.0), self.longest_calls
        for shape in shapes:
            intervals = longest_calls.pop(shape, ())  # reinserted for LRU eviction
            if not intervals or seconds >= min(_MIN_SAMPLE_SECONDS, intervals[-1][1] - intervals[-1][0]):
                longer_intervals = [interval for interval in intervals if interval[1] - interval[0] > seconds]
                intervals = (*longer_intervals[: _MAX_INTERVALS_PER_SHAPE - 1], (start, start + seconds))
            longest_calls[shape] = intervals
        evict_oldest_items(MAX_SHAPES, longest_calls)

    def _record_commit(self, ids: tuple[str, ...], timestamp: float) -> None:
        commit = CommitRecord(timestamp, ids, self.repetition.max_repeat_count)
        self.commits = (*self.commits[1 - self.max_history_length :], commit)
        self.repetition = RepetitionTracker()

    def _apply_wait_lines(self, text: str, call: str | None) -> None:
        for wait_id, wait in parse_wait_lines(text):
            if wait is None:
                self.waits.pop(wait_id, None)
            elif call:
                self.waits[wait_id] = (wait, call)
        evict_oldest_items(MAX_RUNNING_CALLS, self.waits)

    def _set_timer(self, event: TimerSet) -> None:
        self.timers.pop(event.id, None)
        if event.due_at - self.last_at <= MAX_TIMER_SECONDS:
            self.timers[event.id] = Timer(self.last_at, event.due_at)
            evict_oldest_items(MAX_RUNNING_CALLS, self.timers)

    def _apply_background_event(self, event: BackgroundTaskChanged) -> None:
        self.timers.pop(event.id, None)
        if event.running:
            if event.id not in self.background:
                fallback_call = ToolCall(event.id, "task", event.id), self.last_at, CallCategory.DELEGATE
                self.background[event.id] = build_running_call(*self.last_call or fallback_call)
                evict_oldest_items(MAX_RUNNING_CALLS, self.background)
        elif task := self.background.pop(event.id, None):
            self._record_duration((task.background_shape,), task.started_at, self.last_at)
            self.waits = {
                wait_id: stored_wait
                for wait_id, stored_wait in self.waits.items()
                if stored_wait[1] != task.id
            }


def build_running_call(call: ToolCall, started_at: float, category: CallCategory) -> RunningCall:
    return RunningCall(call.id, call.tool, get_call_shape(call), summarize_call(call), started_at, category)
