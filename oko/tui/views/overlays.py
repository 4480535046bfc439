"""The modals that cover the list and the detail pane. This is not needed for the first frame."""

from itertools import groupby

from oko.tui.model.fleet import get_label
from oko.tui.model.keymap import ACTIONS, Keymap
from oko.tui.model.modals import Help, MatchViewer, Picker, TrustReview
from oko.tui.views.detail import render_entry
from oko.tui.views.scrolling import crop_lines
from oko.tui.views.spans import Line, Span, build_span, fit_line, fit_lines, wrap_text

_HELP_COLUMN_WIDTH = 39


def render_overlay(
    modal: Help | Picker | MatchViewer | TrustReview, keymap: Keymap, width: int, height: int
) -> list[Line]:
    match modal:
        case Help():
            return crop_lines(_render_help(keymap, width), modal.scroll, height, "space")
        case Picker():
            return _render_picker(modal, width, height)
        case MatchViewer():
            return _render_match(modal, width, height)
        case TrustReview():
            return _render_review(modal, width, height)


def _render_review(review: TrustReview, width: int, height: int) -> list[Line]:
    """Scrolling cannot skip a line that was never displayed."""
    lines, scroll = wrap_text(review.text, width), review.scroll
    if len(lines) != scroll.line_count:  # it was wrapped to another width
        review.seen_line_count = 0
    start = scroll.offset = min(scroll.offset or 0, review.seen_line_count)
    visible_lines = crop_lines(lines, scroll, height, "space")
    review.seen_line_count = max(review.seen_line_count, start + scroll.height)
    return visible_lines


def _render_help(keymap: Keymap, width: int) -> list[Line]:
    blocks: list[list[Line]] = []
    for group, actions in groupby(ACTIONS, lambda action: action.group):
        blocks.append([[Span(group, "bold")]])
        for action in actions:
            key = Span(f"{keymap.format_key(action.name) or '(palette)':9} ", "bold blue")
            blocks[-1].append([key, Span(action.description)])
    attached_keys = zip(keymap.attach_keys, ("Return to this list", "Go to the next inbox item"), strict=True)
    blocks.append([[Span("While attached", "bold")]])
    blocks[-1] += [[Span(f"{key:9} ", "bold blue"), Span(text)] for key, text in attached_keys]
    column_count = max(1, min(3, width // _HELP_COLUMN_WIDTH))
    columns: list[list[Line]] = [[] for _ in range(column_count)]
    for block in blocks:
        min(columns, key=len).extend([*block, []])
    height = max(map(len, columns)) - 1
    padded_columns = [fit_lines(column, _HELP_COLUMN_WIDTH, height) for column in columns]
    return [[span for line in lines for span in line] for lines in zip(*padded_columns, strict=True)]


def _render_picker(picker: Picker, width: int, height: int) -> list[Line]:
    choices = picker.list_matches()
    label_width = min(width // 2, max((len(choice.label) for choice in choices), default=0) + 2)
    start = max(0, picker.index + 1 - height)
    lines = []
    for index, choice in enumerate(choices[start : start + height], start):
        label = fit_line([build_span(f" {choice.label}")], label_width)
        line = fit_line([*label, build_span(f" {choice.detail}", "dim")], width)
        style = "reverse" if index == picker.index else None
        lines.append([Span(span.text, style or span.style, ("pick", str(index))) for span in line])
    return lines or [[build_span(f" {picker.empty_text}", "dim")]]


def _render_match(viewer: MatchViewer, width: int, height: int) -> list[Line]:
    lines: list[Line] = []
    for entry in viewer.entries:
        is_match = entry["at"] == viewer.match["at"] and entry["kind"] == viewer.match["kind"]
        if is_match and viewer.scroll.offset is None:
            viewer.scroll.offset = max(0, len(lines) - 2)
        gutter = Span("▌ " if is_match else "  ", "blue")
        lines += [[gutter, *line] for line in render_entry(entry, width - 2, is_expanded=is_match)]
    heading = [build_span(get_label(viewer.match), "bold"), build_span(f"  {viewer.match['session']}", "dim")]
    return [heading, *crop_lines(lines, viewer.scroll, height - 1, "space")]
