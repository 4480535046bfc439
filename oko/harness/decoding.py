"""Shared decoder logic: message blocks, numbering, and pairing each result with its call."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct

from oko.core.callers import OPERATOR
from oko.core.entries import PROGRAM_SENDER, Entry, Kind, ToolCall
from oko.core.eviction import evict_oldest_items
from oko.core.limits import MAX_ARGUMENT_DEPTH, MAX_RECORD_VALUES
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import (
    BackgroundTaskChanged,
    SessionMetadata,
    TimerSet,
    TranscriptEvent,
    UnknownRecord,
)
from oko.core.transcripts.replays import ReplayDetector
from oko.core.transcripts.tool_calls import may_commit, parse_commit_ids

MAX_OPEN_CALLS = 256
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

TokenCount = Annotated[int, Meta(gt=-(2**53), lt=2**53)]  # exact as a float, as the dashboard requires
type EventList = list[TranscriptEvent]


class ContentBlock(Struct, gc=False):
    """A part of a message. The harnesses' blocks differ little, so one type has the fields of all."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    arguments: Any = None
    tool_use_id: str | None = None
    content: Content = None
    is_error: bool | None = None


Content = str | list[ContentBlock | str] | ContentBlock | None


def list_blocks(content: Content) -> list[ContentBlock]:
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [ContentBlock("text", part) if isinstance(part, str) else part for part in parts]


def extract_text(content: Content | list[ContentBlock]) -> str:
    """An image or other block without text is rendered as its type in brackets."""
    if isinstance(content, str):
        return content
    return "\n".join(
        block.text if block.text is not None else f"[{block.type.removeprefix('input_')}]"
        for block in list_blocks(content)  # type: ignore[arg-type]
    )


def parse_milliseconds(value: object) -> float | None:
    """Returns seconds, or None if `value` is not a plausible number."""
    return value / 1000 if isinstance(value, int | float) and 0 < value < 2**53 else None


def build_timer_event(timer_id: str, due_at: float | None) -> TimerSet | BackgroundTaskChanged:
    """Cancels the timer if there is no `due_at`."""
    return TimerSet(timer_id, due_at) if due_at else BackgroundTaskChanged(timer_id, False)


class _TypedRecord(Struct):
    type: Any = None


_decode_type = msgspec.json.Decoder(_TypedRecord).decode


