"""The records of pi, and of OMP, its fork, which adds record types."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from oko.core.entries import Kind, parse_timestamp_or_none
from oko.core.transcripts.events import (
    ContextCompacted,
    PromptEntered,
    RequestUsage,
    SessionExited,
    SessionMetadata,
    TokenUsage,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.harness.decoding import (
    Content,
    Decoder,
    EventList,
    TokenCount,
    build_timer_event,
    extract_text,
    list_blocks,
    parse_milliseconds,
)

HEADLESS_RECORD_TYPE = "oko-headless"  # Oko's hook writes it before the prompt of a headless run
INTERACTIVE_RECORD_TYPE = "oko-interactive"  # written before a prompt typed in the terminal UI


class _CacheLifetimes(Struct, gc=False):
    ephemeral_1h: TokenCount | None = field(default=0, name="ephemeral1h")


class _PiUsage(Struct, rename="camel", gc=False):
    input: TokenCount | None = 0
    output: TokenCount | None = 0
    cache_read: TokenCount | None = 0
    cache_write: TokenCount | None = 0
    cache_write_1h: TokenCount | None = field(default=0, name="cacheWrite1h")  # pi's
    cache_lifetimes: _CacheLifetimes | None = field(default=None, name="cttl")  # OMP's
    cost: Any = None

    @property
    def normalized_usage(self) -> TokenUsage:
        cache_write = self.cache_write or 0
        one_hour_tokens = self.cache_lifetimes.ephemeral_1h if self.cache_lifetimes else self.cache_write_1h
        one_hour_tokens = min(one_hour_tokens or 0, cache_write)
        return TokenUsage(
            self.input or 0, self.output or 0, self.cache_read or 0, cache_write, one_hour_tokens
        )

    @property
    def recorded_cost(self) -> float:
        total_cost = self.cost.get("total") if isinstance(self.cost, dict) else None
        return total_cost if isinstance(total_cost, int | float) else 0.0


class _ToolDetails(Struct, gc=False):
    """The schema differs by tool, so no field's type can be relied on."""

    background: Any = field(default=None, name="async")
    jobs: Any = None
    # Of a skill invocation
    prompt: Any = None
    name: Any = None
    args: Any = None


_AnyDetails = _ToolDetails | list[msgspec.Raw] | str | float | bool | None


class _JobResult(Struct, gc=False):
    details: _AnyDetails = None


class _ScheduledPrompt(Struct, rename="camel", gc=False):
    due_at: Any = None


class _CustomData(Struct, gc=False):
    """The `data` of a `job_result`, a `scheduled_prompts` or an `INTERACTIVE_RECORD_TYPE` record."""

    result: _JobResult | None = None
    prompts: tuple[_ScheduledPrompt, ...] = ()
    timestamp: float | None = None


class _RichTextAtom(Struct, gc=False):
    type: str = ""


class _PiMessage(Struct, rename="camel", gc=False):
    role: str = ""
    content: Content = None
    attribution: str | None = None
    synthetic: bool | None = None
    model: str | None = None
    usage: _PiUsage | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool | None = None
    details: _AnyDetails = None
    custom_type: str | None = None
    command: str | None = None
    code: str | None = None
    output: str | None = None
    summary: str | None = None
    files: Any = None
    timestamp: Any = None
    rich_text: msgspec.Raw = msgspec.Raw(b"[]")


class _PiRecord(Struct, rename="camel", gc=False):
    type: str = ""
    timestamp: Any = None
    message: _PiMessage | None = None
    custom_type: str | None = None
    content: Content = None
    details: _AnyDetails = None
    summary: str | None = None
    cwd: str | None = None
    parent_session: str | None = None
    branched_from: str | None = None
    title: str | None = None
    name: str | None = None
    model: str | None = None
    model_id: str | None = None
    usage: _PiUsage | None = None
    attribution: str | None = None
    data: msgspec.Raw = msgspec.Raw(b"{}")


_decode_record = msgspec.json.Decoder(_PiRecord).decode
_decode_custom_data = msgspec.json.Decoder(_CustomData).decode
_decode_rich_text = msgspec.json.Decoder(list[str | _RichTextAtom]).decode

_STOP_REFUSAL_TYPES = ("session-stop-continuation", "oko-stop-refusal")
_SKILL_TAG = re.compile(r'<skill name="([^"]+)" location="')
_USAGE_MARKERS = (b'"usage"', b'"model_change"', b'"compaction"')
_SCHEDULE_TIMER_ID = "scheduled_prompts"
_TURN_ENDS = {"aborted": TurnEnd.INTERRUPTED, "error": TurnEnd.FAILED}


