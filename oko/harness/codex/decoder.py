"""Codex's records. Most items are written twice: as a response item for the model, and as a UI event."""

import re
import zlib
from typing import Any
lazy import html  # its table of entities is slow to import

import msgspec
from msgspec import field

from oko.core.entries import Kind, ToolCall, parse_timestamp_or_none
from oko.core.eviction import evict_oldest_items
from oko.core.transcripts.events import (
    CallEnded,
    CommandEnded,
    ContextCompacted,
    LateCommit,
    PromptEntered,
    SessionMetadata,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.core.transcripts.tool_calls import get_command, may_commit, parse_commit_ids
from oko.harness.codex.records import CodexPayload, CodexRecord
from oko.harness.codex.usage_decoder import CodexUsageDecoder
from oko.harness.decoding import (
    MAX_OPEN_CALLS,
    ContentBlock,
    EventList,
    extract_text,
    has_too_many_values,
    list_blocks,
)

_decode_record = msgspec.json.Decoder(CodexRecord).decode
_decode_payload = msgspec.json.Decoder(CodexPayload).decode

_HARNESS_TEXT = re.compile(
    r"\s*(?:<(?:environment_context|user_instructions|turn_aborted|user_shell_command|subagent_notification"
    r"|hook_prompt|skill|user_action|goal_context|recommended_plugins)[ >]|# AGENTS\.md instructions"
    r"|Warning: (?:apply_patch was|The maximum number of unified)|Another language model started to solve)"
)
_HOOK_PROMPT = re.compile(r'<hook_prompt hook_run_id="stop:[^>]*>(.*)</hook_prompt>', re.DOTALL)
_IMAGE_TAG = re.compile(r"<image(?: [^>]*)?>|</image>")
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_RUNNING_PROCESS_PATTERN = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)
_UUID_V7_PATTERN = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
_CALL_TYPES = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_PROVIDER_CALL_TYPES = ("web_search_call", "image_generation_call")  # complete when written, with no result
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_LEGACY_ITEM_TYPES = frozenset({"message", "reasoning", *_CALL_TYPES, *_RESULT_TYPES})
_REQUEST_HEADING = "## My request for Codex:"  # context from an IDE precedes it
_COPY_WINDOW_SECONDS = 1.0
_MAX_REPORTED_FAILURES = 8
_USAGE_MARKERS = (b'"token_', b'"turn_context"', b'"compacted"', b'"thread_settings"')


