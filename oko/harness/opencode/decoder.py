"""Decodes OpenCode's events. Each holds a whole session, message or part, so most repeat an earlier one."""

import re

import msgspec
from msgspec import Struct, field

from oko.core.entries import Kind, ToolCall
from oko.core.eviction import evict_oldest_items
from oko.core.times import format_time
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import (
    ContextCompacted,
    RequestUsage,
    SessionMetadata,
    TokenUsage,
    TurnEnd,
    TurnEnded,
    TurnOpened,
    UnknownRecord,
)
from oko.harness.decoding import Decoder, EventList
from oko.harness.opencode import records
from oko.harness.opencode.records import CacheTokens, Event, EventData, Info, Metadata, Part, Times, Tokens

_MAX_TRACKED_MESSAGES = 16
_MAX_MILLISECONDS = 2**37 * 1000
_PART_EVENT_PREFIX = b'{"type":"%s"' % records.PART_UPDATED.encode()
_DEFAULT_TITLE = re.compile(r"(?:New|Child) session - \d{4}-\d\d-\d\dT[\d:.]+Z")
_BACKGROUND_RESULT = re.compile(r'<task id="([^"]+)" state="(?:completed|error)"')
# With any other error, such as a denial with a reason, the turn continues.
_DENIAL_ERRORS = ("permission to use this specific tool call.", "The user dismissed this question")
_HEADLESS_RULE = {"permission": "question", "action": "deny", "pattern": "*"}  # `opencode run` adds it
_IGNORED_PART_TYPES = frozenset({"step-start", "snapshot", "patch", "agent", "retry"})
_NO_TIMES, _NO_METADATA = Times(), Metadata()

_decode_event = msgspec.json.Decoder(Event).decode


class _MessageState(Struct, array_like=True, gc=False):
    is_user: bool = False
    created: float | None = None
    is_summary: bool = False
    is_replay: bool = False  # a compaction's copy of the last prompt
    has_text: bool = False
    has_calls: bool = False
    has_usage: bool = False
    has_error: bool = False
    was_denied: bool = False
    is_completed: bool = False


