"""The location of Copilot CLI's transcripts."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from oko.harness.transcripts import (
    TranscriptFormat,
    TranscriptOwner,
    get_stem,
    resolve_directories,
    strip_compression_suffix,
)
lazy from oko.core.entries import ToolCall
lazy from oko.harness.copilot.decoder import CopilotDecoder
lazy from oko.harness.copilot.legacy import LEGACY_LAYOUT
lazy from oko.harness.copilot.workspace import parse_title
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.layouts import DocumentLayout

HOME_LOCATION = ("COPILOT_HOME", ".copilot")
SESSIONS_DIRECTORY = "session-state"
_EVENTS_FILE = "events.jsonl"
_LEGACY_DIRECTORY = "history-session-state"
_LEGACY_PATH = rf"/{_LEGACY_DIRECTORY}/session_([^/]+)_[0-9]+\.json\Z"
_MAX_WORKSPACE_BYTES = 1 << 14


class CopilotTranscripts(TranscriptFormat):
    layout_suffixes = (".json",)
    root_variables = frozenset({"COPILOT_HOME"})

    @property
    def decoder(self) -> type[Decoder]:
        return CopilotDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        names = (SESSIONS_DIRECTORY, _LEGACY_DIRECTORY)
        return [*resolve_directories(env, *HOME_LOCATION, name) for name in names]

    def get_layout(self, path: str) -> DocumentLayout | None:
        return LEGACY_LAYOUT if path.endswith(".json") else None

    def is_transcript(self, path: str) -> bool:
        """`ID/events.jsonl`, or an older version's `ID.jsonl`. The agent keeps its own files under `ID/`."""
        if path.endswith(".json"):
            return bool(re.search(_LEGACY_PATH, path))
        path = strip_compression_suffix(path)
        directory = os.path.dirname(path.removesuffix(f"/{_EVENTS_FILE}"))
        return path.endswith(self.suffix) and directory.endswith(f"/{SESSIONS_DIRECTORY}")

    def normalize_call(self, call: ToolCall) -> ToolCall:
        """The `command` of `str_replace_editor` is no shell command, and its insertion lacks `old_str`."""
        match call.tool, call.arguments:
            case "str_replace_editor", {"command": action, **arguments}:
                defaults = {"old_str": ""} if action == "insert" else {}
                return ToolCall(call.id, call.tool, {"action": action, **defaults, **arguments})
        return call

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        if path.endswith(".json") and (match := re.search(_LEGACY_PATH, path)):
            return TranscriptOwner(match[1])
        return TranscriptOwner(get_stem(strip_compression_suffix(path).removesuffix(f"/{_EVENTS_FILE}")))

    def read_title(self, path: str) -> str | None:
        if not path.endswith(f"/{_EVENTS_FILE}"):
            return None
        workspace_path = os.path.join(os.path.dirname(path), "workspace.yaml")
        with open(os.open(workspace_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return parse_title((file.read(_MAX_WORKSPACE_BYTES) or b"").decode(errors="replace"))

    def list_process_locks(self, path: str) -> Mapping[int, str]:
        directory = os.path.dirname(path)
        if not path.endswith(f"/{_EVENTS_FILE}"):
            return {}
        matches = (re.fullmatch(r"inuse\.([0-9]{1,9})\.lock", name) for name in os.listdir(directory))
        return {int(match[1]): os.path.join(directory, match[0]) for match in matches if match}

    def list_locking_pids(self, env: Mapping[str, str]) -> Iterator[int]:
        for root in resolve_directories(env, *HOME_LOCATION, SESSIONS_DIRECTORY):
            with suppress(OSError):
                for name in os.listdir(root):
                    with suppress(OSError):
                        yield from self.list_process_locks(f"{root}/{name}/{_EVENTS_FILE}")
