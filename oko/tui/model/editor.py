"""The text of a prompt.

Textual's inputs receive keys only after an asynchronous change of focus. Until then, the first letters of a
fast reply would run actions.
"""

import re
from collections.abc import Sequence


class Editor:
    def __init__(self, text: str = "", history: Sequence[str] = ()) -> None:
        self.text, self.cursor = text, len(text)
        self._text_versions = [*history, text]
        self._version_index = len(history)

    def insert_text(self, text: str) -> None:
        self._replace_range(self.cursor, self.cursor, re.sub("\r\n?", "\n", text))

    def apply_key(self, key: str) -> None:
        """Handles characters and readline's common keys, and ignores any other key."""
        cursor, end = self.cursor, len(self.text)
        match key:
            case "left" | "ctrl+b":
                self.cursor = max(0, cursor - 1)
            case "right" | "ctrl+f":
                self.cursor = min(end, cursor + 1)
            case "ctrl+left" | "alt+b":
                self.cursor = self._find_word_start()
            case "ctrl+right" | "alt+f":
                self.cursor = end - len(re.sub(r"^\s*\S*", "", self.text[cursor:]))
            case "home" | "ctrl+a":
                self.cursor = 0
            case "end" | "ctrl+e":
                self.cursor = end
            case "backspace":
                self._replace_range(max(0, cursor - 1), cursor)
            case "delete" | "ctrl+d":
                self._replace_range(cursor, cursor + 1)
            case "ctrl+w" | "alt+backspace":
                self._replace_range(self._find_word_start(), cursor)
            case "ctrl+u":
                self._replace_range(0, cursor)
            case "ctrl+k":
                self._replace_range(cursor, end)
            case "up" | "down":
                self._restore_version(-1 if key == "up" else 1)
            case "ctrl+j" | "shift+enter" | "alt+enter":
                self.insert_text("\n")
            case "space":
                self.insert_text(" ")
            case _ if len(key) == 1:
                self.insert_text(key)

    def _replace_range(self, start: int, end: int, text: str = "") -> None:
        self.text, self.cursor = self.text[:start] + text + self.text[end:], start + len(text)

    def _find_word_start(self) -> int:
        prefix = self.text[: self.cursor].rstrip()
        return max(prefix.rfind(" "), prefix.rfind("\n")) + 1

    def _restore_version(self, step: int) -> None:
        self._text_versions[self._version_index] = self.text
        self._version_index = max(0, min(len(self._text_versions) - 1, self._version_index + step))
        self._replace_range(0, len(self.text), self._text_versions[self._version_index])
