"""Which session a Gemini CLI process runs. It keeps no registry, lock or open file that would show it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from oko.core.attention import STATE_DIRECTORY
from oko.core.entries import parse_timestamp_or_none
from oko.core.state_reports import StateReport
from oko.harness.driver import AgentProcess, Binding
from oko.harness.gemini.launch import BINDING_FILE
from oko.harness.gemini.traits import GeminiTraits
from oko.harness.gemini.transcripts import resolve_config_paths

_SESSION_ID = re.compile(r'\{"sessionId":"([\w-]+)"')
_UPDATE_TIME = re.compile(rb'"(?:lastUpdated|timestamp)":"([^"]+)"')
_HEADER_LENGTH, _TAIL_BYTES = 200, 1 << 16


def find_binding(process: AgentProcess) -> Binding | None:
    """The binding file is empty while the process starts, and missing if it runs in a sandbox."""
    directory = process.terminal_directory
    session = (
        process.read_text(f"{directory}/{BINDING_FILE}") if directory else _find_reported_session(process)
    )
    if session is None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            session = _infer_session(process)
    return Binding(session) if session else None


def _find_reported_session(process: AgentProcess) -> str | None:
    """From the reports of Oko's hooks, which name the launcher's child."""
    directory = os.path.join(process.env.get("HOME", ""), ".oko", STATE_DIRECTORY)
    names = process.list_directory(directory)
    for pid in process.list_process_tree()[:2]:
        reports = []
        for name in names:
            if name.startswith(f"{pid}-") and name.endswith(".json"):
                with suppress(ValueError):
                    reports.append(
                        msgspec.json.decode(process.read_text(f"{directory}/{name}") or "", type=StateReport)
                    )
        if reports:
            return max(reports, key=lambda report: report.updated_at).session
    return None


def _infer_session(process: AgentProcess) -> str | None:
    """The only session in its directory with a record since its start, if no other instance runs there."""
    if not (start_context := process.read_start_context()):
        return None
    cwd, started_at = start_context
    sessions = set(_list_updated_sessions(process, cwd, started_at))
    is_unambiguous = len(sessions) == 1 and not process.has_peer_in(cwd, GeminiTraits().is_program)
    return sessions.pop() if is_unambiguous else None


def _list_updated_sessions(process: AgentProcess, cwd: str, since_time: float) -> Iterator[str]:
    with open(resolve_config_paths(process.env, "projects.json")[0], "rb") as file:
        project = json.load(file)["projects"][cwd]
    directory = resolve_config_paths(process.env, "tmp", project, "chats")[0]
    for name in process.list_directory(directory):
        path = f"{directory}/{name}"
        if header_match := _SESSION_ID.match(process.read_text(path, _HEADER_LENGTH) or ""):
            # A new session also modifies the previous one's file, to add its summary.
            timestamps = _UPDATE_TIME.findall(process.read_tail(path, _TAIL_BYTES))
            if not timestamps or (parse_timestamp_or_none(timestamps[-1].decode()) or 0.0) >= since_time:
                yield header_match[1]