class CodexDecoder(CodexUsageDecoder):
    starts_turn_after_task = False
    message_types = _LEGACY_ITEM_TYPES | {"response_item", "session_meta"}
    ignored_types = frozenset(
        {
            *("event_msg", "inter_agent_communication_metadata", "turn_context"),
            *("world_state", "response_item/additional_tools", "response_item/compaction"),
            *("response_item/compaction_summary", "response_item/ghost_snapshot"),
            *("dynamic_tools_updated", "realtime_item", "retained_context", "security_risk_score"),
            *("response_item/configuration_update", "response_item/context_compaction"),
        }
    )

    header_count: int = field(default=0, name="headers")
    forked_at: float | None = None  # while copied history may still follow
    first_own_ordinal: int | None = None
    in_copied_turn: bool = False
    unpaired: tuple[Kind, bool, int] | None = None  # the last message, until its duplicate is read
    failed_calls: set[str] = field(default_factory=set)  # before their result is written
    polls: dict[str, str] = field(default_factory=dict)  # the process of each open `write_stdin` call
    # The last calls and processes whose result reported a failure.
    reported_failures: tuple[str, ...] = field(default=(), name="told_failures")
    turn_failed: bool = False

    def may_affect_usage(self, line: bytes) -> bool:
        is_start_pending = not self.header_count or self.forked_at or self.inherits_total
        return bool(is_start_pending) or any(map(line.__contains__, _USAGE_MARKERS))

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        record = _decode_record(line)
        record_type, payload = record.type, record.payload
        if payload is None:
            self._decode_legacy_record(record, line, output_events)
            return
        self.set_timestamp(record.timestamp)
        if self.forked_at or self.first_own_ordinal:
            self._detect_copied_history(record, payload)
        if record_type == "response_item":
            self._decode_response_item(payload, output_events)
        elif record_type == "event_msg":
            self._decode_event(payload.item or payload, output_events)
        elif record_type == "turn_context":
            self.update_model(payload.model, output_events)
        elif record_type == "token_usage_record":
            if payload.usage:
                self.recorded_usage = payload.usage.normalized_usage
                self._emit_response_usage(payload, payload.usage, output_events)
        elif record_type == "session_meta":
            self._decode_header(payload, output_events)
        elif record_type == "compacted":
            self.emit_entry(Kind.META, str(payload.message or "Context compacted"), output_events)
            self.emit_turn_event(ContextCompacted(), output_events)
        elif record_type == "inter_agent_communication":
            self.emit_entry(Kind.META, extract_text(payload.content), output_events)
        else:
            self.skip_record(record_type, output_events)

    def _decode_legacy_record(self, record: CodexRecord, line: bytes, events: EventList) -> None:
        """Until September 2025 items had no envelope, and only the header had a timestamp."""
        if record.type in _LEGACY_ITEM_TYPES:
            item = _decode_payload(line)
            self.at = None
            self._decode_response_item(item, events)
            if item.role == "assistant":
                self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)
        elif record.type or not (record.record_type or record.id):
            self.skip_record(record.type, events)

    def _decode_header(self, header: CodexPayload, events: EventList) -> None:
        self.header_count += 1
        if self.header_count > 1:  # the parent's, in copied history
            return
        cwd = header.cwd if isinstance(header.cwd, str) else None
        events.append(SessionMetadata(cwd=cwd, version=header.cli_version))
        if header.source == "exec":
            self.is_next_headless = True
        self.inherits_total = header.history_base is not None
        self.first_own_ordinal = header.subagent_history_start_ordinal
        if header.forked_from_id and not self.first_own_ordinal:
            created_at = parse_timestamp_or_none(str(header.timestamp))
            self.forked_at = created_at or parse_timestamp_or_none(self.at)

    def _detect_copied_history(self, record: CodexRecord, payload: CodexPayload) -> None:
        if self.first_own_ordinal:
            self.copied = (record.ordinal or 0) < self.first_own_ordinal
            return
        # Some versions give copies the timestamp of the fork. A turn's id still encodes its start time.
        forked_at = self.forked_at or 0.0
        if started_at := _get_turn_start_time(payload):
            self.copied = self.in_copied_turn = started_at < forked_at
            if not self.copied:
                self.forked_at = None
        elif not self.in_copied_turn and (timestamp := parse_timestamp_or_none(self.at)):
            self.copied = timestamp < forked_at + (_COPY_WINDOW_SECONDS if self.header_count > 1 else 0.0)

    def _decode_response_item(self, item: CodexPayload, events: EventList) -> None:
        item_type = item.type
        if self.inherits_total and (item_type != "message" or item.role == "assistant"):
            self.inherits_total = item_type in ("configuration_update", "additional_tools")
        if item_type == "message":
            self._decode_message(item, events)
        elif item_type == "reasoning":
            self.emit_entry(Kind.THINKING, extract_text(item.summary) or extract_text(item.content), events)
        elif item_type in _CALL_TYPES or item_type in _PROVIDER_CALL_TYPES:
            self._decode_call(item, events)
        elif item_type in _RESULT_TYPES:
            self._decode_result(item, events)
        elif item_type == "agent_message":  # between a session and its sub-agent
            self.emit_entry(Kind.META, extract_text(item.content), events)
        else:
            self.skip_record(f"response_item/{item_type}", events)

    def _decode_message(self, message: CodexPayload, events: EventList) -> None:
        blocks = [
            block for block in list_blocks(message.content) if not _IMAGE_TAG.fullmatch(block.text or "")
        ]
        text = extract_text(blocks)
        passthrough = message.internal_chat_message_metadata_passthrough
        kinds = passthrough.content_item_kinds if passthrough else None
        if message.role == "assistant":
            self._emit_deduplicated_message(Kind.ASSISTANT, blocks, False, events)
        elif message.role != "user" or (self.agent and self.copied):  # the parent was sent those
            self.emit_entry(Kind.META, text, events)
        elif any(kind.startswith("user.") for kind in kinds) if kinds else not _HARNESS_TEXT.match(text):
            self._emit_deduplicated_message(Kind.USER, blocks, False, events)
        elif refusal := _HOOK_PROMPT.match(text):
            self.emit_entry(Kind.STOP_REFUSAL, html.unescape(refusal[1]), events)
        else:
            self.emit_entry(Kind.META, text, events)
            if text.startswith("<subagent_notification>"):
                report = _parse_embedded_json(text[text.find("{") : text.rfind("}") + 1])
                if isinstance(report, dict):
                    agent = report.get("agent_path") or report.get("agent_id")
                    self.emit_task_change(str(agent), events, is_running=False)

    def _emit_deduplicated_message(
        self, kind: Kind, blocks: list[ContentBlock], is_event: bool, events: EventList
    ) -> None:
        """The item or the event may come first, or be missing. Their text is equal; their images differ."""
        checksum = zlib.crc32("".join(block.text or "" for block in blocks).strip().encode())
        if self.unpaired == (kind, not is_event, checksum):
            self.unpaired = None
            return
        self.unpaired = (kind, is_event, checksum)
        if kind is Kind.USER:
            text = extract_text(blocks)
            if not self.numbered and _REQUEST_HEADING in text:
                events.append(PromptEntered(text.rpartition(_REQUEST_HEADING)[2]))
            self.emit_user_message(text, events)
        else:
            self.emit_assistant_message(extract_text(blocks), (), events)

    def _decode_call(self, item: CodexPayload, events: EventList) -> None:
        if isinstance(arguments := item.arguments, str):
            arguments = _parse_embedded_json(arguments)
        if arguments is None:
            arguments = item.input or item.action or item.revised_prompt or {}
        tool = item.name or item.type.removesuffix("_call")
        call = ToolCall(item.call_id or str(item.id or ""), tool, arguments)
        self.emit_assistant_message("", (call,), events)
        if item.type in _PROVIDER_CALL_TYPES:
            del self.open_calls[call.id]
            self.emit_turn_event(CallEnded(call.id), events)
        elif call.tool == "write_stdin" and isinstance(arguments, dict):
            self.polls[call.id] = str(arguments.get("session_id"))
            evict_oldest_items(MAX_OPEN_CALLS, self.polls)

    def _decode_result(self, item: CodexPayload, events: EventList) -> None:
        call_id = item.call_id or ""
        output = item.output
        text = extract_text(output.content if isinstance(output, ContentBlock) else output)
        has_failed = call_id in self.failed_calls
        self.failed_calls.discard(call_id)
        if text.startswith('{"output":') and isinstance(wrapped_output := _parse_embedded_json(text), dict):
            match wrapped_output:
                case {"output": str(text), "metadata": {"exit_code": code}}:
                    has_failed = has_failed or bool(code)
        preamble = text[:300].partition("Output:\n")[0]
        polled_process = self.polls.pop(call_id, None)
        if exit_match := _EXIT_CODE.search(preamble):
            has_failed = has_failed or exit_match[1] != "0"
            if polled_process:
                self.emit_task_change(polled_process, events, is_running=False)
        elif running_match := _RUNNING_PROCESS_PATTERN.search(preamble):
            self.emit_task_change(running_match[1], events, is_running=True)
        if has_failed:
            recent_failures = self.reported_failures[-_MAX_REPORTED_FAILURES:]
            self.reported_failures = (*recent_failures, polled_process or call_id)
        self._emit_sub_agent_events(self.open_calls.get(call_id, ("",))[0], text, events)
        self.emit_tool_result(item.call_id, text, has_failed or text.startswith("Script failed"), events)

    def _emit_sub_agent_events(self, tool: str, result: str, events: EventList) -> None:
        if tool in ("spawn_agent", "wait_agent", "wait"):
            match _parse_embedded_json(result):
                case {"agent_id": str(agent_id)}:
                    self.emit_task_change(agent_id, events, is_running=True)
                case {"status": dict(finished_agents)}:
                    for agent in finished_agents:
                        self.emit_task_change(agent, events, is_running=False)

    def _decode_event(self, event: CodexPayload, events: EventList) -> None:
        match event.type:
            case "token_count":
                if event.info:
                    self._decode_token_count(event, event.info, events)
                if self.is_usage_only and not self.copied:
                    self._emit_limits(event, events)
            case "thread_settings_applied" if event.thread_settings:
                tier = event.thread_settings.service_tier
                self.price_variant = "" if tier in (None, "default") else f"service_tier={tier}"
            case "raw_response_completed" if event.guardian and event.token_usage:  # an approval's review
                self._emit_response_usage(event, event.token_usage, events)
            case "user_message" | "agent_message":
                kind = Kind.USER if event.type == "user_message" else Kind.ASSISTANT
                self._emit_deduplicated_message(
                    kind, [ContentBlock("text", str(event.message or ""))], True, events
                )
            case "UserMessage" | "AgentMessage":
                kind = Kind.USER if event.type == "UserMessage" else Kind.ASSISTANT
                blocks = [block for block in list_blocks(event.content) if block.type != "skill"]
                self._emit_deduplicated_message(kind, blocks, True, events)
            case "CommandExecution" | "exec_command_end" | "FileChange" | "patch_apply_end" | "McpToolCall":
                self._decode_call_outcome(event, events)
            case "task_started" | "turn_started":
                self.turn_failed = False
                if event.turn_attribution and event.turn_attribution.turn_trigger == "exec":
                    # Also on a resume; older versions record this only in the header.
                    self.is_next_headless = True
                self.emit_turn_event(TurnOpened(), events)
            case "task_complete" | "turn_complete" | "error":
                self._end_turn(event, events)
            case "turn_aborted":
                self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)
            case "SubAgentActivity" | "sub_agent_activity" if event.kind != "interacted":
                self.emit_task_change(event.agent_thread_id or "", events, is_running=event.kind == "started")
            case "thread_name_updated":
                events.append(SessionMetadata(title=event.thread_name))

    def _end_turn(self, event: CodexPayload, events: EventList) -> None:
        error = event.error
        failure = error.get("message") if isinstance(error, dict) else error or event.message
        if failure and not self.turn_failed:
            self.turn_failed = True
            self.emit_entry(Kind.PROVIDER_FAILURE, str(failure), events)
        self.emit_turn_event(TurnEnded(TurnEnd.FAILED if self.turn_failed else TurnEnd.ANSWERED), events)

    def _decode_call_outcome(self, event: CodexPayload, events: EventList) -> None:
        """A result has no error flag; this event has. It is written when the command ends, however late."""
        if event.process_id:
            self.emit_task_change(str(event.process_id), events, is_running=False)
        if event.source == "user_shell":
            return
        has_failed = event.status in ("failed", "declined") or event.exit_code or event.success is False
        self._emit_late_commit(event, bool(has_failed), events)
        if event.exit_code is not None and (
            command := get_command(ToolCall("", "", {"command": event.command}))
        ):
            self.emit_turn_event(CommandEnded(command, event.exit_code != 0), events)
        if has_failed:
            self._record_failure(event, events)

    def _emit_late_commit(self, event: CodexPayload, has_failed: bool, events: EventList) -> None:
        is_awaited = any(may_have_committed for _, may_have_committed in self.open_calls.values())
        if not (is_awaited or self.copied) and may_commit(ToolCall("", "", {"command": event.command})):
            commit_ids = parse_commit_ids(event.aggregated_output or "")
            if commit_ids or not has_failed:
                events.append(LateCommit(self.at, commit_ids))

    def _record_failure(self, event: CodexPayload, events: EventList) -> None:
        call_id = event.call_id or str(event.id)
        if call_id in self.reported_failures or str(event.process_id) in self.reported_failures:
            return
        # A script's commands have ids of their own, and a process may end while it is being polled.
        scripts = [open_call for open_call, (tool, _) in self.open_calls.items() if tool == "exec"]
        polls = [poll for poll, process in self.polls.items() if process == str(event.process_id)]
        if candidate_calls := [call_id] if call_id in self.open_calls else polls or scripts:
            self.failed_calls.add(candidate_calls[-1])
        elif event.type in ("CommandExecution", "exec_command_end"):
            text = f"Process exited with code {event.exit_code}\nOutput:\n{event.aggregated_output or ''}"
            self.emit_tool_result(call_id, text, True, events, "exec_command")


def _get_turn_start_time(payload: CodexPayload) -> float | None:
    if uuid_match := _UUID_V7_PATTERN.match(payload.turn_id or ""):
        return int(uuid_match[1] + uuid_match[2], 16) / 1000
    if payload.type == "task_started" and type(payload.started_at) is int and 0 < payload.started_at < 2**53:
        return payload.started_at + 0.999  # it is rounded down
    return None


def _parse_embedded_json(text: str) -> Any:
    """Returns the JSON value in `text`, or `text` itself if it cannot be decoded."""
    try:
        return text if has_too_many_values(json := text.encode()) else msgspec.json.decode(json)
    except ValueError, RecursionError:
        return text
