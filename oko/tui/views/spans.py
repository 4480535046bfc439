"""Lines of styled text. Text is never parsed as markup, and `build_span` removes its control characters."""

import re
import textwrap
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from oko.core.text import escape_control_characters

# Line separators, bidirectional controls and surrogates, which would reorder or break a line.
_UNSAFE_CHARACTER = re.compile("[\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

type Click = tuple[str, str]  # an action's name, and its argument
type Line = list[Span]


class Span(NamedTuple):
    text: str
    style: str = ""  # in Rich's syntax
    click: Click | None = None


def escape_text(text: str) -> str:
    """Keeps only newlines of the control characters."""
    return _UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", escape_control_characters(text))


def build_span(text: str, style: str = "", click: Click | None = None) -> Span:
    if not text.isprintable():
        text = re.sub("[\n\t]", " ", escape_text(text))
    return Span(text, style, click)


def measure_line(line: Iterable[Span]) -> int:
    return sum(cell_len(span.text) for span in line)


def fit_line(line: Line, width: int, ellipsis: str = "…") -> Line:
    """Truncates or pads `line` to exactly `width` cells. The result is shared, and must not change."""
    return _fit_spans(tuple(line), width, ellipsis)


@lru_cache(maxsize=4096)  # most lines of a frame were in the previous one
def _fit_spans(line: tuple[Span, ...], width: int, ellipsis: str) -> Line:
    if (padding := width - measure_line(line)) >= 0:
        return [*line, Span(" " * padding)] if padding else [*line]
    fitted_line, remaining_width = [], width - len(ellipsis)
    for span in line if width > 0 else ():
        if (span_width := cell_len(span.text)) > remaining_width:
            fitted_line.append(span._replace(text=set_cell_size(span.text, remaining_width) + ellipsis))
            break
        fitted_line.append(span)
        remaining_width -= span_width
    return fitted_line


def justify_line(left_line: Line, right_line: Line, width: int) -> Line:
    """Aligns `right_line` to the right edge, and truncates `left_line` to make space for it."""
    return fit_line([*fit_line(left_line, width - measure_line(right_line)), *right_line], width)


def fit_lines(lines: list[Line], width: int, height: int) -> list[Line]:
    return [fit_line(lines[index] if index < len(lines) else [], width) for index in range(height)]


@lru_cache(maxsize=256)
def wrap_text(text: str, width: int, style: str = "", *, is_diff: bool = False) -> list[Line]:
    """Drops no character, so a wrapped command is still exact. The result is shared, and must not change."""
    lines, width = [], max(2, width)
    for source_line in escape_text(text).expandtabs(4).split("\n"):
        line_style = {"+": "green", "-": "red", "@": "cyan"}.get(source_line[:1], style) if is_diff else style
        parts = [source_line]
        if cell_len(source_line) > width:
            parts = textwrap.wrap(source_line, width, drop_whitespace=False, break_on_hyphens=False)
            parts = [chunk for part in parts for chunk in chop_cells(part, width)]
        lines += [[Span(part, line_style)] for part in parts]
    return lines
