"""The location of Gemini CLI's transcripts."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from oko.harness.transcripts import (
    TranscriptFormat,
    TranscriptOwner,
    get_stem,
    resolve_directories,
    strip_compression_suffix,
)
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.gemini.decoder import GeminiDecoder
lazy from oko.harness.gemini.documents import SESSION_DOCUMENT
lazy from oko.harness.layouts import DocumentLayout

HOME_VARIABLE = "GEMINI_CLI_HOME"  # it replaces HOME, so the files are in its `.gemini`
# `chats/session-<minute>-<start of the id>.jsonl`, or a sub-agent's `chats/<session>/<agent>.jsonl`
_TRANSCRIPT_PATH = r"/chats/(?:session-[^/]+|([^/]+)/([^/.]+))\.jsonl?(?:\.gz|\.zst)?$"


def resolve_config_paths(env: Mapping[str, str], *path_segments: str) -> list[str]:
    """The path in the configuration directory that Gemini CLI uses with `env`, then in the default one."""
    return resolve_directories(env, HOME_VARIABLE, "", ".gemini", *path_segments)


class GeminiTranscripts(TranscriptFormat):
    layout_suffixes = (".json",)
    root_variables = frozenset({HOME_VARIABLE})

    @property
    def decoder(self) -> type[Decoder]:
        return GeminiDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        roots = resolve_config_paths(env, "tmp")
        if sys.platform == "darwin":  # under `--sandbox`
            roots += resolve_directories(env, HOME_VARIABLE, "", ".cache", ".gemini", "tmp")
        return roots

    def get_layout(self, path: str) -> DocumentLayout | None:
        return SESSION_DOCUMENT if strip_compression_suffix(path).endswith(".json") else None

    def is_transcript(self, path: str) -> bool:
        return bool(re.search(_TRANSCRIPT_PATH, path))

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        match = re.search(_TRANSCRIPT_PATH, path)
        return TranscriptOwner(match[1], match[2]) if match and match[1] else TranscriptOwner(get_stem(path))

    def is_path_conclusive(self, path: str) -> bool:
        return self.get_owner_from_path(path).agent is not None

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        match first_records[0]:
            case {"sessionId": str(session), "kind": "subagent"}:  # older versions put it beside its parent
                return TranscriptOwner(session, path_owner.session)
            case {"sessionId": str(session)}:
                return TranscriptOwner(session)
        return path_owner

    def may_belong_to(self, path: str, main_path: str) -> bool:
        return os.path.dirname(path) == os.path.dirname(main_path)
