"""Claude Code's records, from version 1.0 on."""

import re
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, field

from oko.core.entries import Entry, Kind
from oko.core.eviction import evict_oldest_items
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import (
    ContextCompacted,
    PromptEntered,
    ReplayedMessage,
    RequestUsage,
    ResponseStarted,
    SessionExited,
    SessionMetadata,
    TokenUsage,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.core.transcripts.replays import ReplayDetector
from oko.harness.claude.records import (
    ClaudeUsage,
    ToolUseResult,
    decode_fired_timer,
    decode_notifications,
    decode_task_events,
)
from oko.harness.decoding import Content, ContentBlock, Decoder, EventList, extract_text, list_blocks

PLUGIN_NAME = "oko"


class _ClaudeMessage(Struct, gc=False):
    content: Content = None
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class _Origin(Struct, gc=False):
    kind: str | None = None
    name: str | None = None

    @property
    def is_user(self) -> bool:
        """True for a message typed or sent through Oko's channel; the deliveries record its sender."""
        return self.kind == "human" or (self.kind == "plugin" and self.name == PLUGIN_NAME)


class _Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    prompt: Content = None
    content: Any = None
    origin: _Origin | None = None
    command_mode: str | None = None
    is_meta: bool | None = None


class _ClaudeRecord(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    timestamp: Any = None
    cwd: str | None = None
    version: str | None = None
    message: _ClaudeMessage | None = None
    content: Content = None
    attachment: _Attachment | None = None
    tool_use_result: ToolUseResult | list[msgspec.Raw] | str | float | bool | None = None
    origin: _Origin | None = None
    is_meta: bool | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    is_aborted_mid_stream: bool | None = None
    agent_id: str | None = None
    session_id: str | None = None
    written_in: str | None = field(default=None, name="session_id")
    forked_from: Any = None
    entrypoint: str | None = None
    prompt_source: str | None = None
    prompt_id: str | None = None
    turn_prompt_id: str | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    uuid: str | None = None
    leaf_uuid: str | None = None
    task_id: Any = None
    task_kind: Any = None


_decode_record = msgspec.json.Decoder(_ClaudeRecord).decode

_HARNESS_TEXT = re.compile(
    r"\s*(?:<(?:system-reminder|local-command-\w+|command-(?:name|message|args)|bash-(?:input|stdout|stderr)"
    r"|task-notification|bash-notification|ide_\w+|user-prompt-submit-hook|teammate-message)[ >]"
    r"|Caveat: The messages below were generated|This session is being continued from a previous)"
)
_PASTE_TAG = re.compile(r'(?:\n\n)?<pasted_content id="(\w+)">\n|\n</pasted_content id="(\w+)">\n?')
_COMMAND_NAME = re.compile(r"<command-name>/?([^<]*)</command-name>")
_NOTIFICATION_TAGS = ("<task-notification>", "<bash-notification>")
_INTERRUPT_PREFIX = "[Request interrupted by user"
_STOP_REFUSAL_PREFIX = "Stop hook feedback:"
_TITLE_RANKS = {"summary": 1, "ai-title": 2, "custom-title": 3}
_MAX_COUNTED_RESPONSES = 16
_MAX_PENDING_SUMMARIES = 16
_SUBTYPE_SEARCH_BYTES = 2048  # only short fields precede `subtype`


class ClaudeDecoder(Decoder):
    message_types = frozenset({"user", "assistant"})
    ignored_types = frozenset(
        {
            *("agent-color", "agent-name", "agent-setting", "api-request", "api-request-blob"),
            *("api-request-route", "api-request-shape", "atis-latch", "attachment", "attribution-snapshot"),
            *("bridge-session", "call-started", "content-replacement", "declined-call", "frame-link"),
            *("file-history-delta", "file-history-snapshot", "last-prompt", "mode", "permission-mode"),
            *("pr-link", "progress", "queue-operation", "relocated", "result", "started", "tag"),
            *("tools-used", "worktree-state", "api-request-resumed", "artifact-autoreact-ledger"),
            *("artifact-comment-monitor", "data-flow-incomplete", "data-flow-records"),
            *("denial-counts", "derived-from", "dev-mods", "ended-by-model", "failed", "fork-context-ref"),
            *("fork-request", "history-suppression", "host-row", "hybrid-organization", "isolation-latch"),
            *("launched", "memory-mode", "observer-ref", "repl-mode", "session-owner", "session-rules"),
        }
    )

    tool_categories: ClassVar = {"Workflow": CallCategory.DELEGATE, "SendMessage": CallCategory.DELEGATE}
    sets_timers_by_calls = True

    cwd: str | None = None
    version: str | None = None
    pending_command: str | None = None  # a slash command, until it is known whether it started a turn
    title_rank: int = 0
    last_uuid: str | None = None
    # By the uuid of the last record summarised. Old versions put other sessions' summaries in a file too.
    summaries: dict[str, str | None] = field(default_factory=dict)
    has_own_response: bool = field(default=False, name="own_seen")  # copied history comes first, if at all
    marks_copies: bool = False  # some versions set `forkedFrom` on each copied record
    # Each block of a response repeats its cumulative usage.
    usage_by_response: dict[str, TokenUsage] = field(default_factory=dict, name="counted")

    def may_affect_usage(self, line: bytes) -> bool:
        """Until the session's first own response, any record can mark copied history."""
        return (
            not self.has_own_response
            or b'"usage"' in line
            or line.find(b'"compact_boundary"', 0, _SUBTYPE_SEARCH_BYTES) >= 0
        )

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        record = _decode_record(line)
        record_type = record.type
        if record_type in ("assistant", "user", "system", "attachment"):
            if self._is_replayed(record):
                self._number_replayed_message(record, output_events)
                return
            self._update_metadata(record, output_events)
            if record.is_sidechain and not self.agent:  # before 2.0, sub-agents wrote to their parent's file
                self._decode_sidechain_record(record, output_events)
            else:
                self._decode_conversation_record(record, output_events)
        elif record_type == "summary" and record.leaf_uuid not in (None, self.last_uuid):
            if len(self.summaries) < _MAX_PENDING_SUMMARIES and not self.is_usage_only:
                self.summaries[record.leaf_uuid or ""] = record.summary
        elif record_type in _TITLE_RANKS:
            self._update_title(
                record_type, record.custom_title or record.ai_title or record.summary, output_events
            )
        elif record_type in ("cost-state", "continued-in"):  # the latter names the session that continues it
            output_events.append(SessionExited())
        else:
            self.skip_record(record_type, output_events)

    def _is_replayed(self, record: _ClaudeRecord) -> bool:
        """A compaction or a resume can append earlier records again, with their `uuid` and `timestamp`."""
        if not (record.uuid and isinstance(record.timestamp, str) and record.timestamp[:1].isdigit()):
            return False
        if self.replay_detector is None:
            self.replay_detector = ReplayDetector()
        return not self.replay_detector.add_record(record.uuid, record.timestamp)

    def _number_replayed_message(self, record: _ClaudeRecord, output_events: EventList) -> None:
        if record.type in ("user", "attachment") and not record.is_sidechain:
            events: EventList = []
            self.set_timestamp(record.timestamp)
            self._decode_conversation_record(record, events)
            self.pending_command = None
            output_events += (
                ReplayedMessage(event) for event in events if type(event) is Entry and event.number
            )

    def _update_title(self, record_type: str, title: str | None, events: EventList) -> None:
        if _TITLE_RANKS[record_type] >= self.title_rank:
            self.title_rank = _TITLE_RANKS[record_type]
            events.append(SessionMetadata(title=title))

    def _update_metadata(self, record: _ClaudeRecord, events: EventList) -> None:
        self.last_uuid = record.uuid
        if record.uuid in self.summaries:
            self._update_title("summary", self.summaries.pop(record.uuid), events)
        self.set_timestamp(record.timestamp)
        if not self.has_own_response:
            self._detect_copied_history(record)
        if record.version != self.version or not self.cwd:
            # Later records follow the shell's `cd`; the first has the session's initial directory.
            self.cwd, self.version = self.cwd or record.cwd, record.version
            events.append(SessionMetadata(cwd=self.cwd, version=self.version))

    def _detect_copied_history(self, record: _ClaudeRecord) -> None:
        """A fork's copies get its `sessionId` and `promptId`, but keep `session_id` and `turnPromptId`.

        `session_id` alone proves nothing: after `/clear` it still refers to the previous session.
        """
        if record.forked_from:
            self.copied = self.marks_copies = True
        elif record.prompt_id and record.turn_prompt_id:
            self.copied = record.prompt_id != record.turn_prompt_id
        elif self.marks_copies or (record.written_in and record.written_in == record.session_id):
            self.copied = False
        elif record.written_in and record.is_compact_summary and not self.numbered:
            self.copied = True  # a summary of records that are not in this file
        self.has_own_response = record.type == "assistant" and not self.copied

    def _decode_sidechain_record(self, record: _ClaudeRecord, events: EventList) -> None:
        self.agent = record.agent_id or "sidechain"
        try:
            self._decode_conversation_record(record, events)
        finally:
            self.agent = None

    def _decode_conversation_record(self, record: _ClaudeRecord, events: EventList) -> None:
        if record.type == "system":
            self._decode_system_record(record, events)
        elif record.type == "attachment":
            self._decode_attachment(record, record.attachment or _Attachment(), events)
        elif not record.message:
            raise ValueError(f"a record of type {record.type} has no message")
        elif record.type == "assistant":
            self._decode_assistant_message(record, record.message, events)
        else:
            self._decode_user_message(record, record.message.content, events)

    def _decode_assistant_message(
        self, record: _ClaudeRecord, message: _ClaudeMessage, events: EventList
    ) -> None:
        blocks = list_blocks(message.content)
        if record.is_api_error_message:
            self.emit_entry(Kind.PROVIDER_FAILURE, extract_text(blocks) or "API error", events)
            self.emit_turn_event(TurnEnded(TurnEnd.FAILED), events)
            return
        if message.model == "<synthetic>":  # such as "No response requested."
            self.emit_entry(Kind.META, extract_text(blocks), events)
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)
            return
        self.emit_assistant_blocks(blocks, events)
        if not self.agent:
            if self.pending_command:
                events.append(PromptEntered(self.pending_command))
                self.pending_command = None
            self.update_model(message.model, events)
        if message.usage and not self.copied:
            self._emit_usage(message, message.usage, events)
        # Old versions leave `stop_reason` empty. Then text ends the turn, and a later call reopens it.
        ends_with_text = not blocks or blocks[-1].type == "text"
        is_turn_continuing = message.stop_reason in ("tool_use", "pause_turn") or record.is_aborted_mid_stream
        if ends_with_text and not is_turn_continuing:
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)

    def _emit_usage(self, message: _ClaudeMessage, usage: ClaudeUsage, events: EventList) -> None:
        response_id = message.id
        if response_id and response_id not in self.usage_by_response:
            events.append(ResponseStarted(response_id, bool(self.agent)))
        variant = "speed=fast" if usage.speed == "fast" else ""
        for index, part in enumerate((usage, *usage.list_separate_iterations())):
            tokens = part.normalized_usage
            prompt_tokens = part.get_last_prompt_tokens() or tokens.prompt_tokens
            if response_id:
                part_id = f"{response_id}/{index}" if index else response_id
                previous_tokens, self.usage_by_response[part_id] = self.usage_by_response.get(part_id), tokens
                if tokens == previous_tokens:
                    continue
                tokens = tokens.subtract_usage(previous_tokens) if previous_tokens else tokens
            model, is_main_conversation = part.model or message.model, not (index or self.agent)
            events.append(
                RequestUsage(
                    self.at, model, tokens, prompt_tokens, is_main_conversation, response_id, variant
                )
            )
        evict_oldest_items(_MAX_COUNTED_RESPONSES, self.usage_by_response)

    def _decode_user_message(self, record: _ClaudeRecord, content: Content, events: EventList) -> None:
        text_blocks: list[ContentBlock] = []
        for block in list_blocks(content):
            if block.type == "tool_result":
                self.emit_result_block(block, events)
            else:
                text_blocks.append(block)
        if isinstance(record.tool_use_result, ToolUseResult):
            for event in decode_task_events(record.tool_use_result, self.at):
                self.emit_turn_event(event, events)
        if text_blocks:
            is_meta = bool(record.is_meta or record.is_compact_summary)
            self._decode_user_text(record, text_blocks, record.origin, is_meta, events)

    def _decode_user_text(
        self,
        record: _ClaudeRecord,
        blocks: list[ContentBlock],
        origin: _Origin | None,
        is_meta: bool,
        events: EventList,
    ) -> None:
        is_from_user = origin is not None and origin.is_user
        if len(blocks) > 1:  # an IDE puts its own blocks before the operator's
            for block in blocks:
                if _HARNESS_TEXT.match(block.text or ""):
                    self.emit_entry(Kind.META, block.text or "", events)
            blocks = [block for block in blocks if not _HARNESS_TEXT.match(block.text or "")]
        text = extract_text(blocks)
        if not is_from_user and text.startswith(_STOP_REFUSAL_PREFIX):
            hook_feedback = text.removeprefix(_STOP_REFUSAL_PREFIX).lstrip("\n")
            self.emit_entry(Kind.STOP_REFUSAL, hook_feedback or text, events)
        elif not is_from_user and text.startswith(_INTERRUPT_PREFIX):
            self.emit_entry(Kind.META, text, events)
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)
        elif self.agent or is_meta or (not is_from_user and (origin or _HARNESS_TEXT.match(text))):
            self.emit_entry(Kind.META, text, events)
            self._track_command(text)
            if text.startswith(_NOTIFICATION_TAGS) or (origin and origin.kind == "task-notification"):
                for event in decode_notifications(text):
                    self.emit_turn_event(event, events)
                self.emit_turn_event(TurnOpened(), events)
        elif blocks:
            # `claude -p` is "sdk-cli". An editor's panel, where a person types, has another entry point.
            if (record.entrypoint or "").startswith("sdk-") and record.prompt_source in (None, "sdk"):
                self.is_next_headless = True
            if command := _parse_command(text):
                events.append(PromptEntered(command))
            self.pending_command = None
            self.emit_user_message(_strip_paste_tags(text), events)

    def _track_command(self, text: str) -> None:
        """A local command, such as `/model`, prints its output and starts no turn."""
        if text.startswith(("<local-command-stdout>", "<local-command-stderr>")):
            self.pending_command = None
        elif not (self.agent or self.is_usage_only) and (command := _parse_command(text)):
            self.pending_command = command

    def _decode_attachment(self, record: _ClaudeRecord, attachment: _Attachment, events: EventList) -> None:
        if attachment.type == "queued_command":  # the only record of what was typed during a call
            is_meta = bool(attachment.is_meta) or attachment.command_mode not in (None, "prompt")
            self._decode_user_text(record, list_blocks(attachment.prompt), attachment.origin, is_meta, events)
        elif attachment.type == "hook_additional_context":
            texts = attachment.content if isinstance(attachment.content, list) else [attachment.content or ""]
            self.emit_entry(Kind.META, "\n".join(map(str, texts)), events)

    def _decode_system_record(self, record: _ClaudeRecord, events: EventList) -> None:
        self.emit_entry(Kind.META, extract_text(record.content), events)
        if record.subtype == "local_command":
            self.pending_command = None
        if record.subtype == "scheduled_task_fire":
            self.emit_turn_event(decode_fired_timer(record.task_id, record.task_kind), events)
        if record.subtype == "compact_boundary":
            self.emit_turn_event(ContextCompacted(), events)
        if record.subtype == "turn_duration":
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)


def _parse_command(text: str) -> str | None:
    """Returns the start of `/name arguments` if `text` is the record of a slash command."""
    if not (text.startswith("<command-") and (name := _COMMAND_NAME.search(text, 0, 1000))):
        return None
    arguments = text[:4000].partition("<command-args>")[2].partition("</command-args>")[0]
    return f"/{name[1]} {_strip_paste_tags(arguments)}"


def _strip_paste_tags(text: str) -> str:
    """Returns `text` as it was pasted. Text before or after a paste stays on a separate line."""
    if "<pasted_content" not in text:
        return text
    parts: list[str] = []
    position = 0
    open_tags: dict[str, re.Match[str]] = {}
    for tag in _PASTE_TAG.finditer(text):
        if tag[1]:
            open_tags.setdefault(tag[1], tag)
        elif start := open_tags.get(tag[2]):
            parts += (text[position : start.start()], text[start.end() : tag.start()])
            position, open_tags = tag.end(), {}
    return "\n".join(part for part in (*parts, text[position:]) if part.strip())
