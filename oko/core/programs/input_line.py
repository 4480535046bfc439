"""Tracks whether a plain program's input line has text, from the keys that were written to it."""

import re
from enum import Enum, auto

from attrs import evolve, frozen

INTERRUPT_KEY, ERASE_LINE_KEY, LINE_END_KEY = b"\x03", b"\x15", b"\x05"

_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_KEY_PATTERN = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[ -~]?|[^\x00-\x1f\x7f]+|.", re.DOTALL)
# As legacy bytes, and under the kitty keyboard protocol.
_RETURN_KEYS = frozenset({b"\r", b"\n", b"\x1b[13u", b"\x1bOM"})
_INTERRUPT_KEYS = frozenset({INTERRUPT_KEY, b"\x1b[99;5u"})
_BACKSPACE_KEYS = frozenset({b"\x7f", b"\x08"})
# Esc, Ctrl+D, Ctrl+L, Ctrl+Q, Ctrl+S and a kitty key release insert nothing, and move no cursor.
_INERT_KEY_PATTERN = re.compile(rb"[\x1b\x04\x0c\x11\x13]|\x1b\[27u|\x1b\[[\d:]*;\d*:3[\d;]*[A-Za-z~]")


class LineEvent(Enum):
    SUBMITTED = auto()
    INTERRUPTED = auto()


@frozen(kw_only=True)
class InputLine:
    """Errs towards a line with text: a key such as Up or Tab may insert any."""

    length: int = 0  # in characters
    is_length_unknown: bool = False
    is_multi_line: bool = False
    is_in_paste: bool = False

    @property
    def has_text(self) -> bool:
        return bool(self.length or self.is_length_unknown)


def apply_keys(line: InputLine, keys: bytes) -> tuple[InputLine, LineEvent | None]:
    """Returns the line after `keys`, and their last event. Return on an empty line is no event."""
    event = None
    for key in _KEY_PATTERN.findall(keys):
        if key in (_PASTE_START, _PASTE_END):
            line = evolve(line, is_in_paste=key == _PASTE_START)
        elif key in _INTERRUPT_KEYS:
            line, event = InputLine(), LineEvent.INTERRUPTED
        elif line.is_in_paste:
            line = evolve(_append_text(line, key), is_multi_line=line.is_multi_line or key in _RETURN_KEYS)
        elif key in _RETURN_KEYS:
            line, event = InputLine(), LineEvent.SUBMITTED if line.has_text else event
        else:
            line = _apply_editing_key(line, key)
    return line, event


def _apply_editing_key(line: InputLine, key: bytes) -> InputLine:
    if key in _BACKSPACE_KEYS:
        return evolve(line, length=max(line.length - 1, 0))
    if key == ERASE_LINE_KEY and not (line.is_length_unknown or line.is_multi_line):
        return InputLine()  # the cursor is still at the line's end
    if _INERT_KEY_PATTERN.fullmatch(key):
        return line
    return _append_text(line, key) if key[0] >= 0x20 else evolve(line, is_length_unknown=True)


def _append_text(line: InputLine, text: bytes) -> InputLine:
    return evolve(line, length=line.length + len(text.decode(errors="replace")))
