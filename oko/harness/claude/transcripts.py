"""The location of Claude Code's transcripts."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from oko.harness.transcripts import TranscriptFormat, TranscriptOwner, get_stem, resolve_directories
lazy from oko.core.entries import ToolCall
lazy from oko.core.transcripts.tool_calls import rename_keys
lazy from oko.harness.claude.decoder import ClaudeDecoder
lazy from oko.harness.decoding import Decoder


class ClaudeTranscripts(TranscriptFormat):
    root_variables = frozenset({"CLAUDE_CONFIG_DIR"})

    @property
    def decoder(self) -> type[Decoder]:
        return ClaudeDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        primary_roots = resolve_directories(env, "CLAUDE_CONFIG_DIR", ".claude", "projects")
        # Some 1.0 versions wrote there.
        return primary_roots + resolve_directories(env, None, ".config/claude", "projects")

    def is_transcript(self, path: str) -> bool:
        """Excludes saved tool output, and a superseded file that Claude Code has renamed."""
        directory, _, name = path.rpartition("/")
        is_excluded = directory.endswith(("/tool-results", "/memory")) or ".orphaned-" in name
        return not is_excluded and super().is_transcript(path)

    def normalize_call(self, call: ToolCall) -> ToolCall:
        if call.tool != "NotebookEdit":
            return call
        new_keys = {"notebook_path": "file_path", "new_source": "content"}
        return ToolCall(call.id, call.tool, rename_keys(call.arguments, new_keys))

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        name = get_stem(path)
        parent, separator, _ = path.rpartition("/subagents/")
        if separator:
            return TranscriptOwner(get_stem(parent), name.removeprefix("agent-"))
        return TranscriptOwner(name)

    def is_path_conclusive(self, path: str) -> bool:
        # Before 2.1, a sub-agent's file was in the same directory as its parent's.
        return "/subagents/" in path or not get_stem(path).startswith("agent-")

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        for record in first_records:
            if isinstance(session := record.get("sessionId"), str):
                return TranscriptOwner(session, path_owner.session.removeprefix("agent-"))
        return path_owner

    def may_belong_to(self, path: str, main_path: str) -> bool:
        return os.path.dirname(path) == os.path.dirname(main_path)
