"""Classifies OpenCode's screen. Its composer and its requests are panels with a bar on their left."""

import re
from collections.abc import Sequence

from oko.core.screen_state import Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import screens
from oko.harness.driver import ScreenView
from oko.harness.opencode.launch import ALLOW_KEY

_BAR, _CORNER = "┃", "╹"
_TEXT_INDENT = 3  # from the bar
_MARGIN_COLUMNS = 2
_SIDEBAR_COLUMNS, _MAX_COLUMNS_WITHOUT_SIDEBAR = 42, 120
_BUSY_HINT = re.compile(r"\besc (?:again to )?interrupt\b|\[retrying ")
_PERMISSION_CHOICES = re.compile(r"Allow once +Allow always +Reject")
_QUESTION_HINTS = re.compile(r"\benter (?:submit|confirm|toggle) +esc dismiss\b")
_MENU_TITLE = re.compile(r"(\S+(?: \S+)*) {4,}esc(?: {2,}|$)")
_MAX_STARTUP_NOTICE_ROWS = 3
_STARTUP_TITLES = ("Connect a provider",)


def classify_screen(screen: ScreenView) -> ScreenState:
    lines = screen.lines
    if state := _read_composer(screen):
        return state
    if menu := _read_menu(lines):
        return menu
    if request := _read_request(screen):
        return request
    # The home screen is drawn in stages, and its composer gets the cursor last.
    if screen.title in ("", "OpenCode") or sum(map(bool, lines)) <= _MAX_STARTUP_NOTICE_ROWS:
        return StartupScreen()
    return Dialog(DialogKind.UNKNOWN, screens.extract_dialog_text(lines))


def _read_composer(screen: ScreenView) -> ScreenState | None:
    """From the top, the panel has a blank row, the draft, a blank row, and the agent and model."""
    lines, (column, row) = screen.lines, screen.cursor
    bar_column = lines[row].find(_BAR)
    if not (screen.is_cursor_visible and screen.has_bracketed_paste) or bar_column < 0:
        return None

    def is_in_panel(line: str) -> bool:
        return line[bar_column : bar_column + 1] == _BAR

    bottom_row = screens.find_row_below(lines, row, lambda line: not is_in_panel(line))
    if bottom_row is None or bottom_row < row + 3:
        return None
    border, footer = lines[bottom_row][bar_column:], " ".join(lines[bottom_row + 1 : bottom_row + 3])
    if border.startswith(_CORNER):
        end_column = bar_column + len(border) - len(border.lstrip(f"{_CORNER}▀"))
    elif footer.strip() and " · " in lines[bottom_row - 1]:  # a transparent theme draws no border
        end_column = _get_content_width(screen) - _MARGIN_COLUMNS
    else:
        return None
    if "exit shell mode" in footer:
        return Dialog(DialogKind.MENU, "Its message box is in shell mode.", deny=(screens.ESCAPE_KEY,))
    # The completion menu is directly above the panel, and has a bar on both sides.
    row_above = screens.find_row_above(
        lines,
        row,
        lambda line: not is_in_panel(line) or line[end_column - 1 : end_column] == _BAR,
    )
    first_row = 0 if row_above is None else row_above + 1
    view = _CroppedScreen(screen, end_column)
    return screens.read_composer(
        view,
        min(first_row + 1, row),
        bottom_row - 3,
        bar_column + _TEXT_INDENT,
        column,
        bool(_BUSY_HINT.search(footer)),
    )


def _get_content_width(screen: ScreenView) -> int:
    columns = screen.size[0]
    return columns - _SIDEBAR_COLUMNS * (columns > _MAX_COLUMNS_WITHOUT_SIDEBAR)


def _read_menu(lines: Sequence[str]) -> Dialog | None:
    """A menu is drawn over the conversation, with `esc` at the right of its title."""
    for row, line in enumerate(lines):
        if title := _MENU_TITLE.search(line):
            kind = DialogKind.STARTUP if title[1] in _STARTUP_TITLES else DialogKind.MENU
            menu_lines = [line[title.start() : title.end()] for line in lines[row : row + len(lines) // 2]]
            return Dialog(kind, screens.extract_dialog_text([title[1], *menu_lines[1:]]))
    return None


def _read_request(screen: ScreenView) -> Dialog | None:
    """A request replaces the composer, so it is the last panel. A reply that quotes one is not."""
    lines = screen.lines
    last_row = screens.find_row_above(lines, len(lines) - 1, lambda line: line.lstrip().startswith(_BAR))
    if last_row is None or last_row < len(lines) - 3:
        return None
    row_above = screens.find_row_above(lines, last_row, lambda line: not line.lstrip().startswith(_BAR))
    panel_rows = range(0 if row_above is None else row_above + 1, last_row + 1)
    lines = _CroppedScreen(screen, _get_content_width(screen)).lines
    for hints_row in reversed(panel_rows[-5:]):
        text = screens.extract_dialog_text(lines[panel_rows.start : hints_row])
        # The panel can be drawn before the call's arguments have arrived.
        if _PERMISSION_CHOICES.search(lines[hints_row]) and not text.endswith("\n# Shell command"):
            return Dialog(DialogKind.PERMISSION, text.removeprefix("△ "), (ALLOW_KEY,), (screens.ESCAPE_KEY,))
        if _QUESTION_HINTS.search(lines[hints_row]):
            return Dialog(DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,))
    return None


class _CroppedScreen:
    """The columns of a screen before `end_column`: a sidebar may follow."""

    def __init__(self, screen: ScreenView, end_column: int) -> None:
        self._screen, self._end_column = screen, end_column
        self.lines = [self._crop_text(line, row) for row, line in enumerate(screen.lines)]
        self.title, self.status, self.cursor, self.size = (
            screen.title,
            screen.status,
            screen.cursor,
            screen.size,
        )
        self.is_cursor_visible, self.has_bracketed_paste = (
            screen.is_cursor_visible,
            screen.has_bracketed_paste,
        )

    def _crop_text(self, text: str, row: int) -> str:
        if len(text) <= self._end_column // 2 or self._end_column >= self._screen.size[0]:
            return text
        return text.removesuffix(self._screen.read_row_from(self._end_column, row)).rstrip()

    def read_row_from(self, column: int, row: int) -> str:
        text = self._screen.read_row_from(column, row)
        return text.removesuffix(self._screen.read_row_from(self._end_column, row)).rstrip()

    def is_inverse(self, column: int, row: int) -> bool:
        return self._screen.is_inverse(column, row)

    def is_blank(self, column: int, row: int) -> bool:
        return self._screen.is_blank(column, row)