class PiDecoder(Decoder):
    message_types = frozenset({"message", "custom_message"})
    ignored_types = frozenset(
        {
            *("custom", "label", "mcp_tool_selection", "mode_change", "reset_boundary"),
            *("service_tier_change", "session_init", "thinking_level_change", "ttsr_injection"),
            *("context_edit", "credential_pin", "model_preset", "sampling_change"),
        }
    )

    forked_at: float | None = None  # while copied history may still follow
    typed_timestamp: float | None = None  # from the last `INTERACTIVE_RECORD_TYPE` record

    def may_affect_usage(self, line: bytes) -> bool:
        """The header, which marks a fork, precedes the first model."""
        return bool(not self.model or self.forked_at) or any(map(line.__contains__, _USAGE_MARKERS))

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        record = _decode_record(line)
        record_type = record.type
        self.set_timestamp(record.timestamp)
        if self.forked_at and (timestamp := parse_timestamp_or_none(self.at)):
            self.copied = timestamp < self.forked_at
            if not self.copied and record_type == "message":
                self.forked_at = None
        if record_type == "message":
            self._decode_message(record.message or _PiMessage(), output_events)
        elif record_type == "custom_message":
            self._decode_custom_message(record, extract_text(record.content), output_events)
        elif record_type in ("compaction", "branch_summary"):
            self.emit_entry(Kind.META, record.summary or "", output_events)
            self._emit_usage(record, output_events)
            if record_type == "compaction":
                self.emit_turn_event(ContextCompacted(), output_events)
        elif record_type in ("usage", "model_usage"):  # a request outside the conversation, as for a title
            self._emit_usage(record, output_events)
        elif record_type == "session":
            self._decode_header(record, output_events)
        elif record_type in ("title", "title_change", "session_info"):
            output_events.append(SessionMetadata(title=record.title or record.name))
        elif record_type == "model_change":
            self.update_model(record.model_id or (record.model or "").split("/", 1)[-1], output_events)
        elif record_type == "custom":
            self._decode_custom_record(record, output_events)
        else:
            self.skip_record(record_type, output_events)

    def _decode_custom_record(self, record: _PiRecord, events: EventList) -> None:
        with suppress(msgspec.ValidationError):  # an extension may use a `customType` for other data
            if record.custom_type == "session_exit":
                self.emit_turn_event(SessionExited(), events)
            elif record.custom_type == HEADLESS_RECORD_TYPE:
                self.is_next_headless = True
            elif record.custom_type == INTERACTIVE_RECORD_TYPE:
                self.typed_timestamp = _decode_custom_data(record.data).timestamp
            elif record.custom_type == "job_result":
                if result := _decode_custom_data(record.data).result:
                    self._emit_job_events(result.details, events)
            elif record.custom_type == _SCHEDULE_TIMER_ID:  # each record lists all the pending prompts
                prompts = _decode_custom_data(record.data).prompts
                due_times = filter(None, (parse_milliseconds(prompt.due_at) for prompt in prompts))
                self.emit_turn_event(
                    build_timer_event(_SCHEDULE_TIMER_ID, min(due_times, default=None)), events
                )

    def _decode_header(self, record: _PiRecord, events: EventList) -> None:
        events.append(SessionMetadata(cwd=record.cwd, title=record.title, model=record.model_id))
        parent = record.parent_session or record.branched_from
        if parent and self.agent and self.session not in parent:
            self.copied = True  # a fork copies its parent's sub-agent files too
        elif parent:  # also a sub-agent of `/tan`, which starts with a copy of the conversation
            self.forked_at = parse_timestamp_or_none(self.at)

    def _decode_message(self, message: _PiMessage, events: EventList) -> None:
        role = message.role
        if role == "assistant":
            self._decode_assistant_message(message, events)
            return
        text = extract_text(message.content)
        if role == "toolResult":
            self.emit_tool_result(
                message.tool_call_id, text, bool(message.is_error), events, message.tool_name
            )
            self._emit_job_events(message.details, events)
            self._emit_usage(message, events)
        elif role == "system":  # `content` is empty if it only declares prompt sections or tools
            self.emit_entry(Kind.META, text, events)
        elif role == "user" and not (self.agent or message.synthetic or message.attribution == "agent"):
            if not self.numbered and (prompt := _extract_typed_prompt(text)):
                events.append(PromptEntered(prompt))
            self.emit_user_message(text, events, is_typed=self._is_typed(message))
        elif role in ("custom", "hookMessage"):
            self._decode_custom_message(message, text, events)
        elif user_command := message.command or message.code:
            prefix = "!" if message.command else "$ "
            self.emit_entry(Kind.META, f"{prefix}{user_command}\n{message.output or ''}", events)
        elif isinstance(message.files, list):
            paths = (f"@{file.get('path')}" for file in message.files if isinstance(file, dict))
            self.emit_entry(Kind.META, " ".join(paths), events)
        elif role:
            self.emit_entry(Kind.META, text or message.summary or f"[{role}]", events)
        else:
            raise ValueError("its message has no role")

    def _is_typed(self, message: _PiMessage) -> bool:
        """pi writes the same records in its TUI, print, RPC and SDK modes. OMP adds only `richText`."""
        is_marked = self.typed_timestamp is not None and self.typed_timestamp == message.timestamp
        return is_marked or _is_from_composer(message.rich_text)

    def _decode_assistant_message(self, message: _PiMessage, events: EventList) -> None:
        blocks = list_blocks(message.content)
        self.emit_assistant_blocks(blocks, events)
        self.update_model(message.model, events)
        self._emit_usage(message, events, is_main_conversation=not self.agent)
        if message.stop_reason == "error":
            self.emit_entry(Kind.PROVIDER_FAILURE, message.error_message or "provider error", events)
        elif message.stop_reason == "aborted":
            self.emit_entry(Kind.META, message.error_message or "Interrupted", events)
        if turn_end := _TURN_ENDS.get(message.stop_reason or ""):
            self.emit_turn_event(TurnEnded(turn_end), events)
        elif message.stop_reason != "toolUse" and not any(block.type == "toolCall" for block in blocks):
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)

    def _emit_usage(
        self, record: _PiRecord | _PiMessage, events: EventList, *, is_main_conversation: bool = False
    ) -> None:
        if (usage := record.usage) and not self.copied:
            tokens, model = usage.normalized_usage, record.model or self.model
            events.append(
                RequestUsage(
                    self.at,
                    model,
                    tokens,
                    tokens.prompt_tokens,
                    is_main_conversation,
                    recorded_cost=usage.recorded_cost,
                )
            )

    def _decode_custom_message(self, message: _PiRecord | _PiMessage, text: str, events: EventList) -> None:
        custom_type, details = message.custom_type, message.details
        self.emit_entry(Kind.STOP_REFUSAL if custom_type in _STOP_REFUSAL_TYPES else Kind.META, text, events)
        if custom_type == "async-result":
            self._emit_job_events(details, events)
            self.emit_turn_event(TurnOpened(), events)
        elif custom_type == "skill-prompt" and message.attribution == "user":
            if isinstance(details, _ToolDetails) and details.name:
                prompt = details.prompt or f"/skill:{details.name} {details.args or ''}"
                events.append(PromptEntered(str(prompt)))
            self.emit_turn_event(TurnOpened(), events)

    def _emit_job_events(self, details: _AnyDetails, events: EventList) -> None:
        if not isinstance(details, _ToolDetails):
            return
        for job in (details.background, *(details.jobs if isinstance(details.jobs, list) else ())):
            if isinstance(job, dict):
                job_ids = job.get("jobIds")  # of a `task` call that started several sub-agents
                is_running = "running" in (job.get("state"), job.get("status"))
                for job_id in job_ids if isinstance(job_ids, list) else [job.get("jobId") or job.get("id")]:
                    if job_id:
                        self.emit_task_change(str(job_id), events, is_running=is_running)


def _is_from_composer(rich_text: msgspec.Raw) -> bool:
    """OMP stores `richText` for its composer's prompts, and for any other in which it parses a mention."""
    try:
        atom_types = [None if isinstance(atom, str) else atom.type for atom in _decode_rich_text(rich_text)]
    except msgspec.ValidationError:
        return False
    return set(atom_types) == {None} or "paste" in atom_types


def _extract_typed_prompt(text: str) -> str | None:
    """Returns the typed prompt if pi has prepended a skill's body or attached files to it."""
    if skill_match := _SKILL_TAG.match(text):
        return f"/skill:{skill_match[1]} {text.rpartition('</skill>')[2]}"
    return text.rpartition("</file>")[2] if text.startswith('<file name="') else None
