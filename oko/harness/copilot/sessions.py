"""Which session a Copilot CLI process runs. After `/clear` or `/fork` it keeps earlier ones open too."""

import re
from contextlib import suppress

import msgspec

from oko.harness.copilot.transcripts import HOME_LOCATION, SESSIONS_DIRECTORY
from oko.harness.driver import AgentProcess, Binding, SessionUsage
from oko.harness.transcripts import resolve_directories

BINDING_FILE = "binding.json"
_HOLD_PATH = re.compile(rf"(.*/{SESSIONS_DIRECTORY}/[^/]+)/inuse\.([0-9]{{1,9}})\.hold")
_CREATION_TIME = re.compile(r"^created_at: (.*)", re.MULTILINE)


class _ExtensionBinding(msgspec.Struct):
    session: str
    pid: int  # of the extension that wrote it; `/clear` may end that one before another has started


def find_binding(process: AgentProcess) -> Binding | None:
    if process.terminal_directory:
        with suppress(ValueError):
            content = process.read_text(f"{process.terminal_directory}/{BINDING_FILE}")
            binding = msgspec.json.decode(content or "", type=_ExtensionBinding)
            if process.is_running(binding.pid):
                return Binding(binding.session)
    directories = _list_held_directories(process)
    if process.terminal_directory and directories:  # until the extension has started in a new session
        directories = [max(directories, key=lambda directory: _read_creation_time(process, directory))]
    return Binding(directories[0].rpartition("/")[2]) if len(directories) == 1 else None


def detect_session_usage(
    process: AgentProcess, session: str, *, matches_cwd_or_argv: bool
) -> SessionUsage | None:
    """A resumed session has no lock until its first message."""
    held_sessions = [directory.rpartition("/")[2] for directory in _list_held_directories(process)]
    if session in held_sessions:
        return SessionUsage.SERVES if held_sessions[1:] else SessionUsage.RUNS
    lock_names = {f"inuse.{pid}.lock" for pid in process.list_process_tree()[:2]}
    for directory in resolve_directories(process.env, *HOME_LOCATION, SESSIONS_DIRECTORY, session):
        if not lock_names.isdisjoint(process.list_directory(directory)):  # older versions hold no file open
            return SessionUsage.RUNS
    return SessionUsage.MAY_RUN if matches_cwd_or_argv and not held_sessions else None


def _list_held_directories(process: AgentProcess) -> list[str]:
    """Of the nearest process that holds any: a deeper one is a CLI that the agent has started."""
    directories_by_pid: dict[int, list[str]] = {}
    for match in filter(None, map(_HOLD_PATH.fullmatch, dict.fromkeys(process.list_open_files()))):
        directories_by_pid.setdefault(int(match[2]), []).append(match[1])
    return next(filter(None, map(directories_by_pid.get, process.list_process_tree())), [])


def _read_creation_time(process: AgentProcess, directory: str) -> str:
    match = _CREATION_TIME.search(process.read_text(f"{directory}/workspace.yaml") or "")
    return match[1] if match else ""
