"""Copilot CLI's records. Its sub-agents write to the session's file."""

import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import field

from oko.core.entries import Kind, ToolCall, parse_timestamp_or_none
from oko.core.eviction import evict_oldest_items
from oko.core.fingerprints import compute_fingerprint
from oko.core.screen_state import DialogKind
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import (
    CallEnded,
    DialogClosed,
    DialogOpened,
    RunModeReported,
    SessionExited,
    SessionMetadata,
    TurnEnd,
    TurnEnded,
    TurnOpened,
)
from oko.core.transcripts.tool_calls import get_command
from oko.harness.copilot import records
from oko.harness.copilot.legacy import emit_legacy_session
from oko.harness.copilot.shells import ShellTracker, parse_exit_status
from oko.harness.copilot.usage_decoder import CopilotUsageDecoder
from oko.harness.decoding import MAX_OPEN_CALLS, EventList, build_timer_event, parse_milliseconds

_decode_record = msgspec.json.Decoder(records.Record).decode

_DIALOG_TOOLS = {"ask_user": DialogKind.QUESTION, "exit_plan_mode": DialogKind.PLAN}
_SUBJECT_KEYS = ("fullCommandText", "fileName", "paths", "path", "url", "toolName", "fact", "extensionName")
_IGNORED_PREFIXES = ("model.", "permission.", "session.fusion_", "assistant.fusion_", "session.canvas.")
_USAGE_TYPES = re.compile(
    rb'"session\.(?:usage_record|start|resume|model_change|shutdown|compaction_complete)"'
)
_TYPE_PREFIX = b'{"type":"'
_TYPE_SEARCH_BYTES = 64
_HEADLESS_PROMPT = "running in non-interactive mode"
_MODE_SEARCH_LENGTH = 1000
_TRUST_NOTICE = re.compile(r"Folder (.+) has been added to trusted folders\.")


