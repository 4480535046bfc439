"""The location of Codex's transcripts and their titles."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from oko.harness.transcripts import TranscriptFormat, TranscriptOwner, get_stem, resolve_directories
lazy from oko.core.entries import ToolCall
lazy from oko.harness.codex.decoder import CodexDecoder
lazy from oko.harness.codex.scripts import normalize_script_call
lazy from oko.harness.decoding import Decoder

# A rewind starts another file, named with the thread's id, an underscore and the new rollout's id.
_TRANSCRIPT_NAME = re.compile(r"rollout-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-(.+?)(?:_[0-9a-f-]{36})?")


class CodexTranscripts(TranscriptFormat):
    root_variables = frozenset({"CODEX_HOME"})

    @property
    def decoder(self) -> type[Decoder]:
        return CodexDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        homes = resolve_directories(env, "CODEX_HOME", ".codex")
        return [os.path.join(home, name) for home in homes for name in ("sessions", "archived_sessions")]

    def normalize_call(self, call: ToolCall) -> ToolCall:
        return normalize_script_call(call)

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        match = _TRANSCRIPT_NAME.fullmatch(get_stem(path))
        return TranscriptOwner(match[1] if match else get_stem(path))

    def is_path_conclusive(self, path: str) -> bool:
        return False  # a sub-agent's file is named like any other

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        match first_records[0]:
            case {"type": "session_meta", "payload": {"id": str(thread_id), **header}}:
                if not (parent := _find_parent_thread(header)):
                    return TranscriptOwner(thread_id)
                root = header.get("session_id")  # a sub-agent's parent can be a sub-agent too
                has_root = isinstance(root, str) and root != thread_id
                return TranscriptOwner(str(root) if has_root else parent, thread_id)
        return path_owner

    def may_belong_to(self, path: str, main_path: str) -> bool:
        return get_stem(path)[:18] >= get_stem(main_path)[:18]  # from the same day on

    def get_titles_path(self, root: str) -> str | None:
        return os.path.join(os.path.dirname(root), "session_index.jsonl")

    def parse_titles(self, records: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        return {
            str(record.get("id")): title
            for record in records
            if isinstance(title := record.get("thread_name"), str)
        }


def _find_parent_thread(header: object) -> str | None:
    match header:
        case {"parent_thread_id": str(parent)}:
            return parent
        case {"source": {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}}:
            return parent
    return None
