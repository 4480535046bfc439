"""Keeps a bracketed paste whole. Textual's parser reports the characters after an ESC in one as keys."""

import re
from collections.abc import Iterator

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.message import Message

# A reply to the query for the background colour that arrives after its timeout would be keys too.
_LATE_REPLY_PATTERN = re.compile(r"\x1b\]11;[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[\?[\d;]*c")


class PasteParser(XTermParser):
    """Buffers each paste until its end marker, and replaces each ESC in it with the printable symbol."""

    _pasted_text: str | None = None
    _recent_input = ""  # a start marker may span two reads

    def feed(self, data: str) -> Iterator[Message]:
        if not data:  # the end of the input
            yield from super().feed(data)
        data = _LATE_REPLY_PATTERN.sub("", data) if self._pasted_text is None else data
        while data:
            if self._pasted_text is None:
                prefix, marker, remaining_input = (self._recent_input + data).partition(BRACKETED_PASTE_START)
                yield from super().feed(data[: len(data) - len(remaining_input)])
                self._pasted_text, self._recent_input = (
                    ("", "") if marker else (None, prefix[-len(BRACKETED_PASTE_START) :])
                )
            else:
                text, marker, remaining_input = (self._pasted_text + data).partition(BRACKETED_PASTE_END)
                self._pasted_text = None if marker else text
                if marker:
                    yield from super().feed(text.replace("\x1b", "␛") + marker)
            data = remaining_input