class Decoder(Struct):
    """Converts one file's records to events. All of its state is in fields, so it can be serialized."""

    # Record types that contain no message and no data that Oko uses.
    ignored_types: ClassVar[frozenset[str]] = frozenset()
    # Record types that contain a message; one that fails validation is malformed.
    message_types: ClassVar[frozenset[str]] = frozenset()
    # Categories of the tools whose names `oko.core.transcripts.call_categories` does not list.
    tool_categories: ClassVar[Mapping[str, CallCategory]] = {}
    # Whether the CLI starts a turn when a background task ends.
    starts_turn_after_task: ClassVar[bool] = True
    # Whether the agent's own calls set the timers, and not a person's commands.
    sets_timers_by_calls: ClassVar[bool] = False

    session: str
    agent: str | None = None
    at: str | None = None  # the last record's time
    copied: bool = False
    numbered: int = 0
    is_next_headless: bool = False  # a command line or a program supplies the next message
    model: str | None = None
    open_calls: dict[str, tuple[str, bool]] = {}  # the tool, and whether it may commit
    replay_detector: ReplayDetector | None = None  # for a harness that writes duplicate records
    is_usage_only: bool = False  # it decodes only what a `RequestLog` reads, and stores no message text

    def decode_line(self, line: bytes, output_events: EventList) -> None:
        """Raises ValueError or RecursionError, with no state changed, if `line` is not one record."""
        if self.is_usage_only and not self.may_affect_usage(line):
            return
        try:
            self.decode_record(line, output_events)
        except msgspec.ValidationError:
            record_type = _decode_type(line).type
            if not isinstance(record_type, str) or record_type in self.message_types:
                raise
            self.skip_record(
                record_type, output_events
            )  # other records may use the same keys with other types

    @abstractmethod
    def decode_record(self, line: bytes, output_events: EventList) -> None: ...

    def may_affect_usage(self, line: bytes) -> bool:
        """Without parsing `line`: False only if skipping it changes no event that a `RequestLog` reads."""
        return True

    def skip_record(self, record_type: str, output_events: EventList) -> None:
        if not record_type:
            raise ValueError("it has no type")
        if record_type not in self.ignored_types:
            output_events.append(UnknownRecord(record_type))

    def set_timestamp(self, timestamp: object) -> None:
        self.at = None if timestamp is None else str(timestamp)

    def emit_entry(self, kind: Kind, text: str, output_events: EventList) -> None:
        if text:
            is_error = kind is Kind.PROVIDER_FAILURE
            output_events.append(
                Entry(self.at, kind, text, (), None, None, is_error, self.agent, self.copied)
            )

    def emit_user_message(self, text: str, output_events: EventList, *, is_typed: bool = True) -> None:
        """Without `is_typed`, the record does not show that a person typed `text`, and has no sender."""
        if self.agent:
            entry = Entry(self.at, Kind.USER, text, agent=self.agent, copied=self.copied, sender=self.session)
        else:
            self.numbered += 1
            sender = PROGRAM_SENDER if self.is_next_headless else OPERATOR if is_typed else None
            self.is_next_headless = False
            entry = Entry(self.at, Kind.USER, text, copied=self.copied, number=self.numbered, sender=sender)
        output_events.append(entry)

    def emit_assistant_message(self, text: str, calls: Sequence[ToolCall], output_events: EventList) -> None:
        for call in calls:
            _check_depth(call.arguments)
            self.open_calls[call.id] = (call.tool, may_commit(call))
            evict_oldest_items(MAX_OPEN_CALLS, self.open_calls)
        if text or calls:
            output_events.append(
                Entry(self.at, Kind.ASSISTANT, text, tuple(calls), None, None, False, self.agent, self.copied)
            )

    def emit_assistant_blocks(self, blocks: Iterable[ContentBlock], output_events: EventList) -> None:
        """Thinking is a separate entry; a text block and the calls that follow it form one entry."""
        if self.is_usage_only:
            return
        text = ""
        calls: list[ToolCall] = []
        for block in blocks:
            if block.name is not None and block.text is None:
                arguments = block.arguments if block.input is None else block.input
                calls.append(ToolCall(block.id or "", block.name, arguments))
                continue
            if text or calls:
                self.emit_assistant_message(text, calls, output_events)
                text, calls = "", []
            if block.text is not None:
                text = block.text
            elif block.tool_use_id:  # of a tool that the provider ran
                self.emit_result_block(block, output_events)
            elif "thinking" in block.type.lower():
                self.emit_entry(Kind.THINKING, block.thinking or "", output_events)
            else:
                text = extract_text(block)
        self.emit_assistant_message(text, calls, output_events)

    def emit_tool_result(
        self, call: str | None, text: str, error: bool, output_events: EventList, tool: str | None = None
    ) -> None:
        tool, may_have_committed = self.open_calls.pop(call or "", (tool, False))
        commits = parse_commit_ids(text) if may_have_committed else ()
        kind, agent = Kind.TOOL_RESULT, self.agent
        output_events.append(
            Entry(self.at, kind, text, (), tool, call, error, agent, self.copied, commits=commits)
        )

    def emit_result_block(self, block: ContentBlock, output_events: EventList) -> None:
        self.emit_tool_result(
            block.tool_use_id, extract_text(block.content), bool(block.is_error), output_events
        )

    def emit_turn_event(self, event: TranscriptEvent, output_events: EventList) -> None:
        """Neither copied history nor a sub-agent changes the session's turn state."""
        if not (self.copied or self.agent):
            output_events.append(event)

    def emit_task_change(self, task_id: str, output_events: EventList, *, is_running: bool) -> None:
        self.emit_turn_event(BackgroundTaskChanged(task_id, is_running), output_events)

    def update_model(self, model: str | None, output_events: EventList) -> None:
        if model and model != self.model:
            self.model = model
            output_events.append(SessionMetadata(model=model))


def _check_depth(arguments: Any) -> None:
    """`arguments` must also be encodable later, from a deeper call stack."""
    level = [arguments]
    for _ in range(MAX_ARGUMENT_DEPTH + 1):
        level = [
            child
            for value in level
            for child in (value.values() if type(value) is dict else value if type(value) is list else ())
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise RecursionError


def has_too_many_values(json: bytes) -> bool:
    """Whether `json` has too many values to decode: each needs up to 100 times its size in memory."""

    def exceeds_limit(text: bytes) -> bool:
        return len(text) > MAX_RECORD_VALUES and sum(map(text.count, b",[{")) > MAX_RECORD_VALUES

    return exceeds_limit(json) and exceeds_limit(_JSON_STRING.sub(b"", json, count=2 * MAX_RECORD_VALUES))
