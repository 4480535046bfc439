"""Claude Code's session registry: each process keeps `sessions/PID.json`, beside `projects/`."""

import msgspec

from oko.core.screen_state import DialogKind
from oko.core.state_reports import Pid, ReportedDialog, StateReport

_DIALOG_KINDS = {
    "permission prompt": DialogKind.PERMISSION,
    "input needed": DialogKind.QUESTION,
    "dialog open": DialogKind.MENU,
}


class _RegistryEntry(msgspec.Struct, rename="camel"):
    pid: Pid
    session_id: str | None = None
    status: str | None = None
    waiting_for: str | None = None
    status_updated_at: int | None = None  # milliseconds
    updated_at: int | None = None
    pid_domain: str | None = None


def parse_registry_entry(content: bytes) -> StateReport | None:
    """None if the entry publishes no status, as in older versions. Raises ValueError if it is malformed."""
    entry = msgspec.json.decode(content, type=_RegistryEntry)
    milliseconds = entry.status_updated_at or entry.updated_at
    if not (entry.session_id and entry.status and milliseconds):
        return None
    if not 0 < milliseconds < 2**47:
        raise ValueError(f"statusUpdatedAt is out of range: {milliseconds!s:.30}")
    changed_at, reason = milliseconds / 1000, entry.waiting_for or ""
    kind = _DIALOG_KINDS.get(reason, DialogKind.UNKNOWN)
    text = "" if reason in _DIALOG_KINDS else reason
    dialog = ReportedDialog(id=str(milliseconds), kind=kind, text=text, opened_at=changed_at)
    return StateReport(
        session=entry.session_id,
        pid=entry.pid,
        updated_at=changed_at,
        dialogs=(dialog,) if entry.status == "waiting" else (),
        status_changed_at=changed_at,
        pid_domain=entry.pid_domain,
    )


def is_command_output_file(path: str) -> bool:
    """Claude Code redirects a shell command's stdout and stderr to `SESSION/tasks/ID.output`."""
    return path.endswith(".output") and path.rpartition("/")[0].endswith("/tasks")
