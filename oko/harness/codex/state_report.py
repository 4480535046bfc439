"""Codex's dialogs. A hook reports that one opens; no hook reports the answer, so that is inferred."""

import json
import mmap
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from attrs import frozen

from oko.core.screen_state import DialogKind
from oko.core.state_reports import MAX_DIALOG_TEXT_LENGTH, ReportedDialog
from oko.core.times import parse_time
from oko.core.transcripts.activity import Activity
from oko.harness.hooks import AnnouncedDialog

QUESTION_TOOL = "request_user_input"
THREAD_VARIABLE, CALL_VARIABLE = "CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID"  # set for each shell command
_REVIEWER_KEY = b'"approvals_reviewer":"'  # in a transcript's turn settings
_AUTOMATIC_REVIEWERS = (b'auto_review"', b'guardian_subagent"')  # a model decides, and no dialog opens
MAX_SHELL_CALL_SECONDS = 40.0  # a call returns within 30 s of its command's start, even if that still runs

_SHELL_TOOL, _PATCH_TOOL = "Bash", "apply_patch"
_MIN_ANSWER_SECONDS = 1.0


@frozen
class CommandProcess:
    pid: int
    started_at: float
    thread: str
    argv: Sequence[str]


def get_command_thread(env: Mapping[str, str]) -> str | None:
    return env.get(THREAD_VARIABLE, "") if CALL_VARIABLE in env else None


def describe_dialog(event: Mapping[str, Any]) -> AnnouncedDialog | None:
    # Without a transcript, nothing would show that the dialog has closed.
    if not (request := _describe_request(event)) or not (
        transcript := str(event.get("transcript_path") or "")
    ):
        return None
    if request[0] is DialogKind.PERMISSION and _has_automatic_reviewer(transcript):
        return None
    thread = str(event.get("agent_id") or "")
    return AnnouncedDialog(
        *request, str(event.get("tool_name")), transcript, thread, _is_answer_hidden(event)
    )


def _has_automatic_reviewer(transcript: str) -> bool:
    with open(transcript, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (index := content.rfind(_REVIEWER_KEY)) < 0:
            return False
        content.seek(index + len(_REVIEWER_KEY))
        return content.read(32).startswith(_AUTOMATIC_REVIEWERS)


def _describe_request(event: Mapping[str, Any]) -> tuple[DialogKind, str] | None:
    match event:
        case {"hook_event_name": "PermissionRequest", "tool_input": {"command": str(command)}}:
            return DialogKind.PERMISSION, command[:MAX_DIALOG_TEXT_LENGTH]
        case {"hook_event_name": "PermissionRequest", "tool_name": str(tool)}:
            return DialogKind.PERMISSION, tool[:MAX_DIALOG_TEXT_LENGTH]
        case {"hook_event_name": "PreToolUse", "tool_input": {"questions": [{"question": str(text)}, *_]}}:
            return DialogKind.QUESTION, text[:MAX_DIALOG_TEXT_LENGTH]
    return None


def _is_answer_hidden(event: Mapping[str, Any]) -> bool:
    """Whether an approval of the dialog that `event` announces starts no process and writes no record."""
    match event:
        case {"tool_input": {"description": str(description)}} if description.startswith("network-access "):
            return True
    return event.get("tool_name") not in (_SHELL_TOOL, _PATCH_TOOL, QUESTION_TOOL)


def has_only_shell_calls(activity: Activity) -> bool:
    """Whether `activity` is Codex's and has open calls, each of which runs a shell command."""
    return (
        activity.harness == "codex"
        and bool(activity.running)
        and all(
            call.tool in ("exec_command", "exec") and call.shape != call.tool for call in activity.running
        )
    )


def get_lock_path(activity: Activity) -> str:
    """The process that runs a session holds an `flock` on this file."""
    return f"{activity.transcript.rpartition('/sessions/')[0]}/thread-writer-locks/{activity.session}.lock"


def find_close_time(dialog: ReportedDialog, lines: Iterable[bytes]) -> float | None:
    pending_calls: set[str] = set()
    for line in lines:
        with suppress(ValueError, LookupError, TypeError, RecursionError):  # the first line may be partial
            record = json.loads(line)
            match record["payload"]:
                case {"type": "task_complete" | "turn_aborted"}:
                    pending_calls.clear()
                    is_closed = True
                case {"type": "function_call" | "custom_tool_call", "call_id": str(call_id)}:
                    pending_calls.add(call_id)
                    is_closed = False
                case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call_id)}:
                    pending_calls.discard(call_id)
                    is_closed = not pending_calls
                case {"type": "item_completed", "item": dict(item)}:
                    is_closed = _is_requested_item(dialog, item)
                case _:
                    is_closed = False
            if is_closed and (written_at := parse_time(record["timestamp"])) >= dialog.opened_at:
                return written_at
    return None


def _is_requested_item(dialog: ReportedDialog, item: Mapping[str, Any]) -> bool:
    tool = dialog.origin.tool if dialog.origin else ""
    match item:
        case {"type": "CommandExecution", "command": [*_, str(command)]}:
            return tool == _SHELL_TOOL and command[:MAX_DIALOG_TEXT_LENGTH] == dialog.text
        case {"type": "FileChange"}:
            return tool == _PATCH_TOOL
        case {"type": "McpToolCall", "tool": str(name)}:
            return tool.endswith(f"__{name}")
    return False


def match_commands(
    dialogs: Sequence[ReportedDialog], processes: Sequence[CommandProcess]
) -> dict[str, CommandProcess]:
    """The process that proves each dialog answered, by dialog id. One process answers one dialog.

    A shell may `exec` its command, so a process that starts well after the dialog opened matches with any
    `argv`. One that starts with the dialog may be a parallel call that needed no approval.
    """
    matches: dict[str, CommandProcess] = {}
    for is_match, dialog, process in product((_is_running_command, _has_started_later), dialogs, processes):
        if (
            dialog.id not in matches
            and process not in matches.values()
            and dialog.origin
            and dialog.origin.thread == process.thread
            and process.started_at >= dialog.opened_at
            and is_match(process, dialog)
        ):
            matches[dialog.id] = process
    return matches


def _is_running_command(process: CommandProcess, dialog: ReportedDialog) -> bool:
    last_argument = os.path.basename(process.argv[-1]) if process.argv else ""
    command_words = map(os.path.basename, dialog.text.split())
    return any(dialog.text in argument for argument in process.argv) or last_argument in command_words


def _has_started_later(process: CommandProcess, dialog: ReportedDialog) -> bool:
    return process.started_at >= dialog.opened_at + _MIN_ANSWER_SECONDS
