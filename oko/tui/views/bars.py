"""The header, and the footer with its prompt, notice and key hints."""

from rich.cells import cell_len

from oko.tui.model.editor import Editor
from oko.tui.model.fleet import is_attachable, is_dismissible
from oko.tui.model.modals import Confirmation, Help, MatchViewer, Picker, Prompt, TrustReview
from oko.tui.model.state import UiState
from oko.tui.views.spans import Line, Span, build_span, escape_text, justify_line, measure_line, wrap_text

_MAX_PROMPT_LINES, _MAX_NOTICE_LINES = 5, 3


def render_header(state: UiState, width: int) -> Line:
    line = [Span(" Oko  ", "bold")]
    if not state.is_connected:
        stale_text = " Stale: reconnecting to the service. `oko up` starts it. "
        return [
            *line,
            Span(stale_text, "reverse red") if state.fleet.is_loaded else Span("connecting", "dim"),
        ]
    if count := state.fleet.pending_count:
        line.append(Span(f"{count} {'needs' if count == 1 else 'need'} you  ", "bold magenta", ("next", "")))
    if quiet_hosts := sorted(name for name, host in state.fleet.hosts.items() if not host["connected"]):
        label = ", ".join(quiet_hosts) if len(quiet_hosts) < 4 else f"{len(quiet_hosts)} hosts"
        line.append(build_span(f"{label} not connected  ", "bold yellow"))
    counts = state.fleet.state_counts
    line.append(
        Span("  ".join(f"{counts[name]:,} {name}" for name in ("working", "idle") if counts[name]), "dim")
    )
    listing = state.listing
    mode_labels = [f"/{listing.filter_text[:30]}" * bool(listing.filter_text)]
    mode_labels += [
        f"{len(listing.marks)} marked" * bool(listing.marks),
        "with ended" * listing.includes_ended,
    ]
    return justify_line(line, [build_span("  ".join(filter(None, mode_labels)) + " ", "bold blue")], width)


def render_message_area(state: UiState, width: int) -> list[Line]:
    """Returns the notice and the prompt, which are drawn above the key hints."""
    lines: list[Line] = []
    if notice := state.notice:
        lines += wrap_text(notice.text, width, "red" if notice.is_error else "")[:_MAX_NOTICE_LINES]
    match state.modal:
        case Prompt(label=label, editor=editor) | Picker(label=label, editor=editor):
            lines += _render_editor(build_span(f"{label[: width // 2]} › ", "bold blue"), editor, width)
        case Confirmation(question=question):
            lines += wrap_text(question, width, "bold")
        case TrustReview():
            lines.append([Span("Trust this file?", "bold")])
    return lines or [[]]


def render_hints(state: UiState, width: int, now: float) -> Line:
    match state.modal:
        case Prompt():
            return _render_fixed_hints(enter="submit", esc="close", **{"ctrl+j": "new line"})
        case Picker():
            return _render_fixed_hints(enter="choose", esc="close", **{"↑↓": "select"})
        case Confirmation():
            return _render_fixed_hints(y="yes", n="no")
        case TrustReview(is_complete=False):
            return _render_fixed_hints(space="read the rest", n="no")
        case TrustReview(is_armed=is_armed):
            return _render_fixed_hints(y="trust", n="no") if is_armed else _render_fixed_hints(n="no")
        case Help():
            return _render_fixed_hints(esc="close")
        case MatchViewer():
            return _render_fixed_hints(enter="attach or resume", space="scroll", esc="back")
    line: Line = []
    last_hint = _render_hint(state.keymap.format_key("help"), "keys", "help")
    available_width = width - measure_line(last_hint)
    for action, label in [*_list_answer_hints(state, now), *_list_general_hints(state, now)]:
        hint = (
            _render_hint(state.keymap.format_key(action), label, action) if action else [Span(label, "dim")]
        )
        if (hint_width := measure_line(hint)) <= available_width:
            line += hint
            available_width -= hint_width
    return justify_line(line, last_hint[:-1], width)


