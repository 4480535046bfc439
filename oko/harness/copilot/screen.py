"""Copilot CLI's screen: a composer between two rules, which a dialog replaces."""

import re
from collections.abc import Sequence

from oko.core.screen_state import Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import screens
from oko.harness.driver import ScreenView

_PROMPT_WIDTH = 2
_VIM_MODE = r"(?: -- \w+ -- ·)?"
_BUSY_FOOTER = re.compile(
    rf"{_VIM_MODE} (?:\S (?:Working|Cancelling|Compacting)|.*\besc (?:interrupt|edit prompt|cancel|stop))"
)
# It says "still waiting" once a slow server no longer delays input.
_LOADING_FOOTER = re.compile(rf"{_VIM_MODE} \S Loading(?!.*still waiting)")
_SIGN_IN_NOTICE = "Please use /login"
_CHOICE = re.compile(r"\s*(❯)?\s*(\d)\. (.*)")
_DENIAL_LABEL = re.compile(r"No\b|.*\(Esc\b")
_QUESTION_HINTS = re.compile(r"enter (?:accept|next|submit)|ctrl\+d decline")
_TRUST_TITLE = "Confirm folder trust"
_PLAN_TITLE = "Plan Ready for Review"
_BANNER_BOTTOM = "▔▔▔▔"  # a slow start shows only the banner for seconds
_MAX_FOOTER_ROWS = 3


def classify_screen(screen: ScreenView) -> ScreenState:
    last_line = next(filter(None, map(str.strip, reversed(screen.lines))), "")
    if not screen.has_bracketed_paste or last_line in ("", _BANNER_BOTTOM):
        return StartupScreen()
    return _read_composer(screen) or _read_box(screen.lines) or _read_form(screen.lines)


def get_insert_key(screen: ScreenView) -> bytes:
    """Vim's normal mode ignores a paste."""
    return b"i" if _is_in_vim_mode(screen, "NORMAL") else b""


def encode_interrupt(screen: ScreenView) -> bytes:
    """Two Esc within 500 ms interrupt. A slow redraw may separate the first two, and a third does no harm.

    Vim's insert mode consumes one more.
    """
    return screens.KITTY_ESCAPE_KEY * (3 + _is_in_vim_mode(screen, "INSERT"))


def _is_in_vim_mode(screen: ScreenView, mode: str) -> bool:
    return any(line.startswith(f" -- {mode} --") for line in screen.lines[screen.cursor[1] + 1 :])


def _read_composer(screen: ScreenView) -> ScreenState | None:
    lines, (column, row) = screen.lines, screen.cursor
    bounds = screens.find_enclosing_rules(lines, row)
    if not (bounds and screen.is_cursor_visible) or column < _PROMPT_WIDTH:
        return None
    top_row, bottom_row = bounds
    footer_lines = lines[bottom_row + 1 :]
    if any(map(_QUESTION_HINTS.search, lines[row + 1 : bottom_row])):  # a form's text field
        return None
    # In shell mode the marker is `!`, and Return would run the text.
    if lines[top_row + 1][:_PROMPT_WIDTH].strip() not in ("❯", "") or not any(footer_lines):
        return None
    if any(map(_LOADING_FOOTER.match, footer_lines)):
        return StartupScreen()
    for line in lines[max(top_row - _MAX_FOOTER_ROWS, 0) : top_row]:
        if line.startswith(_SIGN_IN_NOTICE):
            return Dialog(DialogKind.STARTUP, line)
    is_busy = any(map(_BUSY_FOOTER.match, footer_lines))
    return screens.read_composer(screen, top_row + 1, bottom_row - 1, _PROMPT_WIDTH, column, is_busy)


def _read_box(lines: Sequence[str]) -> Dialog | None:
    """The conversation is indented, so only a dialog has a border in the first column."""
    bottom_row = screens.find_row_above(lines, len(lines) - 1, lambda line: line.startswith("╰─"))
    if bottom_row is None or sum(map(bool, lines[bottom_row + 1 :])) > _MAX_FOOTER_ROWS:
        return None
    top_row = screens.find_row_above(lines, bottom_row, lambda line: line.startswith("╭─")) or 0
    rows = [line.removeprefix("│").removesuffix("│").rstrip() for line in lines[top_row:bottom_row]]
    matches = {index: match for index, row in enumerate(rows) if (match := _CHOICE.fullmatch(row))}
    first_row = max((index for index, match in matches.items() if match[2] == "1"), default=len(rows))
    choices = [match for index, match in matches.items() if index >= first_row]
    text = screens.extract_dialog_text([*rows[:first_row], "esc"])  # which it drops as the key hints
    selected_index = next((index for index, choice in enumerate(choices) if choice[1]), None)
    if text.startswith(_PLAN_TITLE):
        return Dialog(DialogKind.PLAN, text, deny=(screens.ESCAPE_KEY,))
    if selected_index is None or not _DENIAL_LABEL.match(choices[-1][3]):
        return Dialog(DialogKind.MENU, screens.extract_dialog_text(rows))
    # The last choice can be a text field, which takes a digit as text.
    arrow_keys = (screens.UP_KEY,) * (selected_index == len(choices) - 1)
    allow_keys = (*arrow_keys, b"1") if choices[0][3] == "Yes" else ()
    kind = DialogKind.STARTUP if text.startswith(_TRUST_TITLE) else DialogKind.PERMISSION
    return Dialog(kind, text, allow_keys, (screens.ESCAPE_KEY,))


def _read_form(lines: Sequence[str]) -> Dialog:
    bottom_row = screens.find_row_above(lines, len(lines) - 1, screens.is_horizontal_rule)
    if bottom_row and any(map(_QUESTION_HINTS.search, lines[max(bottom_row - 2, 0) : bottom_row])):
        top_row = screens.find_row_above(lines, bottom_row - 1, screens.is_horizontal_rule) or 0
        text = screens.extract_dialog_text(lines[top_row:bottom_row])
        return Dialog(DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,))
    return Dialog(DialogKind.UNKNOWN, screens.extract_dialog_text(lines))
