"""Codex's hooks. It runs one only after the user has trusted it, and Oko leaves that review to the user."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
lazy import tomllib

from oko.core.state_reports import ReportedDialog
from oko.harness.codex.state_report import QUESTION_TOOL, describe_dialog, find_close_time, get_command_thread
from oko.harness.hooks import AnnouncedDialog, CommandHooks, list_own_hooks, parse_settings
from oko.harness.transcripts import resolve_directories


class CodexHooks(CommandHooks):
    state_events = frozendict(SessionStart=None, PermissionRequest=None, PreToolUse=f"{QUESTION_TOOL}$")

    def get_path(self, env: Mapping[str, str]) -> str:
        return resolve_directories(env, "CODEX_HOME", ".codex", "hooks.json")[0]

    def describe_dialog(self, event: Mapping[str, Any]) -> AnnouncedDialog | None:
        return describe_dialog(event)

    def find_close_time(self, dialog: ReportedDialog, lines: Iterable[bytes]) -> float | None:
        return find_close_time(dialog, lines)

    def get_command_thread(self, env: Mapping[str, str], session: str) -> str | None:
        return get_command_thread(env)

    def find_blocking_reason(self, path: str, read_file: Callable[[str], str | None]) -> str | None:
        config = tomllib.loads(read_file(os.path.join(os.path.dirname(path), "config.toml")) or "")
        match config:
            case {"hooks": {"state": dict(states)}}:
                pass
            case _:
                states = {}
        path_variants = path, os.path.realpath(path)
        for event, group_index, hook_index, _ in list_own_hooks(parse_settings(read_file(path) or "")):
            event_key = re.sub(r"\B(?=[A-Z])", "_", event).lower()
            keys = (f"{variant}:{event_key}:{group_index}:{hook_index}" for variant in path_variants)
            match next(filter(None, map(states.get, keys)), None):
                case {"enabled": False}:
                    return f"the {event} hook is turned off in Codex; turn it on there, under /hooks"
                case {"trusted_hash": _}:
                    continue
            return "Codex runs a hook only once you trust it: start `codex`, and answer “Hooks need review”"
        return None
