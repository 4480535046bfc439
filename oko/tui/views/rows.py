"""The list: the inbox above the agents."""

from functools import lru_cache
from typing import NamedTuple

from oko.core.text import format_agent_state, format_percent, format_record_cost
from oko.tui.model.fleet import Json, get_agent_key, get_label, is_pending
from oko.tui.model.listing import Row
from oko.tui.model.state import UiState
from oko.tui.views.spans import Line, Span, build_span, fit_line, justify_line
from oko.tui.views.work import describe_status, format_diff_size

# Only the terminal's own palette is used, so the UI suits any theme. No colour is the sole indicator.
KIND_STYLES = {"died": "red", "undelivered": "red", "sign": "yellow", "finished": "green"}
_KIND_ICONS = {"died": "✗", "undelivered": "✗", "sign": "!", "finished": "✓"}
_STATE_ICONS = {"working": ("●", "cyan"), "idle": ("○", "dim"), "dialog": ("◆", "magenta")}
_DELIVERY_STYLES = {"submitted": "green", "sending": "dim", "unconfirmed": "green", "queued": "cyan"}
_MIN_DIFF_SIZE_WIDTH = 56  # of a list that has space for the diff's size
_MAX_FIGURE_WIDTH = 16  # a host's number may have 300 digits, and all rows share the columns


class _RowCells(NamedTuple):
    name: str
    icon: Span
    summary: Span
    status: Span
    depth: int
    is_marked: bool
    figures: tuple[str, ...]  # the diff's size, the cost and the context use; none for an item


class _ColumnWidths(NamedTuple):
    total: int
    name: int
    figures: tuple[int, ...]
    status: int


def render_list(state: UiState, width: int, height: int) -> list[Line]:
    """Renders only the visible rows."""
    listing = state.listing
    listing.scroll_to_selection(height)
    end_index = listing.scroll_offset + height
    rows, selected_row = listing.rows[listing.scroll_offset : end_index], listing.selected_row
    name_width = min(listing.max_name_length + 1, width // 3)
    cells = [_build_cells(state, row, row.record, width) if row.record else None for row in rows]
    figures = [entry.figures for entry in cells if entry and entry.figures]
    figure_widths = tuple(max(map(len, column)) for column in zip(*figures, strict=True))
    status_width = max((len(entry.status.text) for entry in cells if entry and entry.figures), default=0)
    widths = _ColumnWidths(width, name_width, figure_widths, status_width if any(figure_widths) else 0)
    lines = [
        _layout_row(row.key, entry, widths, is_selected=row is selected_row) if entry else _render_label(row)
        for row, entry in zip(rows, cells, strict=True)
    ]
    if height > 4 and end_index < len(listing.rows):
        lines[-1] = [Span(f"   ↓ {listing.count_selectable_rows(end_index - 1):,} more", "dim")]
    return lines


def _render_label(row: Row) -> Line:
    return [build_span(f" {row.text}", "bold") if row.kind == "heading" else Span(f"   {row.text}", "dim")]


def _build_cells(state: UiState, row: Row, record: Json, width: int) -> _RowCells:
    key, table = get_agent_key(record), state.fleet.work
    figures: tuple[str, ...] = ()
    work = None
    if row.kind == "item":
        record = state.fleet.items.get(record["id"], record)
        icon, summary, status = _describe_item(
            record, record["id"] in state.fleet.items and is_pending(record)
        )
    else:
        if row.work_key:
            work = table.rows.get(row.work_key)
            icon, summary, status = Span("·", "dim"), Span(""), Span("no agent" if work else "removed", "dim")
        else:
            record = state.fleet.agents.get(key, record)
            work = table.find_row(record)
            icon, summary, status = _describe_agent(record)
        if work:
            summary = build_span(f"{work['id']} {work['title'][:200]}", "dim") if work["id"] else summary
            status = describe_status(table, work) or status
        figures = (
            format_diff_size(work) if work and width >= _MIN_DIFF_SIZE_WIDTH else "",
            format_record_cost(work if work and work["worktree"] else record) or "",
            format_percent(record.get("contextPercent")) or "",
        )
        figures = tuple(text[:_MAX_FIGURE_WIDTH] for text in figures)
    if (work if row.work_key and work else record).get("quiet"):  # its last state may no longer be true
        icon, summary, status = Span("?", "dim"), summary._replace(style="dim"), Span("quiet", "yellow")
    if (key,) in state.drafts:
        status = Span("unsent", "red")
    elif (delivery := state.fleet.deliveries.get(key)) and (
        row.kind == "agent" or delivery.status == "sending"
    ):
        status = Span(delivery.status, _DELIVERY_STYLES.get(delivery.status, "red"))
    return _RowCells(get_label(record), icon, summary, status, row.depth, key in state.listing.marks, figures)


@lru_cache(maxsize=512)
def _layout_row(key: str, cells: _RowCells, widths: _ColumnWidths, *, is_selected: bool) -> Line:
    """Is cached, so a frame lays out only the rows that changed."""
    mark = Span("+", "bold blue") if cells.is_marked else Span(" ")
    name = fit_line([build_span(cells.name)], widths.name - 2 * cells.depth)
    left_line = [mark, Span("  " * cells.depth), cells.icon, Span(" "), *name, Span(" "), cells.summary]
    columns = zip(cells.figures, widths.figures, strict=False)
    figures = "".join(f" {text:>{width}}" for text, width in columns if width)
    padding = " " * (widths.status - len(cells.status.text)) if figures else ""
    right = [Span(f" {figures} {padding}", "dim"), cells.status, Span(" ")]
    line = [Span(" "), *justify_line(left_line, right, widths.total - 1)]
    click = ("select", key)
    return [Span(span.text, "reverse" if is_selected else span.style, click) for span in line]


def _describe_item(item: Json, is_active: bool) -> tuple[Span, Span, Span]:
    style = KIND_STYLES.get(item["kind"], "magenta") if is_active else "dim"
    summary = build_span(item["summary"][:200], "" if is_active else "dim")
    return Span(_KIND_ICONS.get(item["kind"], "◆"), style), summary, build_span(item["kind"], style)


def _describe_agent(agent: Json) -> tuple[Span, Span, Span]:
    icon, style = _STATE_ICONS.get(agent["state"], ("·", "dim"))
    summary = build_span((agent["title"] or agent["harness"] or "")[:200], "dim")
    return Span(icon, style), summary, build_span(format_agent_state(agent), "dim")
