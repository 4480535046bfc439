"""Drafts and dialogs: those that block a delivery, and those that Oko cannot observe."""

import json

import pytest

from oko.core.screen_state import Dialog, DialogKind
from oko.core.terminals import AgentState
from tests.support.attention.signs import (
    OPEN_WORK,
    STOPPED_SIGN,
    build_terminal_status,
    evaluate_session,
    get_sign_evidence,
    write_call,
)
from tests.support.transcripts.writers import ClaudeWriter

EDIT_CALL = {"type": "tool_use", "id": "e", "name": "Edit", "input": {"file_path": "a.py"}}


def get_sign_commands(*args, **sign_inputs):
    return {sign.sign: sign.command for sign in evaluate_session(*args, **sign_inputs).signs}


def test_a_held_message_suppresses_stop_and_failure_signs_unless_blocked_by_a_draft(create_session):
    writer, blocked_status = (
        create_session().add_provider_error("Overloaded"),
        build_terminal_status(AgentState.IDLE, held=2, has_draft=True),
    )
    assert (
        get_sign_evidence(writer, 60, terminal=build_terminal_status(AgentState.IDLE, held=2), **OPEN_WORK)
        == {}
    )
    assert get_sign_evidence(writer, 1, terminal=blocked_status, **OPEN_WORK) == {}
    assert evaluate_session(writer, 1, terminal=blocked_status, **OPEN_WORK).changes_at < writer.now + 6
    assert (
        "2 texts wait behind a draft"
        in get_sign_evidence(writer, 6, terminal=blocked_status, **OPEN_WORK)[STOPPED_SIGN]
    )
    assert get_sign_commands(writer, 6, terminal=blocked_status, **OPEN_WORK) == dict.fromkeys(
        (STOPPED_SIGN, "provider failure"), "oko sessions discard a"
    )
    assert "provider failure" in get_sign_evidence(
        writer, 6, terminal=build_terminal_status(AgentState.ENDED, held=2), **OPEN_WORK
    )


def test_a_message_blocked_by_a_draft_counts_as_open_work(create_session):
    writer = create_session().add_answer("Done.")
    assert get_sign_evidence(writer, 6, terminal=build_terminal_status(AgentState.IDLE, has_draft=True)) == {}
    assert get_sign_evidence(writer, 6, terminal=build_terminal_status(AgentState.IDLE, held=1)) == {}
    blocked_status = build_terminal_status(AgentState.IDLE, held=1, has_draft=True)
    assert get_sign_evidence(writer, 6, terminal=blocked_status) == {
        STOPPED_SIGN: "its turn ended; 1 text waits behind a draft in its message box"
    }
    assert get_sign_commands(writer, 6, terminal=blocked_status) == {STOPPED_SIGN: "oko sessions discard a"}


@pytest.mark.parametrize(
    ("status", "verb"),
    [
        (build_terminal_status(AgentState.IDLE, has_draft=True), "discard"),
        (build_terminal_status(AgentState.IDLE, has_draft=True, viewers=1), "attach"),
        (build_terminal_status(AgentState.WORKING, has_draft=True), "attach"),
        (build_terminal_status(AgentState.DIALOG, Dialog(DialogKind.QUESTION, "Red?")), "attach"),
    ],
)
def test_no_action_sends_a_message_that_would_be_refused(tmp_path, status, verb):
    writer = ClaudeWriter(tmp_path).add_user_message("Fix.")
    for _ in range(5):
        write_call(writer, "pytest", "1 failed")
    assert get_sign_commands(writer, terminal=status)["looping"] == f"oko sessions {verb} a"


def test_dialog_evidence_includes_the_open_calls(create_session):
    def get_evidence(kind=DialogKind.PERMISSION):
        return get_sign_evidence(
            writer,
            terminal=build_terminal_status(AgentState.DIALOG, Dialog(kind, "echo 69 Proceed?"), writer.now),
        )["waiting on a dialog"]

    writer = create_session()
    assert get_evidence() == "a permission dialog has been up for 0 s: echo 69 Proceed?"
    writer.add_tool_call("c", "rm -rf build\n" + "echo 1\n" * 70)
    assert "`rm -rf build echo 1" in get_evidence()
    assert "rm -rf" not in get_evidence(DialogKind.MENU)
    writer.add_tool_call("d", "make")
    assert "with the calls" in get_evidence()


def test_an_edit_queued_behind_a_slow_call_does_not_imply_a_dialog(tmp_path):
    writer = (
        ClaudeWriter(tmp_path)
        .add_user_message("Fix.")
        .add_tool_call("c", "ls")
        .add_assistant_record(EDIT_CALL, "tool_use")
    )
    writer.advance_clock(20).add_tool_result("c", "").add_tool_result("e", "Updated").add_tool_call(
        "d", "make"
    )
    assert "the minimum threshold of 60 s" in get_sign_evidence(writer, 61)["stalled call"]


@pytest.mark.parametrize(
    ("override", "floor_seconds", "is_raised"),
    [
        ({}, 300, True),
        ({"floor": 120}, 300, True),
        ({"floor": 400}, 400, False),
        ({"floor": 10}, 10, False),
        ({"floor": 10, "unseenDialogFloor": 300}, 300, True),
    ],
)
def test_a_reduced_floor_applies_to_every_call_and_an_increased_floor_reports_its_setting(
    tmp_path, override, floor_seconds, is_raised
):
    (directory := tmp_path / ".oko" / "declarations").mkdir(parents=True)
    (directory / "attention.json").write_text(json.dumps({"stalledCall": override}))
    writer = ClaudeWriter(tmp_path).add_user_message("Fix.").add_assistant_record(EDIT_CALL, "tool_use")

    assert get_sign_evidence(writer, floor_seconds - 1, home=tmp_path) == {}
    assert (
        "unseenDialogFloor" in get_sign_evidence(writer, floor_seconds + 1, home=tmp_path)["stalled call"]
    ) == is_raised


def test_an_agent_without_messages_is_not_reported_as_having_ended_a_turn(tmp_path):
    writer = ClaudeWriter(tmp_path)
    assert get_sign_evidence(writer, terminal=build_terminal_status(AgentState.IDLE), **OPEN_WORK)[
        STOPPED_SIGN
    ].startswith("it has had no message")