class CopilotDecoder(CopilotUsageDecoder):
    message_types = frozenset({"user.message", "assistant.message", "tool.execution_complete"})
    ignored_types = frozenset(
        {
            *("hook.start", "tool.execution_start", "tool_search.activated", "human_response.recorded"),
            *("external_tool.requested", "external_tool.completed", "mcp.oauth_recovery_completed"),
            *("skill.context_delivered", "skill.context_delivered_ref", "skill.invoked_ref"),
            *("subagent.configured", "subagent.selected", "subagent.deselected", "instruction.update"),
            *(f"custom_agent.{name}" for name in ("started", "completed", "failed", "selected")),
            *("session.auto_mode_resolved", "session.autopilot_objective_changed", "session.binary_asset"),
            *("session.compaction_start", "session.completion_receipt", "session.context_changed"),
            *("session.handoff", "session.mode_changed", "session.mode_notice_delivered"),
            *("session.model_deselected", "session.permission_recovery", "session.permissions_changed"),
            *("session.plan_changed", "session.remote_steerable_changed", "session.session_limits_changed"),
            *("session.request_body_compression_disabled", "session.tool_baseline", "session.truncation"),
            *("session.usage_checkpoint", "session.workspace_file_changed", "session.context_cleared"),
        }
    )
    tool_categories: ClassVar = {
        "create": CallCategory.EDIT,
        **dict.fromkeys(("read_bash", "read_powershell", "list_bash"), CallCategory.POLL),
        **dict.fromkeys(("read_agent", "list_agents"), CallCategory.POLL),
        **dict.fromkeys(_DIALOG_TOOLS, CallCategory.ASK),
    }

    has_cwd: bool = False
    forked_at: float | None = None  # the header's time, while copied history may still follow
    # Only the system prompt shows whether a run is headless, and it follows the run's first message.
    awaits_system_prompt: bool = False
    is_mode_unknown: bool = False  # until that prompt, or in a version with none until the second message
    is_headless: bool = False
    marks_requests: bool = False  # with `assistant.turn_start` and `assistant.turn_end`
    is_answered: bool = False  # the current request's last message has no call
    stop_refusal: str | None = None  # the fingerprint of a hook's reason, which the next message repeats
    shells: ShellTracker = field(default_factory=ShellTracker)
    dialog_calls: dict[str, None] = field(default_factory=dict)

    def may_affect_usage(self, line: bytes) -> bool:
        if self.forked_at or not line.startswith(_TYPE_PREFIX):
            return True
        if self.exit_totals and line.startswith(b'assistant.message"', len(_TYPE_PREFIX)):
            return True
        return bool(_USAGE_TYPES.search(line, 0, _TYPE_SEARCH_BYTES))

    def decode_record(self, line: bytes, output_events: EventList) -> None:
        record = _decode_record(line)
        if not (handler := _HANDLERS.get(record.type)):
            if not record.type.startswith(_IGNORED_PREFIXES):
                self.skip_record(record.type, output_events)
            return
        decode_data, apply_data = handler
        data = decode_data(record.data)
        self.set_timestamp(record.timestamp)
        if self.forked_at and (timestamp := parse_timestamp_or_none(self.at)):
            self.copied = timestamp < self.forked_at
            if not self.copied and record.type == "user.message":
                self.forked_at = None
        self.agent = record.agent_id or data.parent_tool_call_id
        try:
            apply_data(self, data, output_events)
        finally:
            self.agent = None

    # The session

    def _start_session(self, data: records.SessionStart, events: EventList) -> None:
        """A fork gets a new header, and its copies keep their earlier timestamps."""
        self.forked_at = parse_timestamp_or_none(self.at)
        self._start_run(data, events)

    def _start_run(self, data: records.SessionStart, events: EventList) -> None:
        cwd = data.context.cwd if data.context else None
        self.has_cwd |= bool(cwd)
        self.awaits_system_prompt = self.is_mode_unknown = True
        self.is_headless = False
        events.append(SessionMetadata(cwd=None if self.copied else cwd, version=data.copilot_version))
        self._change_model(data, events)
        self._interrupt_turn(data, events)  # a killed process has recorded no end
        events.append(DialogClosed(None, None))

    def _change_model(self, data: records.SessionStart, events: EventList) -> None:
        if not self.agent:
            self.update_model(data.new_model or data.selected_model, events)

    def _read_system_prompt(self, data: records.Notice, events: EventList) -> None:
        if self.awaits_system_prompt and not self.agent:
            self.is_headless = _HEADLESS_PROMPT in data.text[:_MODE_SEARCH_LENGTH]
            if not self.is_mode_unknown:  # the run's first message has preceded it
                events.append(RunModeReported(self.is_headless))
            self.awaits_system_prompt = self.is_mode_unknown = False

    def _end_session(self, data: records.Shutdown, events: EventList) -> None:
        self._count_exit_totals(data, events)
        self.emit_turn_event(SessionExited(), events)

    # Messages

    def _decode_user_message(self, data: records.UserMessage, events: EventList) -> None:
        if self.agent or data.source not in (None, "", "user") or data.is_autopilot_continuation:
            self.emit_entry(Kind.META, data.content, events)
        elif self.stop_refusal and self.stop_refusal == compute_fingerprint(data.content):
            self.stop_refusal = None
        else:
            self.is_next_headless = self.is_headless
            self.awaits_system_prompt &= self.is_mode_unknown
            self.emit_user_message(data.content, events, is_typed=not self.is_mode_unknown)
            self.is_mode_unknown = False

    def _decode_assistant_message(self, data: records.AssistantMessage, events: EventList) -> None:
        if not self.agent:
            self.update_model(data.model, events)
        self._count_message_output(data, events)
        if self.is_usage_only:
            return
        calls = [ToolCall(call.tool_call_id, call.name, call.arguments) for call in data.tool_requests or ()]
        self.emit_entry(Kind.THINKING, data.reasoning_text or "", events)
        self.emit_assistant_message(data.content or "", calls, events)
        for call in calls:
            if command := get_command(call):
                self.shells.add_call(call.id, command)
            elif kind := _DIALOG_TOOLS.get(call.tool):
                self.dialog_calls[call.id] = None
                evict_oldest_items(MAX_OPEN_CALLS, self.dialog_calls)
                self._open_dialog(call.id, kind, "", events)
        if not self.agent:
            self.is_answered = not calls
            if not self.marks_requests:
                self._end_request(data, events)

    def _decode_tool_result(self, data: records.ToolResult, events: EventList) -> None:
        call_id, text = data.tool_call_id, data.text
        if data.is_user_requested:
            self.emit_entry(Kind.META, text, events)
            return
        exit_status = data.shell_execution.exit_code if data.shell_execution else parse_exit_status(text)
        self.emit_tool_result(call_id, text, not data.success or bool(exit_status), events)
        for event in self.shells.apply_result(call_id, text, self.at):
            self.emit_turn_event(event, events)
        if call_id in self.dialog_calls:
            del self.dialog_calls[call_id]
            events.append(DialogClosed(call_id, self.at))

    def _decode_user_command(self, data: records.ToolRequest, events: EventList) -> None:
        command = get_command(ToolCall(data.tool_call_id, data.tool_name, data.arguments))
        self.emit_entry(Kind.META, f"!{command or data.tool_name}", events)

    def _decode_reasoning(self, data: records.Notice, events: EventList) -> None:
        self.emit_entry(Kind.THINKING, data.text, events)

    def _decode_notice(self, data: records.Notice, events: EventList) -> None:
        self.emit_entry(Kind.META, data.text, events)
        if not self.has_cwd and (match := _TRUST_NOTICE.fullmatch(data.text)):  # early headers have no cwd
            events.append(SessionMetadata(cwd=match[1]))
        if data.kind and data.kind.agent_id:
            self.emit_task_change(data.kind.agent_id, events, is_running=False)
        elif data.kind and data.kind.shell_id:
            for event in self.shells.end_shell(data.kind.shell_id, data.kind.exit_code):
                self.emit_turn_event(event, events)

    def _decode_hook_output(self, data: records.HookEnd, events: EventList) -> None:
        match data.hook_type, data.output:
            case "agentStop", {"decision": "block", "reason": str(reason)} if not self.agent:
                self.stop_refusal = compute_fingerprint(reason)
                self.emit_entry(Kind.STOP_REFUSAL, reason, events)
            case _, {"additionalContext": str(context)}:
                self.emit_entry(Kind.META, context, events)

    # Turns. Copilot CLI calls each model request a turn.

    def _start_request(self, _: object, events: EventList) -> None:
        if not self.agent:
            self.marks_requests, self.is_answered = True, False
            self.emit_turn_event(TurnOpened(), events)

    def _end_request(self, _: object, events: EventList) -> None:
        if self.is_answered:
            self.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)

    def _complete_task(self, _: object, events: EventList) -> None:
        """An autopilot turn ends on a call."""
        self.is_answered |= not self.agent

    def _abort_turn(self, data: object, events: EventList) -> None:
        self.emit_entry(Kind.META, "Interrupted", events)
        self._interrupt_turn(data, events)

    def _interrupt_turn(self, _: object, events: EventList) -> None:
        if not self.agent:
            events += (CallEnded(call_id) for call_id in self.open_calls)
            events += (DialogClosed(call_id, self.at) for call_id in self.dialog_calls)
            self.open_calls, self.dialog_calls, self.stop_refusal = {}, {}, None
            self.emit_turn_event(TurnEnded(TurnEnd.INTERRUPTED), events)

    def _decode_error(self, data: records.Notice, events: EventList) -> None:
        self.emit_entry(Kind.PROVIDER_FAILURE, data.text or "provider error", events)
        self.emit_turn_event(TurnEnded(TurnEnd.FAILED), events)

    def _start_subagent(self, data: records.Notice, events: EventList) -> None:
        if data.execution_mode == "background" and (task_id := self.agent):
            self.agent = None
            self.emit_task_change(task_id, events, is_running=True)

    def _end_subagent(self, data: records.Notice, events: EventList) -> None:
        self.emit_entry(Kind.META, data.text, events)
        if task_id := self.agent:
            self.agent = None
            self.emit_task_change(task_id, events, is_running=False)

    def _set_schedule(self, data: records.Schedule, events: EventList) -> None:
        """A record with no time cancels the schedule. A cron expression is not evaluated."""
        due_at = parse_milliseconds(data.next_run_at or data.at)
        interval_seconds, now = parse_milliseconds(data.interval_ms), parse_timestamp_or_none(self.at)
        if not due_at and interval_seconds and now:
            due_at = now + interval_seconds
        self.emit_turn_event(build_timer_event(f"schedule {data.id}", due_at), events)

    # Dialogs

    def _request_permission(self, data: records.Permission, events: EventList) -> None:
        if not data.resolved_by_hook:
            text = _summarize_permission(data.prompt_request or data.permission_request)
            self._open_dialog(data.request_id, DialogKind.PERMISSION, text, events)

    def _complete_permission(self, data: records.Permission, events: EventList) -> None:
        events.append(DialogClosed(data.request_id, self.at))

    def _open_dialog(self, dialog_id: str, kind: DialogKind, text: str, events: EventList) -> None:
        if not self.copied:
            events.append(DialogOpened(dialog_id, self.at, kind, text))