def _list_answer_hints(state: UiState, now: float) -> list[tuple[str, str]]:
    """The answer keys appear only while they work."""
    item, dialog, question = state.item, state.dialog, state.question
    if not (item and dialog and state.is_connected) or state.quiet_host:
        return []
    if not dialog["answerable"]:
        return [("", "Answer it in its terminal.  ")]
    if state.detail.is_answered:
        return [("", "Answering…  ")]
    if state.view != "item":
        return [("view", "request")]
    if not state.guard.is_request_complete():
        return [("pageDown", "read the rest")]
    if state.guard.is_delayed(now):
        return [("", "New request…  ")]
    if question:
        hints = [("choose", "choose")] if question["options"] else []
        hints += [("allow", "confirm")] if question["multiple"] else []
        hints += [] if state.listing.marks else [("reply", "type an answer")]
        return [*hints, ("deny", "decline")]
    if item["kind"] == "plan":
        return [("allow", "approve"), ("deny", "reject"), ("denyWithReason", "feedback")]
    hints = [("allow", "allow"), ("deny", "deny")]
    return hints if item["kind"] == "startup" else [*hints, ("denyWithReason", "reason")]


def _list_general_hints(state: UiState, now: float) -> list[tuple[str, str]]:
    item, agent, work = (None, None, None) if state.quiet_host else (state.item, state.agent, state.work)
    is_live = agent is not None and is_attachable(agent)
    is_reviewable = work and work["worktree"] and not state.dialog
    hints = (
        ("back", "back", state.is_zoomed),
        ("reply", "send to marked", state.listing.marks),
        ("removeAttempts", "remove other attempts", state.fleet.work.list_other_attempts()),
        ("diff", "diff", is_reviewable and state.view != "diff"),
        ("log", "log", is_reviewable and state.view != "log"),
        ("merge", "merge marked" if state.listing.marks else "merge", is_reviewable),
        ("remove", "remove", is_reviewable and not is_live),
        ("open", "full size", state.document_subject and not state.is_zoomed),
        (
            "reply",
            "reply",
            is_live and not (state.dialog or state.listing.marks or state.is_agent_unsettled(now)),
        ),
        ("attach", "attach", is_live),
        ("attach", "resume", agent and agent["state"] == "ended"),
        ("read", "mark read", item and is_dismissible(item)),
        ("snooze", "snooze", item and item["kind"] == "sign"),
        ("next", "next", state.fleet.pending_count),
        ("view", "view", len(state.views) > 1 and (state.view == "item" or not state.dialog)),
        ("start", "new", True),
        ("filter", "filter", True),
        ("quit", "quit", True),
    )
    return [(action, label) for action, label, is_relevant in hints if is_relevant]


def _render_hint(key: str, label: str, action: str) -> Line:
    click = (action, "")
    return [Span(key, "bold", click), Span(f" {label}", "dim", click), Span("  ")] if key else []


def _render_fixed_hints(**labels: str) -> Line:
    return [span for key, label in labels.items() for span in _render_hint(key, label, "")]


def _render_editor(label: Span, editor: Editor, width: int) -> list[Line]:
    """Wraps only the text near the cursor, so a long paste does not slow a key."""
    limit = width * _MAX_PROMPT_LINES
    text_before_cursor = escape_text(editor.text[: editor.cursor][-limit:])
    text_after_cursor = escape_text(editor.text[editor.cursor :][:limit])
    lines: list[Line] = [[label]]
    column, cursor_line_index = cell_len(label.text), 0
    for index, character in enumerate(f"{text_before_cursor}{text_after_cursor} "):
        glyph = " " if character in "\n\t" else character
        if (column := column + cell_len(glyph)) > width:
            lines.append([])
            column = cell_len(glyph)
        if is_cursor := index == len(text_before_cursor):
            cursor_line_index = len(lines) - 1
        lines[-1].append(Span(glyph, "reverse" if is_cursor else ""))
        if character == "\n":
            lines.append([])
            column = 0
    return lines[max(0, cursor_line_index + 1 - _MAX_PROMPT_LINES) :][:_MAX_PROMPT_LINES]
