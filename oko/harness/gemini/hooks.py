"""Gemini CLI's hooks, in its `settings.json`."""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from oko.core.entries import parse_timestamp_or_none
from oko.core.screen_state import DialogKind
from oko.core.state_reports import MAX_DIALOG_TEXT_LENGTH, ReportedDialog
from oko.harness import hooks
from oko.harness.gemini import records, rules_filter
from oko.harness.gemini.decoder import FINAL_STATUSES
from oko.harness.gemini.settings import blank_comments, replace_hooks
from oko.harness.gemini.traits import SHELL_VARIABLE
from oko.harness.gemini.transcripts import resolve_config_paths
from oko.harness.hooks import AnnouncedDialog, CommandHooks

_RULES_HOOK, _STATE_HOOK = "oko-rules", "oko-state"  # the names that `/hooks` shows
# `BeforeAgent` is the first event after `/resume`.
_STATE_EVENTS = ("SessionStart", rules_filter.TURN_EVENT, "Notification")
_TIMEOUT_MILLISECONDS = hooks.HOOK_TIMEOUT_SECONDS * 1000
_DIALOG_KINDS = {"ask_user": DialogKind.QUESTION, "exit_plan_mode": DialogKind.PLAN}


class GeminiHooks(CommandHooks):
    max_context_size = 36_000
    part_count = 1

    def get_path(self, env: Mapping[str, str]) -> str:
        return resolve_config_paths(env, "settings.json")[0]

    def add_hooks(self, content: str | None, command: Sequence[str]) -> str:
        filter_command = shlex.join([*command[: command.index("-m") + 1], rules_filter.__name__])
        rules_command = f"{filter_command} $PPID {shlex.join(command)}"
        failure_output = hooks.build_hook_output(rules_filter.TURN_EVENT, hooks.HOOK_FAILURE_MESSAGE)
        # Gemini CLI takes a hook's exit status 2 or above as a denial, and displays any other output.
        state_command = (
            f"[ -x {shlex.quote(command[0])} ] || exit 0; exec {shlex.join([*command, hooks.STATE_FLAG])}"
        )
        new_hooks = [
            (
                rules_filter.TURN_EVENT,
                _RULES_HOOK,
                f"{rules_command} || echo {shlex.quote(json.dumps(failure_output))}",
            ),
            (rules_filter.CALL_EVENT, _RULES_HOOK, f"{rules_command} || echo {{}}"),
            (rules_filter.DELEGATION_EVENT, _RULES_HOOK, f"{rules_command} || echo {{}}"),
            *((event, _STATE_HOOK, state_command) for event in _STATE_EVENTS),
        ]
        settings = hooks.parse_settings(self.remove_hooks(json_text := blank_comments(content or "")) or "")
        for event, name, hook_command in new_hooks:
            hook = {
                "type": "command",
                "name": name,
                "command": hook_command,
                "timeout": _TIMEOUT_MILLISECONDS,
            }
            matcher = {"matcher": "^invoke_agent$"} if event == rules_filter.DELEGATION_EVENT else {}
            settings.setdefault("hooks", {}).setdefault(event, []).append({**matcher, "hooks": [hook]})
        if content and settings == hooks.parse_settings(json_text):
            return content
        if content and content != json_text:
            return replace_hooks(content, settings["hooks"])
        text = json.dumps(settings, indent=2, ensure_ascii=False)  # as Gemini CLI formats it at each change
        return text.encode(errors="backslashreplace").decode() + "\n"

    def remove_hooks(self, content: str) -> str | None:
        if (json_text := blank_comments(content)) == content or not self.extract_own_content(content):
            return super().remove_hooks(content)
        settings = hooks.parse_settings(super().remove_hooks(json_text) or "")
        return replace_hooks(content, settings.get("hooks", {}))

    def extract_own_content(self, content: str) -> str:
        return super().extract_own_content(blank_comments(content))

    def find_blocking_reason(self, path: str, read_file: Callable[[str], str | None]) -> str | None:
        match hooks.parse_settings(blank_comments(read_file(path) or "")):
            case {"hooksConfig": {"enabled": False}}:
                return f"Gemini CLI runs no hook while {path} sets hooksConfig.enabled to false; remove that"
            case {"hooksConfig": {"disabled": list(names)}} if _RULES_HOOK in names or _STATE_HOOK in names:
                return f"Oko's hooks are listed in hooksConfig.disabled of {path}; remove them there"
        return None

    def describe_dialog(self, event: Mapping[str, Any]) -> AnnouncedDialog | None:
        match event:
            case {
                "notification_type": "ToolPermission",
                "details": {"type": str(tool)} as details,
                "transcript_path": str(transcript),
            } if transcript:
                kind = _DIALOG_KINDS.get(tool, DialogKind.PERMISSION)
                values = map(details.get, ("command", "filePath", "toolName", "prompt", "title"))
                text = str(next(filter(None, values), ""))[:MAX_DIALOG_TEXT_LENGTH]
                # An approval is recorded only at the call's end, but a command's process shows it.
                is_answer_hidden = kind is DialogKind.PERMISSION and tool != "exec"
                return AnnouncedDialog(kind, text, tool, transcript, is_answer_hidden=is_answer_hidden)
        return None

    def get_command_thread(self, env: Mapping[str, str], session: str) -> str | None:
        return session if SHELL_VARIABLE in env else None

    def find_close_time(self, dialog: ReportedDialog, lines: Iterable[bytes]) -> float | None:
        for line in lines:
            with suppress(ValueError, RecursionError):  # the first line may be partial
                record = records.parse_record(line)
                timestamps = [
                    call.timestamp for call in record.tool_calls or () if call.status in FINAL_STATUSES
                ]
                if record.type == "user":
                    timestamps.append(record.timestamp)
                times = (parse_timestamp_or_none(str(timestamp)) or 0.0 for timestamp in timestamps)
                if (written_at := max(times, default=0.0)) >= dialog.opened_at:
                    return written_at
        return None
