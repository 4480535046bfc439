"""Snapshots of the main screens, which `make snapshots` rewrites, and what any frame must satisfy."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oko.tui.model.document import Document, parse_diff, parse_log
from oko.tui.model.editor import Editor
from oko.tui.model.keymap import Keymap
from oko.tui.model.modals import Choice, Help, Picker, Prompt, TrustReview
from oko.tui.model.state import Notice, UiState
from oko.tui.views.frame import render_frame
from oko.tui.views.spans import measure_line, wrap_text
from tests.support.tui.fake_feed import (
    build_agent,
    build_diff,
    build_entry,
    build_item,
    build_log,
    build_work,
)
from tests.support.tui.scenes import SCENES, SNAPSHOT_DIRECTORY, render_scene

TEXT_FRAGMENTS = [
    "\x1b]2;x\x07",
    "\x1b[2J",
    "\x9b",
    "\r",
    "\n",
    "\t",
    "\u202e",
    "\ud800",
    "[red]",
    "漢",
    "a b",
    " " * 9,
]
untrusted_text = st.lists(st.sampled_from(TEXT_FRAGMENTS), min_size=1, max_size=30).map("".join)


@pytest.mark.parametrize("name", SCENES)
def test_the_screen_matches_its_snapshot(name):
    assert asyncio.run(render_scene(name)) == (SNAPSHOT_DIRECTORY / f"{name}.txt").read_text()


@settings(max_examples=150)
@given(
    untrusted_text,
    st.integers(1, 140),
    st.integers(1, 40),
    st.sampled_from(["item", "screen", "messages", "diff", "log"]),
    st.sampled_from(["question", "permission", "sign"]),
    st.integers(0, 4),
)
def test_a_frame_fills_the_window_and_has_no_control_character(text, width, height, view, kind, modal_index):
    question = {"text": text, "options": [text], "multiple": True}
    request = None if kind == "sign" else text
    item = build_item("a", kind, text, request=request, questions=[question], command=text) | {"name": text}
    agent = build_agent("a", repository=text, title=text, model=text) | {"name": text}
    state = UiState(Keymap())
    fields = {"title": text, "branch": text, "failure": text, "conflictsWith": [text], "name": text}
    state.fleet.load_snapshot(
        {"agents": [agent], "inbox": [item], "work": [build_work(name) | fields for name in "ab"]}
    )
    lines = parse_diff(build_diff(text, [(text, 1, 1)] * 2)) + parse_log(build_log(text, failure=text))
    state.document = Document((view, "w-a"), lines)
    state.listing.rebuild_rows()
    state.is_connected, state.detail.view, state.notice = True, view, Notice(text)
    state.screens["t-a"] = {"columns": 200, "rows": [[{"text": text}]]}
    state.messages["s-a"] = [
        build_entry(name, text, calls=[(text, text)]) for name in ("user", "tool_result")
    ]
    modals = [None, Help(), Prompt(text, print, Editor(text)), Picker(text, [Choice(text, text, print)])]
    state.modal = [*modals, TrustReview(text, print)][modal_index]

    lines = render_frame(state, width, height, 0)

    assert list(map(measure_line, lines)) == [width] * height
    assert all(span.text.isprintable() for line in lines for span in line)


@given(st.text("ab -漢'", max_size=80), st.integers(2, 20))
def test_wrapping_drops_no_character(text, width):
    lines = wrap_text(text, width)
    assert "".join(span.text for line in lines for span in line) == text
    assert max(map(measure_line, lines)) <= width
