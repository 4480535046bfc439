"""Reading OMP's screen, in each of its composer shapes."""

import re
from collections.abc import Sequence

from attrs import evolve

from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import screens
from oko.harness.driver import ScreenView

_IDLE_TITLE, _BLOCKED_TITLE = "π >", "π !"
_PANEL_TOP = re.compile(r"(?:╭─|\+-) (\w.*?) [─-]")
_PANEL_SECTION_END = re.compile(r"[├╰]─|\+--")
_CHOICE_PATTERN = re.compile(r"[│|] +(?:\S )?(?:Approve|Always Approve|Deny).*[│|]")
_APPROVE_HINT, _APPROVE_ONCE_KEY = "Ctrl+Q approve", b"\x11"
_CLOSE_HINT = re.compile(r"\b(?:to close|cancel|esc)\b", re.IGNORECASE)

# The left edge of the composer: on every row, or only on the first.
_ROW_GUTTER = re.compile(r"(?:│ |╰─|[▐▎])(?: |$)")
_FIRST_ROW_GUTTER = re.compile(r"(?:╰─|\+-|❯|>)(?: |$)")
_DRAWN_CARET = "▏"
_RIGHT_BORDER = re.compile(r" *(?:─╯|│|▌)$", re.MULTILINE)


def read_screen(screen: ScreenView) -> ScreenState:
    if not (screen.title or screen.status) or not any(screen.lines):
        return StartupScreen()
    # The composer stays on the screen below a dialog.
    if screen.status.is_blocked if screen.status else screen.title.startswith(_BLOCKED_TITLE):
        return _read_dialog(screen.lines)
    if composer := _read_composer(screen):
        return composer
    if any(line.lstrip().startswith("Setup step ") for line in screen.lines):
        return Dialog(DialogKind.STARTUP, screens.extract_dialog_text(screen.lines))
    last_rows = [line for line in screen.lines if line][-3:]
    is_menu = not screen.is_cursor_visible and any(map(_CLOSE_HINT.search, last_rows))
    kind = DialogKind.MENU if is_menu else DialogKind.UNKNOWN
    return Dialog(kind, screens.extract_dialog_text(screen.lines))


def _read_composer(screen: ScreenView) -> Composer | None:
    row, caret_position = screen.cursor[1], screens.find_caret(screen)
    if caret_position is None or not screen.has_bracketed_paste:
        return None
    if not (bounds := _find_composer_bounds(screen.lines, row)):
        return None
    first_row, last_row, indent = bounds
    if caret_position < indent:
        return None
    is_busy = screen.title.startswith("π ") and not screen.title.startswith(_IDLE_TITLE) and not screen.status
    composer = screens.read_composer(screen, first_row, last_row, indent, caret_position, is_busy)
    draft, trailing_text = (_RIGHT_BORDER.sub("", text) for text in (composer.draft, composer.trailing_text))
    return evolve(composer, draft=draft, trailing_text=trailing_text.removeprefix(_DRAWN_CARET).strip())


def _find_composer_bounds(lines: Sequence[str], row: int) -> tuple[int, int, int] | None:
    """The first and last row of the composer around `row`, and the column at which its text starts."""
    if gutter_match := _ROW_GUTTER.match(lines[row]):
        first_row = (screens.find_row_above(lines, row, lambda line: not _ROW_GUTTER.match(line)) or 0) + 1
        end = screens.find_row_below(lines, row, lambda line: not _ROW_GUTTER.match(line)) or len(lines)
        if lines[first_row - 1].startswith("╭──") or lines[row][0] in "▐▎":
            return first_row, end - 1, 2 if gutter_match[0][0] in "▐▎" else 3
    top_row = screens.find_row_above(lines, row, lambda line: line[:1].strip())
    if top_row is None:
        return None
    if gutter_match := _FIRST_ROW_GUTTER.match(lines[top_row]):
        indent = len(gutter_match[0].rstrip()) + 1
    elif screens.is_horizontal_rule(lines[top_row]) and screens.find_enclosing_rules(lines, row):
        top_row, indent = top_row + 1, 1
    else:
        return None
    # A status line or a list of completions may follow; it is less indented.
    end = screens.find_row_below(lines, row + 1, lambda line: line[:indent].strip()) or len(lines)
    return top_row, max(row, screens.find_row_above(lines, end - 1, bool) or 0), indent


def _read_dialog(lines: Sequence[str]) -> Dialog:
    """The text stops at the panel's key hints: a spinner and a timer follow those."""
    top_row = screens.find_row_above(lines, len(lines) - 1, _PANEL_TOP.match)
    last_choice = screens.find_row_above(lines, len(lines) - 1, _CHOICE_PATTERN.fullmatch)
    end = screens.find_row_below(lines, max(top_row or 0, last_choice or 0) + 1, _PANEL_SECTION_END.match)
    panel_lines = lines[top_row:end]
    if top_row is not None and lines[top_row][3:].startswith("Ask"):
        return Dialog(
            DialogKind.QUESTION, screens.extract_dialog_text(panel_lines), deny=(screens.ESCAPE_KEY,)
        )
    # Return confirms the selection, which may grant lasting approval and may be drawn late.
    if end is None or not any(_APPROVE_HINT in line for line in lines[end + 1 : end + 3]):
        return Dialog(DialogKind.UNKNOWN, screens.extract_dialog_text(panel_lines))
    text = screens.extract_dialog_text([line for line in panel_lines if not _CHOICE_PATTERN.fullmatch(line)])
    return Dialog(DialogKind.PERMISSION, text, (_APPROVE_ONCE_KEY,), (screens.ESCAPE_KEY,))
