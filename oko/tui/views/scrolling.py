"""Selects the visible lines of a text that is longer than its pane."""

from oko.tui.model.modals import Scroll
from oko.tui.views.spans import Line, Span


def crop_lines(lines: list[Line], scroll: Scroll, height: int, page_key: str = "") -> list[Line]:
    """Returns the visible lines. If some are hidden, the last line says so."""
    indexes, position = compute_viewport(len(lines), scroll, height, page_key)
    return [*lines[indexes.start : indexes.stop], *position]


def compute_viewport(line_count: int, scroll: Scroll, height: int, page_key: str) -> tuple[range, list[Line]]:
    """Returns the indexes of the visible lines, and the line that gives the position if some are hidden."""
    scroll.line_count = line_count
    scroll.height = max(0, height if line_count <= height else height - 1)
    last_offset = max(0, line_count - scroll.height)
    if scroll.offset is not None:
        scroll.offset = min(scroll.offset, last_offset)
    start = last_offset if scroll.offset is None else scroll.offset
    if not last_offset:
        return range(line_count), []
    if start < last_offset:
        hint = f": {page_key} scrolls" if page_key else ""
        position = Span(
            f"↓ {last_offset - start:,} more of {line_count:,} lines{hint}", "bold", ("pageDown", "")
        )
    else:
        position = Span(f"↑ {start:,} more of {line_count:,} lines", "dim", ("pageUp", ""))
    return range(start, start + scroll.height), [[position]]
