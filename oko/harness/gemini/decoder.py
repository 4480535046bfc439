"""Gemini CLI's records.

A message is appended again, whole, at each change, so each of its parts is emitted at its first occurrence.
A message that a later record removes from the model's history stays an entry: it was sent or received.
"""

import re
from typing import ClassVar

from oko.core.entries import Kind, ToolCall, parse_timestamp_or_none
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import (
    CallEnded,
    CommandEnded,
    ContextCompacted,
    PromptEntered,
    RequestUsage,
    ResponseStarted,
    SessionMetadata,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.core.transcripts.replays import ReplayDetector
from oko.core.transcripts.tool_calls import get_command
from oko.harness.decoding import Decoder, EventList
from oko.harness.gemini import records
from oko.harness.gemini.records import CallRecord, MetadataUpdate, Record
from oko.harness.gemini.rules_filter import format_heading

FINAL_STATUSES = frozenset({"success", "error", "cancelled"})
_INTERRUPT_TEXTS = ("Request cancelled.", "User cancelled the request.")
_FAILURE_PREFIXES = ("[API Error", "The model re", "Model re", "Model stream", "Invalid stream")

_TIME_UPDATE_PREFIX = b'{"$set":{"lastUpdated":"'
_TIME_UPDATE_BYTES = 52  # of such a line with no other key
_USAGE_MARKERS = (b'"tokens"', b'"sessionId"', b"<state_snapshot>")
_MAX_COPY_INTERVAL_SECONDS = 5.0  # copies are written in one synchronous loop
_WORKING_DIRECTORY = re.compile(
    r"(?:(?:Workspace Directories:\*\*|following directories:)\n  - |working in the directory: )(.+)"
)
_RESET_DELAY = re.compile(r"(?:reset after|retry in) ((?:\d+(?:\.\d+)?[hms])+)\b")


class GeminiDecoder(Decoder):
    message_types = frozenset({"user", "gemini"})
    tool_categories: ClassVar = {
        **dict.fromkeys(("replace", "write_file"), CallCategory.EDIT),
        **dict.fromkeys(
            ("invoke_agent", "delegate_to_agent", "codebase_investigator"), CallCategory.DELEGATE
        ),
        **dict.fromkeys(("ask_user", "exit_plan_mode"), CallCategory.ASK),
        **dict.fromkeys(("read_background_output", "list_background_processes"), CallCategory.POLL),
    }
    starts_turn_after_task = False

    started_at: float = 0.0  # an imported session starts with older messages
    has_context: bool = False
    is_reloaded: bool = False  # the previous record marks a resume or a compaction
    last_copy_at: float | None = None  # set while the history is being copied under new ids
    is_interactive: bool | None = None  # as Oko's hook reported for the current process

    def may_affect_usage(self, line: bytes) -> bool:
        return self.is_reloaded or any(map(line.__contains__, _USAGE_MARKERS))

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        if len(line) == _TIME_UPDATE_BYTES and line.startswith(_TIME_UPDATE_PREFIX):
            self.is_reloaded = False
            return
        record = records.parse_record(line)
        is_reloaded, self.is_reloaded = self.is_reloaded, False
        if record.id and record.type:
            self._decode_message(record, is_reloaded, output_events)
        elif record.update:
            self._apply_update(record.update, output_events)
        elif record.patch or record.rewind_target:
            self.last_copy_at = None
        elif record.session_id:
            self.set_timestamp(record.start_time)
            self.started_at = parse_timestamp_or_none(self.at) or 0.0
            self._update_title(record.summary, output_events)
            if record.project_root:
                output_events.append(SessionMetadata(cwd=record.project_root))
        else:
            self.skip_record(record.type, output_events)

    def _apply_update(self, update: MetadataUpdate, events: EventList) -> None:
        self._update_title(update.summary, events)
        if update.session_id:
            self.is_reloaded, self.is_interactive, self.last_copy_at = True, None, None
        if update.messages is not None:
            self.last_copy_at = None
            for message in map(records.parse_record, update.messages[:2]):
                text = "".join(records.list_texts(message.content)[:1])
                if text.startswith(records.SESSION_CONTEXT_TAG):
                    self._read_context(text, events)

    def _update_title(self, title: str | None, events: EventList) -> None:
        if title and not self.agent:  # a sub-agent's summary is its result
            events.append(SessionMetadata(title=title))

    def _is_first_occurrence(self, record: Record, part_name: str = "") -> bool:
        if self.replay_detector is None:
            self.replay_detector = ReplayDetector()
        return self.replay_detector.add_record(record.id + part_name, str(record.timestamp))

    def _decode_message(self, record: Record, is_reloaded: bool, events: EventList) -> None:
        self.set_timestamp(record.timestamp)
        timestamp = parse_timestamp_or_none(self.at) or self.started_at
        if record.id.startswith("import-"):
            self.copied = True
        elif self.copied:
            self.copied = timestamp < self.started_at
        if self.last_copy_at is not None:
            is_copy = not record.model and abs(timestamp - self.last_copy_at) < _MAX_COPY_INTERVAL_SECONDS
            self.last_copy_at = timestamp if is_copy else None
            if is_copy:
                return
        if record.type == "gemini":
            self._decode_response(record, timestamp, events)
        elif record.type == "user":
            if self._is_first_occurrence(record):
                self._decode_user_record(record, is_reloaded, timestamp, events)
        elif record.type not in ("info", "warning", "error"):
            self.skip_record(record.type, events)
        elif self._is_first_occurrence(record):
            self._decode_notice("\n".join(records.list_texts(record.content)), record.type == "error", events)

    def _decode_notice(self, text: str, is_error: bool, events: EventList) -> None:
        if is_error and text.startswith(_FAILURE_PREFIXES):
            # The suffix is in the form that `oko.core.usage_limits` parses.
            suffix = f" (resets in {match[1]})" if (match := _RESET_DELAY.search(text)) else ""
            self.emit_entry(Kind.PROVIDER_FAILURE, text + suffix, events)
            self.emit_turn_event(TurnEnded(TurnEnd.FAILED), events)
            return
        self.emit_entry(Kind.META, text, events)
        if text in _INTERRUPT_TEXTS or text.startswith("Agent execution stopped"):
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)

    def _decode_user_record(
        self, record: Record, is_reloaded: bool, timestamp: float, events: EventList
    ) -> None:
        if any(part.function_response for part in records.list_parts(record.content)):
            return  # its call's record has the result
        texts = records.list_texts(record.content)
        text = "".join(texts)
        if is_reloaded and text.lstrip("`xml \n").startswith(records.SUMMARY_PREFIXES):
            self.last_copy_at = timestamp
            self.emit_entry(Kind.META, text, events)
            self.emit_turn_event(ContextCompacted(), events)
        elif text.startswith(records.SESSION_CONTEXT_TAG) and self.has_context:
            self.last_copy_at = timestamp  # of a history that is truncated, or restored from a checkpoint
        elif self.agent or (text.startswith(records.CONTEXT_PREFIXES) and not _split_headless_prompt(text)):
            self._read_context(text, events)
            self.emit_entry(Kind.META, text, events)
        elif text.startswith(records.PROMPT_PREFIXES) or (
            text == "Please continue." and record.display_content
        ):
            self.emit_entry(Kind.META, text, events)
            self.emit_turn_event(TurnOpened(), events)
        elif texts:
            self._decode_prompt(record, texts, events)

    def _read_context(self, text: str, events: EventList) -> None:
        if not self.has_context and not self.agent and "We are setting up the context" in text[:100]:
            self.has_context = True
            if directory_match := _WORKING_DIRECTORY.search(text):
                events.append(SessionMetadata(cwd=directory_match[1]))

    def _decode_prompt(self, record: Record, texts: list[str], events: EventList) -> None:
        hook_context = texts.pop() if texts[1:] and texts[-1].startswith(records.HOOK_CONTEXT_TAG) else ""
        for is_interactive in (True, False) if hook_context else ():
            if format_heading(self.session, is_interactive=is_interactive) in hook_context:
                self.is_interactive = is_interactive
        text = "\n".join(texts)
        typed_text = "\n".join(records.list_texts(record.display_content)) if record.display_content else text
        if typed_text.strip() == text.strip():
            typed_text = text
        if typed_text != text and typed_text.startswith("/"):  # a custom command
            events.append(PromptEntered(typed_text))
            self.emit_entry(Kind.META, text, events)
            self.emit_turn_event(TurnOpened(), events)
        elif typed_text != text and not _is_expansion(text, typed_text):
            self.emit_entry(Kind.STOP_REFUSAL, text, events)  # `displayContent` repeats the turn's input
        else:
            headless_prompt = _split_headless_prompt(typed_text)
            self.is_next_headless = bool(headless_prompt) or self.is_interactive is False
            self.emit_user_message(headless_prompt or typed_text, events, is_typed=bool(self.is_interactive))
            if typed_text != text:
                self.emit_entry(Kind.META, text, events)
        self.emit_entry(Kind.META, hook_context, events)

    def _decode_response(self, record: Record, timestamp: float, events: EventList) -> None:
        """No record marks the end of a turn: text ends it, and a call that is added later reopens it."""
        if isinstance(record.content, list) and record.thoughts is None and not record.model:
            self.last_copy_at = timestamp  # after a summary that was not recognised
            return
        if not self.is_usage_only:
            self._emit_content(record, events)
        if not self.agent:
            self.update_model(record.model, events)
        if record.tokens and not self.copied and self._is_first_occurrence(record, "tokens"):
            tokens, model = record.tokens.normalized_usage, record.model or self.model
            events.append(ResponseStarted(record.id, bool(self.agent)))
            events.append(
                RequestUsage(
                    str(record.timestamp), model, tokens, tokens.prompt_tokens, not self.agent, record.id
                )
            )

    def _emit_content(self, record: Record, events: EventList) -> None:
        calls = record.tool_calls or ()
        text = ""
        if self._is_first_occurrence(record):
            thoughts = (
                f"{thought.subject or ''}\n{thought.description or ''}" for thought in record.thoughts or ()
            )
            self.emit_entry(Kind.THINKING, "\n\n".join(map(str.strip, thoughts)), events)
            text = "".join(records.list_texts(record.content))
            if (
                isinstance(record.content, list) and not record.model
            ):  # a placeholder that Gemini CLI inserted
                self.emit_entry(Kind.META, text, events)
                return
        new_calls = [
            ToolCall(call.id, call.name, call.args)
            for call in calls
            if self._is_first_occurrence(record, f"call {call.id}")
        ]
        self.emit_assistant_message(text, new_calls, events)
        if text and not calls:
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)
        for call in calls:
            if call.status in FINAL_STATUSES and self._is_first_occurrence(record, f"result {call.id}"):
                self._emit_result(call, events)

    def _emit_result(self, call: CallRecord, events: EventList) -> None:
        self.set_timestamp(call.timestamp or self.at)
        text, has_failed = records.extract_result_text(call), None
        if call.status == "cancelled":
            events.append(CallEnded(call.id))  # so that its duration is no sample
        elif call.name == records.SHELL_TOOL and (has_failed := records.has_command_failed(text)) is not None:
            command = get_command(ToolCall(call.id, call.name, call.args))
            self.emit_turn_event(CommandEnded(command or "", has_failed), events)
        self.emit_tool_result(call.id, text, bool(has_failed) or call.status != "success", events, call.name)


def _split_headless_prompt(text: str) -> str:
    """Only a headless run joins the context of a `SessionStart` hook and its prompt in one text."""
    return text.partition("</hook_context>\n\n")[2] if text.startswith(records.HOOK_CONTEXT_TAG) else ""


def _is_expansion(text: str, typed_text: str) -> bool:
    """Whether `text` is `typed_text` with its `@path` mentions resolved."""
    prefix, mention_sign, _ = typed_text.partition("@")
    return bool(mention_sign) and mention_sign in text and text.startswith(prefix.strip())
