"""Counts a model response once when both a session's file and a sub-agent's file record it."""

import struct
from collections.abc import Sequence

from msgspec import Struct

from oko.core.transcripts.events import ResponseStarted, TokenUsage
from oko.core.transcripts.replays import DIGEST_BYTES, compute_digest

_MAX_MAIN_RESPONSES = 16_384
_MAX_SUB_AGENT_RESPONSES = 4096
# A response's digest, then the four totals before it. Doubles cannot overflow, and are exact below 2**53.
_CHECKPOINT_STRUCT = struct.Struct(f"<{DIGEST_BYTES}s4d")


class UsageCounter(Struct):
    """The token totals of one file."""

    totals: tuple[int, int, int, int] = (0, 0, 0, 0)
    response_digests: bytearray = bytearray()  # of the main agent's last responses
    checkpoints: bytearray = bytearray()  # of a sub-agent's first responses

    def add_usage(self, usage: TokenUsage) -> None:
        input_tokens, output, cache_read, cache_write = self.totals
        self.totals = (
            input_tokens + usage.input,
            output + usage.output,
            cache_read + usage.cache_read,
            cache_write + usage.cache_write,
        )

    def add_response(self, response: ResponseStarted) -> None:
        digest = compute_digest(response.id)
        if not response.is_sub_agent:
            self.response_digests += digest
            del self.response_digests[: -_MAX_MAIN_RESPONSES * DIGEST_BYTES]
        elif len(self.checkpoints) < _MAX_SUB_AGENT_RESPONSES * _CHECKPOINT_STRUCT.size:
            self.checkpoints += _CHECKPOINT_STRUCT.pack(digest, *self.totals)

    def get_copied_totals(self, parent_digests: bytes) -> Sequence[int]:
        """The usage of the leading responses that are also in `parent_digests`."""
        position = 0
        for digest, *totals in _CHECKPOINT_STRUCT.iter_unpack(bytes(self.checkpoints)):
            position = parent_digests.find(digest, position)  # copies usually keep their order
            if position < 0 and (position := parent_digests.find(digest)) < 0:
                return [int(token_total) for token_total in totals]
        return self.totals if self.checkpoints else (0, 0, 0, 0)


def sum_usage(main_files: Sequence[UsageCounter], sub_agent_files: Sequence[UsageCounter]) -> list[int]:
    rows: list[Sequence[int]] = [counter.totals for counter in (*main_files, *sub_agent_files)]
    if sub_agent_files:
        parent_digests = b"".join(counter.response_digests for counter in main_files)
        rows += (
            [-token_count for token_count in counter.get_copied_totals(parent_digests)]
            for counter in sub_agent_files
        )
    return [sum(column) for column in zip(*rows, strict=True)]
