"""Draws the demo agent's screen. The driver reads it by the same constants."""

import os

HORIZONTAL_RULE, PROMPT_MARKER = "─" * 40, "> "
BUSY_TEXT = "working; Esc interrupts"
LINE_GUTTER, WRAP_GUTTER = "│ ", "┊ "  # before a dialog's line, and before its continuation


def format_preview(draft: str) -> str:
    """Renders `draft` for the composer, always on one row."""
    if len(draft) <= 36 and draft.isascii() and draft.isprintable():
        return draft
    return f"[{len(draft)} characters] {ascii(draft[:14])[1:15]}…"


def render_composer(draft: str, is_busy: bool) -> list[str]:
    return [
        HORIZONTAL_RULE,
        PROMPT_MARKER + format_preview(draft),
        HORIZONTAL_RULE,
        BUSY_TEXT if is_busy else "",
    ]


def render_dialog(heading: str, lines: list[str], status: str) -> list[str]:
    column_count, row_count = os.get_terminal_size(1)
    rows = [row for line in lines for row in _wrap_line(line, column_count or 80)]
    if len(rows) > (max_rows := max((row_count or 24) - 4, 1)):
        rows[max_rows - 1 :] = [f"{LINE_GUTTER}… {len(rows) - max_rows + 1} more rows"]
    return [HORIZONTAL_RULE, heading, *rows, HORIZONTAL_RULE, status]


def draw_rows(rows: list[str]) -> None:
    """Leaves the cursor at the end of the third row from the end."""
    screen = "\x1b[K\r\n".join(rows)
    os.write(1, f"\x1b[?7l\x1b[H{screen}\x1b[J\x1b[{len(rows) - 2};{len(rows[-3]) + 1}H".encode())


def _wrap_line(line: str, column_count: int) -> list[str]:
    """No row ends in a space, which the screen would lose."""
    line = "".join(character if character.isprintable() else " " for character in line).rstrip()
    width = max((column_count - len(LINE_GUTTER) - 1) // (1 if line.isascii() else 2), 1)
    rows: list[str] = []
    while line or not rows:
        chunk = line[:width].rstrip() or line[:width]
        rows.append((WRAP_GUTTER if rows else LINE_GUTTER) + chunk)
        line = line[len(chunk) :]
    return rows
