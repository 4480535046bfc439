"""Records an event of a CLI's hook in its process's `StateReport`."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from oko.core.attention import STATE_DIRECTORY
from oko.core.state_reports import MAX_REPORTED_DIALOGS, DialogOrigin, ReportedDialog, StateReport
from oko.harness import get_harness
from oko.io.agent_state.commands import get_precise_start_time
from oko.io.system.files import lock_file, replace_file
from oko.io.system.home import Home

_LOCK_TIMEOUT_SECONDS = 5.0
_LOOKBEHIND_BYTES = 1 << 16  # the transcript may have grown between the event and this process's start


def record_event(home: Home, harness: str, event: Mapping[str, Any]) -> None:
    """The CLI must be this process's parent. Raises ValueError if `event` has no session id."""
    if not (isinstance(session := event.get("session_id"), str) and re.fullmatch(r"[\w-]{1,100}", session)):
        raise ValueError(f"the event's session_id is not a session id: {session!r:.80}")
    pid, event_time = os.getppid(), get_precise_start_time(os.getpid())
    dialog = _build_dialog(harness, event, session, event_time)
    path = os.path.join(home.ensure_directory(STATE_DIRECTORY), f"{pid}-{session}.json")
    with lock_file(home.get_path(f"{STATE_DIRECTORY}.lock"), _LOCK_TIMEOUT_SECONDS):
        report = StateReport(session=session, pid=pid, updated_at=event_time, history_since=event_time)
        with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            report = msgspec.json.decode(file.read(), type=StateReport)
        dialogs = (*report.dialogs, dialog)[-MAX_REPORTED_DIALOGS:] if dialog else report.dialogs
        report = msgspec.structs.replace(report, dialogs=dialogs, updated_at=time.time())
        replace_file(path, msgspec.json.encode(report), is_durable=False)


def _build_dialog(
    harness: str, event: Mapping[str, Any], session: str, opened_at: float
) -> ReportedDialog | None:
    hooks = get_harness(harness).hooks
    if not (hooks and (dialog := hooks.describe_dialog(event))):
        return None
    origin = DialogOrigin(
        harness=harness,
        thread=dialog.thread or session,
        tool=dialog.tool,
        transcript=dialog.transcript,
        transcript_offset=max(os.path.getsize(dialog.transcript) - _LOOKBEHIND_BYTES, 0),
        is_answer_hidden=dialog.is_answer_hidden,
    )
    dialog_id = f"{os.getpid()}-{opened_at:.2f}"
    return ReportedDialog(
        id=dialog_id, kind=dialog.kind, text=dialog.text, opened_at=opened_at, origin=origin
    )
