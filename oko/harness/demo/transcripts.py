"""The location of the demo agent's transcripts, which use pi's record format."""

from collections.abc import Mapping, Sequence

from oko.harness.pi.transcripts import PiTranscripts
from oko.harness.transcripts import resolve_directories
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.demo.decoder import DemoDecoder


class DemoTranscripts(PiTranscripts):
    root_variables = frozenset()

    @property
    def decoder(self) -> type[Decoder]:
        return DemoDecoder

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        return resolve_directories(env, None, ".oko-demo", "sessions")
