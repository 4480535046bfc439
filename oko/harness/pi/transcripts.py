"""The location of pi's transcripts. OMP and the demo agent use the same file names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from oko.harness.transcripts import TranscriptFormat, TranscriptOwner, get_stem, resolve_directories
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.pi.decoder import PiDecoder

# `<time>_<id>.jsonl`, or a sub-agent's `<time>_<id>/<name>.jsonl`
_TRANSCRIPT_PATH = re.compile(r"/\d{4}-\d\d-\d\dT[\d-]+Z_([^/]+)(?:/(.+))?\.jsonl(?:\.gz|\.zst)?$")


class PiTranscripts(TranscriptFormat):
    root_variables = frozenset({"PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"})
    agent_directory: ClassVar[str] = ".pi/agent"

    @property
    def decoder(self) -> type[Decoder]:
        return PiDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        roots = resolve_directories(env, "PI_CODING_AGENT_DIR", self.agent_directory, "sessions")
        if env.get("PI_CODING_AGENT_SESSION_DIR"):
            return resolve_directories(env, "PI_CODING_AGENT_SESSION_DIR", "")[:1] + roots
        return roots

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        match = _TRANSCRIPT_PATH.search(path)
        return TranscriptOwner(*match.groups()) if match else TranscriptOwner(get_stem(path))

    def is_path_conclusive(self, path: str) -> bool:
        return bool(_TRANSCRIPT_PATH.search(path))  # `--session PATH` takes any name

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        for record in first_records:
            if record.get("type") == "session" and isinstance(record.get("id"), str):
                return TranscriptOwner(record["id"])
        return path_owner

    def matches_first_records(self, first_records: Sequence[Mapping[str, Any]]) -> bool:
        return first_records[0].get("type") != "title"
