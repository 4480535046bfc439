"""The detail pane: the selected item, or its agent's screen, messages, diff or log."""

import re
from datetime import datetime

from rich.cells import cell_len

from oko.core.text import format_percent, format_record_cost
from oko.tui.model.fleet import Json, get_label
from oko.tui.model.state import UiState
from oko.tui.views.rows import KIND_STYLES
from oko.tui.views.scrolling import crop_lines
from oko.tui.views.spans import Line, Span, build_span, fit_line, justify_line, wrap_text
from oko.tui.views.work import render_document, render_work_summary

_SCREEN_STYLES = {
    "bold": "bold",
    "faint": "dim",
    "italic": "italic",
    "underline": "underline",
    "inverse": "reverse",
    "hidden": "conceal",
    "struck": "strike",
}
_DIFF_HEADER = re.compile(r"^(@@ |\+\+\+ )", re.MULTILINE)
MULTIPLE_SUFFIX = " (one or more)"  # as in `oko.core.dialog_requests`, which is slow to import
_ENTRY_HEADINGS = {
    "permission": "Asks for permission",
    "question": "Asks a question",
    "plan": "Proposes a plan",
    "startup": "Asks at start-up",
    "undelivered": "A message was not delivered",
    "sign": "Needs attention",
}


def render_detail(state: UiState, width: int, height: int) -> list[Line]:
    """Also reports to the guard which lines of a request it rendered."""
    row, item, agent = state.listing.selected_row, state.item, state.agent
    if row is None or row.record is None:
        is_empty = state.fleet.is_loaded and not state.listing.filter_text
        hint = f"No agent is running. Press {state.keymap.format_key('start')} to start one."
        return [[], *wrap_text(hint, width, "dim")] if is_empty else []
    heading, height = _render_heading(state, agent or row.record, width), height - 1
    scroll = state.detail.scroll
    if host := state.quiet_host:
        lines = [[], *wrap_text(state.fleet.describe_outage(host), width, "yellow")]
        lines += _render_item(state, item, width) if state.view == "item" and item else []
        scroll.offset = scroll.offset or 0
        return [heading, *crop_lines(lines, scroll, height, state.keymap.format_key("pageDown"))]
    if state.view == "item" and item:
        lines = _render_item(state, item, width)
        offset = scroll.offset or 0
        scroll.offset = state.guard.limit_offset(offset, len(lines)) if item["dialog"] else offset
        body = crop_lines(lines, scroll, height, state.keymap.format_key("pageDown"))
        if item["dialog"]:
            state.guard.set_viewport((scroll.offset, scroll.offset + scroll.height, len(lines)))
        return [heading, *body]
    if state.document_subject:
        return [heading, *render_document(state, width, height)]
    if state.view == "screen" and agent and (screen := state.screens.get(agent["terminal"])):
        return [heading, *_render_screen(state, screen, width, height)]
    if state.view == "messages" and (entries := state.messages.get(state.agent_key or "")) is not None:
        if scroll.offset == scroll.line_count - scroll.height:
            scroll.offset = None  # follows new messages again
        lines = [line for entry in entries for line in render_entry(entry, width)]
        return [heading, *crop_lines(lines or [[], [Span("No messages yet.", "dim")]], scroll, height)]
    return [heading]


def render_entry(entry: Json, width: int, *, is_expanded: bool = False) -> list[Line]:
    """A tool's result, a thought and generated text take one line, unless `is_expanded`."""
    text, kind = entry["text"].strip(), entry["kind"]
    lines: list[Line] = []
    if kind == "user":
        lines = [
            [],
            [build_span(f"› {entry['from'] or 'user'}", "bold blue")],
            *wrap_text(text, width, "bold"),
        ]
    elif text and (kind == "assistant" or is_expanded):
        lines = [[], *wrap_text(text, width)]
    elif text:
        is_error = entry["error"] or kind == "provider_failure"
        lines = [[build_span(f"  {text[: 2 * width]}", "red" if is_error else "dim")]]
    calls = entry["calls"]
    return lines + [[build_span(f"▸ {call['tool']} ", "cyan"), build_span(call["summary"])] for call in calls]


def format_timestamp(timestamp: str | None, pattern: str) -> str:
    """Formats in local time. An age would need a timer to stay correct."""
    try:
        return datetime.fromisoformat(timestamp or "").astimezone().strftime(pattern)
    except ValueError, OverflowError:
        return ""