def _summarize_permission(request: Mapping[str, Any]) -> str:
    subject = next(filter(None, map(request.get, _SUBJECT_KEYS)), request.get("kind", ""))
    return " ".join(map(str, subject)) if isinstance(subject, list) else str(subject)


type _Handler = Callable[[CopilotDecoder, Any, EventList], None]

_HANDLER_TABLE: tuple[tuple[str, type, _Handler], ...] = (
    ("session.start", records.SessionStart, CopilotDecoder._start_session),
    ("session.resume", records.SessionStart, CopilotDecoder._start_run),
    ("session.model_change", records.SessionStart, CopilotDecoder._change_model),
    ("session.shutdown", records.Shutdown, CopilotDecoder._end_session),
    ("session.import_legacy", records.LegacyImport, emit_legacy_session),
    ("system.message", records.Notice, CopilotDecoder._read_system_prompt),
    ("user.message", records.UserMessage, CopilotDecoder._decode_user_message),
    ("assistant.message", records.AssistantMessage, CopilotDecoder._decode_assistant_message),
    ("assistant.reasoning", records.Notice, CopilotDecoder._decode_reasoning),
    ("tool.execution_complete", records.ToolResult, CopilotDecoder._decode_tool_result),
    ("tool.user_requested", records.ToolRequest, CopilotDecoder._decode_user_command),
    ("system.notification skill.invoked", records.Notice, CopilotDecoder._decode_notice),
    ("session.info session.warning", records.Notice, CopilotDecoder._decode_notice),
    ("hook.end", records.HookEnd, CopilotDecoder._decode_hook_output),
    ("assistant.turn_start", records.Notice, CopilotDecoder._start_request),
    ("assistant.turn_end", records.Notice, CopilotDecoder._end_request),
    ("session.task_complete", records.Notice, CopilotDecoder._complete_task),
    ("abort", records.Notice, CopilotDecoder._abort_turn),
    ("session.error", records.Notice, CopilotDecoder._decode_error),
    ("subagent.started", records.Notice, CopilotDecoder._start_subagent),
    ("subagent.completed subagent.failed", records.Notice, CopilotDecoder._end_subagent),
    ("session.schedule_created session.schedule_rearmed", records.Schedule, CopilotDecoder._set_schedule),
    ("session.schedule_cancelled", records.Schedule, CopilotDecoder._set_schedule),
    ("permission.requested", records.Permission, CopilotDecoder._request_permission),
    ("permission.completed", records.Permission, CopilotDecoder._complete_permission),
    ("session.usage_record", records.UsageRecord, CopilotDecoder._decode_usage),
    ("session.compaction_complete", records.Compaction, CopilotDecoder._decode_compaction),
)
_HANDLERS: Mapping[str, tuple[Callable[[msgspec.Raw], Any], _Handler]] = {
    record_type: (msgspec.json.Decoder(data_type).decode, handler)
    for record_types, data_type, handler in _HANDLER_TABLE
    for record_type in record_types.split()
}
