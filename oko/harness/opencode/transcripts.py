"""The location of OpenCode's sessions: SQLite databases, and the JSON tree of versions before 1.2."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from oko.harness.transcripts import TranscriptFormat, TranscriptOwner, resolve_directories
lazy from oko.core.entries import ToolCall
lazy from oko.core.transcripts.tool_calls import rename_keys
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.layouts import DatabaseLayout, DocumentLayout, split_database_path
lazy from oko.harness.opencode.database import DATABASE_LAYOUT
lazy from oko.harness.opencode.decoder import OpenCodeDecoder
lazy from oko.harness.opencode.json_tree import JSON_TREE_LAYOUT

_DATABASE_NAME = r"opencode(-[\w.-]+)?\.db"  # a build of another release channel adds that channel's name
_STANDARD_ARGUMENT_KEYS = frozendict(
    filePath="file_path", oldString="old_string", newString="new_string", patchText="input"
)


class OpenCodeTranscripts(TranscriptFormat):
    layout_suffixes = (".db", ".json")
    root_variables = frozenset({"OPENCODE_DB", "XDG_DATA_HOME"})

    @property
    def decoder(self) -> type[Decoder]:
        return OpenCodeDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        """The data directory itself is no root: it holds a git repository of snapshots for each project."""
        directories = resolve_directories(env, "XDG_DATA_HOME", ".local/share", "opencode")
        roots = []
        if directories and (override := env.get("OPENCODE_DB", "")) not in ("", ":memory:"):
            path = os.path.normpath(os.path.join(directories[0], override))
            roots += [] if os.path.isdir(path) else [path]
        for directory in directories:
            roots.append(f"{directory}/opencode.db")
            with suppress(OSError):
                names = sorted(os.listdir(directory))
                roots += (f"{directory}/{name}" for name in names if re.fullmatch(_DATABASE_NAME, name))
                roots += [f"{directory}/storage/session"] * os.path.isdir(f"{directory}/storage/session")
        return list(dict.fromkeys(roots))

    def is_transcript(self, path: str) -> bool:
        is_database = re.fullmatch(_DATABASE_NAME, os.path.basename(path))
        return _is_session_document(path) or bool(is_database or split_database_path(path)[1])

    def get_layout(self, path: str) -> DocumentLayout | DatabaseLayout:
        return DATABASE_LAYOUT if self.is_database(path) else JSON_TREE_LAYOUT

    def is_database(self, path: str) -> bool:
        return not _is_session_document(path)

    def normalize_call(self, call: ToolCall) -> ToolCall:
        return ToolCall(call.id, call.tool, rename_keys(call.arguments, _STANDARD_ARGUMENT_KEYS))

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        if _is_session_document(path):
            return TranscriptOwner(os.path.basename(path).removesuffix(".json"))
        return TranscriptOwner(*split_database_path(path)[1:])

    def is_path_conclusive(self, path: str) -> bool:
        return not _is_session_document(path)

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        match first_records[0]:
            case {"data": {"info": {"parentID": str(parent)}}}:
                return TranscriptOwner(parent, path_owner.session)
        return path_owner

    def may_belong_to(self, path: str, main_path: str) -> bool:
        return os.path.dirname(path) == os.path.dirname(main_path)


def _is_session_document(path: str) -> bool:
    return path.endswith(".json") and os.path.basename(path).startswith("ses_")