def _render_heading(state: UiState, record: Json, width: int) -> Line:
    tabs: Line = []
    for view in state.views:
        label = "request" if view == "item" and state.dialog else view
        tabs += [Span("  "), Span(label, "underline" if view == state.view else "dim", ("showView", view))]
    is_outside = not record["terminal"] and (state.agent or not state.work)
    summary_fields = [record.get("harness"), record.get("model"), "outside Oko" if is_outside else None]
    summary_fields.append(format_record_cost(record))
    if percent := format_percent(record.get("contextPercent")):
        summary_fields.append(f"context {percent}")
    title = [
        build_span(get_label(record), "bold"),
        build_span(f"  {' · '.join(filter(None, summary_fields))}", "dim"),
    ]
    return justify_line(title, tabs, width)


def _render_item(state: UiState, item: Json, width: int) -> list[Line]:
    kind, dialog = item["kind"], item["dialog"]
    heading = build_span(
        _ENTRY_HEADINGS.get(kind, kind.capitalize()), f"bold {KIND_STYLES.get(kind, 'magenta')}"
    )
    lines = [[], [heading, Span(f"  {format_timestamp(item['at'], '%H:%M')}", "dim")], []]
    if dialog is None:
        lines += wrap_text(item["detail"] or item["summary"], width)
        if kind == "sign" and item["command"] not in item["detail"]:
            lines += [[], *wrap_text(f"$ {item['command']}", width, "dim")]
        if work := state.work:
            lines += [[], *render_work_summary(state.fleet.work, work)]
        return lines
    if state.question:
        return lines + _render_question(state, dialog, width)
    is_diff = kind == "permission" and bool(_DIFF_HEADER.search(dialog["request"]))
    return lines + wrap_text(dialog["request"], width, is_diff=is_diff)


def _render_question(state: UiState, dialog: Json, width: int) -> list[Line]:
    question_index, question_count = len(state.detail.answers), len(dialog["questions"])
    question = dialog["questions"][question_index]
    other_lines, option_texts = _split_question_request(dialog)
    lines = [line for text in other_lines for line in wrap_text(text, width)]
    position = f"{question_index + 1} of {question_count}: " if question_count > 1 else ""
    lines += wrap_text(position + question["text"], width, "bold")
    keys = state.keymap.get_keys("choose")
    for number, option in enumerate(option_texts[question_index], 1):
        label = f" {keys[number - 1] if number <= len(keys) else ' '} "
        if question["multiple"]:
            label += "[x] " if number in state.detail.selected_options else "[ ] "
        click = ("chooseOption", str(number))
        for index, (span,) in enumerate(wrap_text(option, width - len(label))):
            prefix = Span(" " * len(label) if index else label, "bold blue", click)
            lines.append([prefix, span._replace(click=click)])
    return lines


def _split_question_request(dialog: Json) -> tuple[list[str], list[list[str]]]:
    """Returns the request's lines that repeat no question or option, and the described options."""
    questions = dialog["questions"]
    other_lines, option_texts, index = [], [list(question["options"]) for question in questions], -1
    for line in filter(str.strip, dialog["request"].split("\n")):
        heading = f": {line.removesuffix(MULTIPLE_SUFFIX)}"
        if index + 1 < len(questions) and heading.endswith(f": {questions[index + 1]['text']}"):
            index += 1
            continue
        for number, option in enumerate(questions[index]["options"] if index >= 0 else (), 1):
            if f"{line.strip()}: ".startswith(f"{number}. {option}: "):
                option_texts[index][number - 1] = line.strip().removeprefix(f"{number}. ")
                break
        else:
            other_lines.append(line)
    return other_lines, option_texts


def _render_screen(state: UiState, screen: Json, width: int, height: int) -> list[Line]:
    """Shows the last rows that have text, since a CLI's composer and newest output are there."""
    rows = list(screen["rows"])
    while rows and not any(run["text"].strip() for run in rows[-1]):
        rows.pop()
    column_offsets = [*range(0, screen["columns"] - width, max(1, width)), max(0, screen["columns"] - width)]
    column_offset = column_offsets[state.detail.pan_count % len(column_offsets)]
    lines = [_drop_columns([_convert_run(run) for run in row], column_offset) for row in rows]
    return [fit_line(line, width, "") for line in crop_lines(lines, state.detail.scroll, height)]


def _convert_run(run: Json) -> Span:
    words = [word for flag, word in _SCREEN_STYLES.items() if flag in run]
    words += [
        prefix + run[colour_layer]
        for colour_layer, prefix in (("fg", ""), ("bg", "on "))
        if colour_layer in run
    ]
    return build_span(run["text"], " ".join(words))


def _drop_columns(line: Line, column_count: int) -> Line:
    for index, span in enumerate(line):
        text = span.text
        while text and column_count > 0:
            text, column_count = text[1:], column_count - cell_len(text[0])
        if column_count <= 0:
            return [span._replace(text=" " * -column_count + text), *line[index + 1 :]]
    return []
