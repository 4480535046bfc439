"""The layout of one frame."""

from oko.tui.model.modals import Help, MatchViewer, Picker, TrustReview
from oko.tui.model.state import UiState
from oko.tui.views.bars import render_header, render_hints, render_message_area
from oko.tui.views.detail import render_detail
from oko.tui.views.rows import render_list
from oko.tui.views.spans import Line, Span, fit_lines
lazy from oko.tui.views.overlays import render_overlay

_MIN_SIDE_BY_SIDE_WIDTH = 100
_MIN_WIDTH, _MIN_HEIGHT = 30, 10


def render_frame(state: UiState, width: int, height: int, now: float) -> list[Line]:
    """Returns `height` lines of `width` cells."""
    state.guard.set_viewport(None)
    if width < _MIN_WIDTH or height < _MIN_HEIGHT:
        return fit_lines([[Span(f"Oko needs {_MIN_WIDTH}x{_MIN_HEIGHT} cells.")]], width, height)
    message_lines = render_message_area(state, width - 2)[-(height - 7) :]
    body = _render_body(state, width, height - 3 - len(message_lines), list_height=(height - 4) * 2 // 5)
    footer = _indent_lines([*message_lines, render_hints(state, width - 2, now)])
    return fit_lines([render_header(state, width), *body, *footer], width, height)


def _render_body(state: UiState, width: int, height: int, list_height: int) -> list[Line]:
    """Returns a rule and `height` lines. `list_height` applies when the panes are stacked."""
    rule = [Span("─" * width, "dim")]
    if isinstance(state.modal, Help | Picker | MatchViewer | TrustReview):
        lines = _indent_lines(render_overlay(state.modal, state.keymap, width - 2, height))
    elif state.is_zoomed:
        lines = _indent_lines(render_detail(state, width - 2, height))
    elif width < _MIN_SIDE_BY_SIDE_WIDTH:
        list_height = min(list_height, height - 3)
        lines = [*fit_lines(render_list(state, width, list_height), width, list_height), rule]
        lines += _indent_lines(render_detail(state, width - 2, height - len(lines)))
    else:
        list_width = min(80, width // 2) if state.fleet.work.rows else min(64, width * 2 // 5)
        detail_width = width - list_width - 3
        left_lines = fit_lines(render_list(state, list_width, height), list_width, height)
        right_lines = fit_lines(render_detail(state, detail_width, height), detail_width, height)
        rule = [Span(f"{'─' * list_width}┬{'─' * (detail_width + 2)}", "dim")]
        lines = [
            [*row, Span("│ ", "dim"), *detail] for row, detail in zip(left_lines, right_lines, strict=True)
        ]
    return [rule, *lines[:height], *[[]] * (height - len(lines))]


def _indent_lines(lines: list[Line]) -> list[Line]:
    return [[Span(" "), *line] for line in lines]
