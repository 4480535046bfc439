"""Parsing of the screen elements that the CLIs share: horizontal rules, composers and choice lists."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from oko.core.screen_state import Composer, Dialog, DialogKind
from oko.harness.driver import ScreenView

ESCAPE_KEY, RETURN_KEY, UP_KEY, DOWN_KEY = b"\x1b", b"\r", b"\x1b[A", b"\x1b[B"
KITTY_ESCAPE_KEY = b"\x1b[27u"  # in the kitty keyboard protocol
ARROW_KEYS = (UP_KEY, DOWN_KEY, b"\x1b[C", b"\x1b[D")

_BORDER_PATTERN = re.compile(r"[\u2500-\u259f]+")
_SELECTION_MARKER = re.compile(r"^[❯›→] ")
_KEY_HINTS = re.compile(r"\besc(ape)?\b", re.IGNORECASE)
_NUMBERED_CHOICE = re.compile(r"[ ❯›]+(\d)\. (.*)")


def is_horizontal_rule(line: str) -> bool:
    """A line across the screen, which may contain a label."""
    return line.startswith("─") and line.endswith("─")


def find_row_above(lines: Sequence[str], row: int, predicate: Callable[[str], object]) -> int | None:
    """The nearest matching row, from `row` upward."""
    return next((index for index in range(row, -1, -1) if predicate(lines[index])), None)


def find_row_below(lines: Sequence[str], row: int, predicate: Callable[[str], object]) -> int | None:
    """The nearest matching row, from `row` downward."""
    return next((index for index in range(row, len(lines)) if predicate(lines[index])), None)


def find_enclosing_rules(
    lines: Sequence[str], row: int, predicate: Callable[[str], object] = is_horizontal_rule
) -> tuple[int, int] | None:
    top_row, bottom_row = find_row_above(lines, row, predicate), find_row_below(lines, row, predicate)
    return None if top_row is None or bottom_row is None or top_row == bottom_row else (top_row, bottom_row)


def find_caret(screen: ScreenView) -> int | None:
    """The column of the cursor, or of the block that a CLI draws in its place."""
    column, row = screen.cursor
    if screen.is_cursor_visible or screen.is_inverse(column, row):
        return column
    # The block is offset from the cursor if the CLI and the terminal disagree on a glyph's width.
    line = screen.lines[row]
    columns = () if line.isascii() else range(2 * len(line) + 2)
    return next((column for column in columns if screen.is_inverse(column, row)), None)


def read_composer(
    screen: ScreenView, first_row: int, last_row: int, indent: int, column: int, is_busy: bool
) -> Composer:
    """The composer on `first_row` to `last_row`, split at the caret in `column`. Keeps a space before it."""
    row = screen.cursor[1]
    text_after_caret = screen.read_row_from(column, row)
    text_before_caret = screen.lines[row].removesuffix(text_after_caret)[indent:].rstrip()
    draft = "\n".join([*(line[indent:] for line in screen.lines[first_row:row]), text_before_caret])
    if column > indent and screen.is_blank(column - 1, row):
        draft += " "
    trailing_rows = [text_after_caret, *(line[indent:] for line in screen.lines[row + 1 : last_row + 1])]
    return Composer(draft if draft.strip(" ") else "", is_busy, "\n".join(trailing_rows).strip())


def parse_numbered_choices(lines: Sequence[str]) -> dict[str, bytes]:
    """The last list on the screen numbered from 1: each label, and the digit that selects it."""
    choices: dict[str, bytes] = {}
    for line in lines:
        if match := _NUMBERED_CHOICE.fullmatch(line):
            if match[1] == "1":
                choices = {}
            choices[match[2]] = match[1].encode()
    return choices


def read_startup_dialog(lines: Sequence[str], trust_label: re.Pattern[str], deny_key: bytes) -> Dialog:
    """Only a trust dialog gets keys: one whose list of choices has one that is exactly `trust_label`."""
    text = extract_dialog_text(lines)
    selected_row = find_row_above(lines, len(lines) - 1, lambda line: _SELECTION_MARKER.match(line.lstrip()))
    trust_row = find_row_above(
        lines, len(lines) - 1, lambda line: trust_label.fullmatch(_strip_decoration(line))
    )
    if selected_row is None or trust_row is None:
        return Dialog(DialogKind.STARTUP, text)
    if not all(lines[min(selected_row, trust_row) : max(selected_row, trust_row)]):  # not in the same list
        return Dialog(DialogKind.STARTUP, text)
    arrow_keys = (DOWN_KEY if trust_row > selected_row else UP_KEY,) * abs(trust_row - selected_row)
    return Dialog(DialogKind.STARTUP, text, (*arrow_keys, RETURN_KEY), (deny_key,))


def extract_dialog_text(lines: Sequence[str]) -> str:
    """The text of `lines` without borders, selection marker or key hints, so navigation has no effect."""
    text_rows = [row for row in map(_strip_decoration, lines) if row]
    return "\n".join(text_rows[:-1] if len(text_rows) > 1 and _KEY_HINTS.search(text_rows[-1]) else text_rows)


@lru_cache(maxsize=1024)  # a blinking dialog is redrawn completely
def _strip_decoration(line: str) -> str:
    return _SELECTION_MARKER.sub("", _BORDER_PATTERN.sub(" ", line).strip())
