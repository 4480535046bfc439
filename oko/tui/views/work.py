"""A work row's status, and the panes of its diff and its log."""

from oko.core.text import format_cost, format_count
from oko.tui.model.state import UiState
from oko.tui.model.work import WorkRow, WorkTable
from oko.tui.views.scrolling import compute_viewport
from oko.tui.views.spans import Line, Span, build_span, wrap_text

_CHECK_STYLES = {"passed": "green", "failed": "red", "stale": "yellow", "running": "cyan"}
_COMMAND_LABELS = {"setup": "setup", "verify": "checking", "merge": "merge check", "teardown": "teardown"}
_MERGE_LABELS = {"queued": "merge queued", "landed": "merged"}


def describe_status(table: WorkTable, row: WorkRow) -> Span | None:
    """Returns the step in progress, else a failure, else the check's result, if there is any."""
    label = _COMMAND_LABELS.get(row["running"]) or _MERGE_LABELS.get(row["merge"], row["merge"])
    if label := label or table.pending_labels.get(row["key"]):
        return build_span(label, "cyan")
    if failure := table.failures.get(row["key"]):
        return Span(f"{failure.operation} failed", "red")
    if row["failure"]:
        return Span("error", "red")
    if (check := row["verification"]["state"]) in _CHECK_STYLES:
        return Span("checking" if check == "running" else check, _CHECK_STYLES[check])
    return Span("unverified", "yellow") if row["state"] == "repaired" else None


def format_diff_size(row: WorkRow) -> str:
    return f"+{diff['added']} -{diff['removed']}" if (diff := row["diff"]) and diff["files"] else ""


def render_work_summary(table: WorkTable, row: WorkRow) -> list[Line]:
    facts = [
        row["conflictsWith"] and f"conflicts with {', '.join(row['conflictsWith'])}",
        format_diff_size(row) and f"{format_count(row['diff']['files'], 'file')} {format_diff_size(row)}",
        row["dirty"] and "uncommitted",
        row["ahead"] and f"{row['ahead']} ahead",
        row["behind"] and f"{row['behind']} behind",
        row["branch"] and f"{row['branch']} → {row['base'] or 'HEAD'}",
        row["budget"] and f"budget {format_cost(row['budget'])}",
        row["pullRequest"],
    ]
    status = describe_status(table, row)
    facts_span = build_span(" · ".join(filter(None, facts)), "dim")
    return [
        [build_span(f"{row['id']} ", "bold"), build_span(row["title"][:300])] if row["id"] else [],
        [status, Span("  "), facts_span] if status else [facts_span],
    ]


def render_document(state: UiState, width: int, height: int) -> list[Line]:
    """Lays out only the visible lines. A failure is whole after the log, and has one line above the diff."""
    table, row, scroll = state.fleet.work, state.work, state.detail.scroll
    header = [line for line in render_work_summary(table, row) if line] if row else []
    failure_text = row and table.get_failure_text(row)
    document = state.document
    is_loaded = document and document.subject == state.document_subject
    lines = document.lines if document and is_loaded else [("Loading…", "dim")]
    trailer: list[Line] = []
    if state.view == "diff":
        scroll.offset = scroll.offset or 0
        header += [[build_span(failure_text[:300], "red", ("log", ""))]] if failure_text else []
    else:
        trailer = wrap_text(failure_text, width, "red") if failure_text else []
        if scroll.offset == scroll.line_count - scroll.height:
            scroll.offset = None  # follows new output again
    page_key = state.keymap.format_key("pageDown")
    indexes, position = compute_viewport(len(lines) + len(trailer), scroll, height - len(header), page_key)
    texts = [(text.expandtabs(4), style) for text, style in lines[indexes.start : indexes.stop]]
    step = max(1, width // 2)
    overflow = max((len(text) for text, _ in texts), default=0) - width
    start_column = step * (state.detail.pan_count % (1 + max(0, -(-overflow // step))))
    body = [[build_span(text[start_column : start_column + width + 1], style)] for text, style in texts]
    body += trailer[max(0, indexes.start - len(lines)) : max(0, indexes.stop - len(lines))]
    return [*header, *body, *position]