class OpenCodeDecoder(Decoder):
    message_types = frozenset({records.MESSAGE_UPDATED, records.PART_UPDATED})
    ignored_types = frozenset(
        {
            *("message.removed.1", "message.part.removed.1", "session.deleted.1"),
            *("session.next.moved.1", "session.next.agent.switched.1", "session.next.model.switched.1"),
        }
    )
    tool_categories = frozendict(
        question=CallCategory.ASK, plan_exit=CallCategory.ASK, patch=CallCategory.EDIT
    )

    session_created: float = 0  # a fork's copied messages are older
    metadata: SessionMetadata | None = None
    messages: dict[str, _MessageState] = field(default_factory=dict)  # the latest, by id
    last_prompt_id: str = ""
    last_prompt_created: float = 0
    may_replay: bool = False  # the running compaction follows a request that was too large
    is_replay_next: bool = False

    def may_affect_usage(self, line: bytes) -> bool:
        return not line.startswith(_PART_EVENT_PREFIX) or b'"step-finish"' in line

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        event = _decode_event(line)
        data = event.data or EventData()
        if data.part and event.type == records.PART_UPDATED:
            self._decode_part(data, data.part, output_events)
        elif data.info and event.type == records.MESSAGE_UPDATED:
            self._decode_message(data.info, output_events)
        elif data.info and event.type in (records.SESSION_CREATED, records.SESSION_UPDATED):
            self._decode_session(data.info, output_events)
        else:
            self.skip_record(event.type, output_events)

    def _set_time(self, milliseconds: float | None) -> None:
        if milliseconds and 0 < milliseconds < _MAX_MILLISECONDS:
            self.at = format_time(milliseconds / 1000)

    def _decode_session(self, info: Info, events: EventList) -> None:
        if not self.session_created and info.time:
            self.session_created = info.time.created or 0
            self._set_time(self.session_created)
            self.is_next_headless = isinstance(info.permission, list) and _HEADLESS_RULE in info.permission
        title = None if self.is_usage_only or _DEFAULT_TITLE.fullmatch(info.title or "") else info.title
        metadata = SessionMetadata(info.directory, title, version=info.version)
        if metadata != self.metadata:
            self.metadata = metadata
            events.append(metadata)

    def _decode_message(self, info: Info, events: EventList) -> None:
        times = info.time or _NO_TIMES
        if info.role not in ("user", "assistant"):
            raise ValueError(f"its message has the role {info.role!r:.100}")
        if not (message := self.messages.get(info.id)):
            message = _MessageState(info.role == "user", times.created, info.summary is True)
            self.messages[info.id] = message
            evict_oldest_items(_MAX_TRACKED_MESSAGES, self.messages)
            # A prompt is updated with its turn's diffs, long after it has left `messages`.
            if (
                message.is_user
                and info.id != self.last_prompt_id
                and (times.created or 0) >= self.last_prompt_created
            ):
                message.is_replay, self.is_replay_next = self.is_replay_next, False
                self.last_prompt_id, self.last_prompt_created = info.id, times.created or 0
        if message.is_user:
            return
        self.copied = (message.created or self.session_created) < self.session_created
        self.update_model(info.model_id, events)
        is_finished = times.completed or info.error
        if is_finished and (not message.is_completed or (info.error and not message.has_error)):
            self._set_time(times.completed)
            self._complete_message(info, message, events)

    def _complete_message(self, info: Info, message: _MessageState, events: EventList) -> None:
        if not message.has_usage:
            self._emit_usage(info.tokens, info.cost, message, events)
        message.is_completed, message.has_error = True, info.error is not None
        if info.error and info.error.name == "MessageAbortedError":
            self.emit_entry(Kind.META, "Interrupted", events)
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)
        elif info.error:
            details = info.error.data or records.ErrorDetails()
            status = f"{details.status_code} " if details.status_code else ""
            self.emit_entry(Kind.PROVIDER_FAILURE, status + (details.message or info.error.name), events)
            self.emit_turn_event(TurnEnded(TurnEnd.FAILED), events)
        elif message.is_summary:
            self.is_replay_next = self.may_replay
            self.emit_turn_event(ContextCompacted(), events)
        elif message.was_denied:
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)
        elif self._is_final_response(info, message):
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)

    def _is_final_response(self, info: Info, message: _MessageState) -> bool:
        if info.finish is None:  # a person's shell command, or a whole turn of an early version
            return message.has_calls or message.has_text
        has_unread_prompt = info.parent_id and self.last_prompt_id not in ("", info.parent_id)
        return not (info.finish in ("tool-calls", "unknown") or message.has_calls or has_unread_prompt)

    def _decode_part(self, data: EventData, part: Part, events: EventList) -> None:
        if (part_type := part.type) in _IGNORED_PART_TYPES:
            return
        message_id, times = part.message_id or data.message_id, part.time or _NO_TIMES
        # Where reading has started after the message's event, only a response's text has times.
        message = self.messages.get(message_id) or _MessageState(part_type == "text" and not times.start)
        self.copied = (message.created or self.session_created) < self.session_created
        if part_type == "tool" and part.state:
            self._decode_tool_part(data, part, part.state, message_id, message, events)
        elif part_type == "step-finish":
            self._set_time(data.time)
            self._emit_usage(part.tokens, part.cost, message, events)
        elif part_type in ("text", "reasoning"):
            if part.text:  # it is empty until its stream ends
                self._set_time(
                    (message.is_user and message.created) or times.end or data.time or message.created
                )
                self._decode_text(part, part.text, message, events)
        elif part_type in ("compaction", "file", "subtask"):
            self._set_time(message.created or data.time)
            if part_type == "compaction":
                self.may_replay = bool(part.auto and part.overflow)
            label = " ".join(filter(None, [f"[{part_type}]", part.filename, part.prompt]))
            self.emit_entry(Kind.META, label, events)
        else:
            events.append(UnknownRecord(f"{part_type} part"))

    def _decode_text(self, part: Part, text: str, message: _MessageState, events: EventList) -> None:
        if part.type == "reasoning":
            self.emit_entry(Kind.THINKING, text, events)
        elif (
            message.is_summary
            or part.synthetic
            or part.ignored
            or (message.is_user and (message.is_replay or message.has_text))
        ):
            self.emit_entry(Kind.META, text, events)
            if part.synthetic and (task_match := _BACKGROUND_RESULT.match(text)):
                self.emit_task_change(task_match[1], events, is_running=False)
                self.emit_turn_event(TurnOpened(), events)
        else:
            message.has_text = True
            if message.is_user:
                self.emit_user_message(text, events, is_typed=bool(part.metadata and part.metadata.oko_typed))
            else:
                self.emit_assistant_message(text, (), events)

    def _decode_tool_part(
        self,
        data: EventData,
        part: Part,
        state: records.ToolState,
        message_id: str,
        message: _MessageState,
        events: EventList,
    ) -> None:
        times, metadata = state.time or _NO_TIMES, state.metadata or _NO_METADATA
        # Pruning writes an earlier result again. In a fork or a snapshot, it is the result's only record.
        is_repeated = (
            times.compacted and self.messages and (message.is_completed or message_id not in self.messages)
        )
        if state.status == "pending" or is_repeated:
            return
        message.has_calls = True
        if part.call_id not in self.open_calls:
            self._set_time(times.start or data.time)
            call = ToolCall(part.call_id, part.tool, msgspec.json.decode(state.input))
            self.emit_assistant_message("", [call], events)
        if state.status == "running":
            return
        self._set_time(times.end or data.time)
        text = state.output or state.error or ""
        is_error = state.status == "error" or (part.tool == "bash" and metadata.exit != 0)
        message.was_denied |= state.status == "error" and text.endswith(_DENIAL_ERRORS)
        self.emit_tool_result(part.call_id, text, is_error, events, part.tool)
        if metadata.background is True and metadata.job_id and not is_error:
            self.emit_task_change(str(metadata.job_id), events, is_running=True)

    def _emit_usage(
        self, tokens: Tokens | None, cost: object, message: _MessageState, events: EventList
    ) -> None:
        if not tokens or self.copied:
            return
        cache = tokens.cache or CacheTokens()
        input_tokens, output_tokens, reasoning = tokens.input or 0, tokens.output or 0, tokens.reasoning or 0
        prompt_tokens = input_tokens + (cache.read or 0) + (cache.write or 0)
        if (tokens.total or 0) >= prompt_tokens + output_tokens + reasoning:
            output_tokens += reasoning  # earlier versions include it in the output
        if not (prompt_tokens or output_tokens):
            return
        message.has_usage = True
        usage = TokenUsage(input_tokens, output_tokens, cache.read or 0, cache.write or 0)
        recorded_cost = cost if isinstance(cost, int | float) else 0.0
        is_main_conversation = not (self.agent or message.is_summary)
        events.append(
            RequestUsage(
                self.at, self.model, usage, prompt_tokens, is_main_conversation, recorded_cost=recorded_cost
            )
        )
