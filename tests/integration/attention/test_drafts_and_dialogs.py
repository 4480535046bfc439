"""Drafts and dialogs: those that block a delivery, and those that Oko cannot observe."""

import json
import time

from tests.support.attention.control import enable_control, list_submitted_records
from tests.support.attention.fixtures import run_action
from tests.support.attention.signs import (
    STOPPED_SIGN,
)
from tests.support.transcripts.writers import PiWriter


def test_the_action_for_a_stop_with_a_draft_delivers_the_held_message(oko):
    session = oko.start_team("a")["a"]["session"]
    oko.send("a", "Fix it.\nrun: until test -e go; do sleep 0.1; done", "--defect", "new")
    oko.wait_for_state("a", "working")
    held_delivery = oko.send("a", "And the docs.", "--defect", "D1")
    oko.get_output("sessions", "keys", "a", *"half")
    (oko.project / "go").touch()

    sign = oko.wait_for_sign("a", STOPPED_SIGN)

    assert "1 text waits behind a draft" in sign["evidence"]
    assert sign["action"].startswith("Delete the unsent text")
    assert "half" in run_action(oko, sign)
    oko.wait_for_delivery(held_delivery["message"], "submitted")
    assert oko.read_demo_texts(session)[-1].endswith("And the docs.")


def test_a_call_written_after_its_dialog_opened_updates_the_evidence(oko, tmp_path):
    transcript = oko.start("a", "--text", "ask: true")["transcript"]
    sign_before = oko.wait_for_sign("a", "waiting on a dialog")
    writer = PiWriter(tmp_path, now=time.time())
    writer.drain_buffer()  # discard the header

    with oko.open_feed() as feed:  # requesting the ranking would rewrite it even if nothing changed
        with open(transcript, "ab") as file:
            file.write(writer.add_tool_call("late", "rm -rf build").drain_buffer())
        ranking = feed.wait_until(
            lambda event: event["type"] == "attention" and "rm -rf build" in json.dumps(event)
        )

    (sign_after,) = ranking["agents"][0]["signs"]
    assert "`rm -rf build` open" in sign_after["evidence"]
    assert sign_after["occasion"] == sign_before["occasion"]


def test_a_supervisor_is_notified_of_a_usage_limit_that_control_cannot_continue(oko):
    oko.write("config.toml", "continueAfterUsageLimit = true")
    oko.start_team("a")
    oko.send("a", "fail: You have hit your usage limit. Try again in 2 hours.", "--defect", "new")
    oko.wait_for_sign("a", "provider failure")
    oko.get_output("sessions", "keys", "a", *"half")

    enable_control(oko)

    (record,) = oko.wait_until(lambda: list_submitted_records(oko, "continuation"))
    assert {trigger["sign"] for trigger in record["causes"]} == {STOPPED_SIGN, "provider failure"}


def test_a_zero_floor_is_refused_with_the_setting_name(oko):
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 0}})
    assert "the floor must be above 0" in oko.run_expecting_error("sessions", "policy", "run")
