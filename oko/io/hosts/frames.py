"""Splits the output of a host's relay into JSON-RPC messages, within the limits."""

from collections.abc import Iterator
from typing import Any

import msgspec

from oko.core.limits import MAX_BANNER_BYTES, MAX_LINK_DEPTH, MAX_LINK_FRAME_BYTES, MAX_LINK_VALUES
from oko.io.hosts.ssh import OutputStart
from oko.io.rpc.json_limits import check_json_limits


def check_frame_limits(frame: bytes | bytearray) -> None:
    """Raises ValueError."""
    if len(frame) > MAX_LINK_FRAME_BYTES:
        raise ValueError(f"it is over {MAX_LINK_FRAME_BYTES:,} bytes")
    check_json_limits(frame.decode(), MAX_LINK_VALUES, MAX_LINK_DEPTH)


class FrameReader:
    def __init__(self) -> None:
        self._output_start = OutputStart(MAX_BANNER_BYTES)
        self._pending_bytes = bytearray()

    def read_frames(self, data: bytes) -> Iterator[dict[str, Any]]:
        """Raises ValueError, after which the stream is unusable."""
        *line_ends, remainder = self._output_start.strip_banner(data).split(b"\n")
        for line_end in line_ends:
            line, self._pending_bytes = self._pending_bytes + line_end, bytearray()
            check_frame_limits(line)
            yield msgspec.json.decode(line, type=dict[str, Any])
        self._pending_bytes += remainder
        if len(self._pending_bytes) > MAX_LINK_FRAME_BYTES:
            check_frame_limits(self._pending_bytes)
