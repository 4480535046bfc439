"""Splits the demo agent's input into keys and pastes."""

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
RETURN_KEY, ESCAPE_KEY, BACKSPACE_KEY, CTRL_C, CTRL_U = b"\r", b"\x1b", b"\x7f", b"\x03", b"\x15"
STEER_KEY = b"\x13"  # submits like Return, and means nothing to a dialog


class InputDecoder:
    def __init__(self) -> None:
        self._buffer = b""

    def decode_input(self, data: bytes) -> list[bytes | str]:
        """Returns each key as bytes, and each paste as text. Drops other CSI sequences."""
        events: list[bytes | str] = []
        self._buffer += data
        while self._buffer:
            if self._buffer.startswith(PASTE_START):
                pasted_text, terminator, remaining_input = self._buffer[len(PASTE_START) :].partition(
                    PASTE_END
                )
                if not terminator:
                    break
                self._buffer = remaining_input
                events.append(pasted_text.decode(errors="replace"))
            elif self._buffer.startswith(b"\x1b["):
                end_offsets = (index for index, byte in enumerate(self._buffer[2:], 3) if byte >= 0x40)
                if (sequence_end := next(end_offsets, None)) is None:
                    break
                self._buffer = self._buffer[sequence_end:]
            else:
                size = 1 + sum(self._buffer[0] >= lead_byte for lead_byte in (0xC0, 0xE0, 0xF0))
                events.append(self._buffer[:size])
                self._buffer = self._buffer[size:]
        return events


def edit_line(line: str, key: bytes) -> str:
    if key == BACKSPACE_KEY:
        return line[:-1]
    if key == CTRL_U:
        return ""
    return line + key.decode(errors="replace") if key >= b" " else line
