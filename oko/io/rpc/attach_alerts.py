"""Merges the terminal UI's bell and title into the output of an agent that it attached to."""

import re

from oko.io.rpc.attach_protocol import INCOMPLETE_SEQUENCE_PATTERN

_MAX_PENDING_BYTES = 1 << 16
_TITLE_PATTERN = re.compile(rb"\x1b\][012];[^\x07\x1b]*(?:\x07|\x1b\\)")
_INCOMPLETE_CHARACTER_PATTERN = re.compile(
    rb"(?:[\xc0-\xff]|[\xe0-\xff][\x80-\xbf]|[\xf0-\xff][\x80-\xbf]{2})\Z"
)


class AlertMerger:
    def __init__(self) -> None:
        self._pending_alerts = b""
        self._incomplete_suffix = b""  # the unterminated sequence or character at the output's end

    def add_alerts(self, alert_bytes: bytes) -> None:
        self._pending_alerts = (self._pending_alerts + alert_bytes)[-_MAX_PENDING_BYTES:]

    def merge_output(self, output: bytes) -> bytes:
        """Removes the agent's titles, and appends the pending alerts unless they would split a sequence."""
        output = _TITLE_PATTERN.sub(b"", output)
        text = self._incomplete_suffix + output
        match = INCOMPLETE_SEQUENCE_PATTERN.search(text, text.rfind(b"\x1b", 0, -1))
        if match := match or _INCOMPLETE_CHARACTER_PATTERN.search(text[-3:]):
            self._incomplete_suffix = match[0][:2] + match[0][2:][-1:]  # an image's sequence is long
            return output
        alert_bytes, self._pending_alerts, self._incomplete_suffix = self._pending_alerts, b"", b""
        return output + alert_bytes
