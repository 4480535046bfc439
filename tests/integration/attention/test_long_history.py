"""`work progress` counts the commits and work intervals that a session's `Activity` has evicted."""

import time

import pytest

from oko.core.transcripts.activity import MAX_HISTORY_LENGTH
from tests.support.transcripts.writers import ClaudeWriter

TURN_COUNT = MAX_HISTORY_LENGTH + 100


@pytest.fixture
def writer(oko):
    return ClaudeWriter(oko.home, now=time.time() - 20 * 3600)


def test_all_commits_are_counted(oko, writer):
    for index in range(TURN_COUNT):
        writer.add_user_message("Next.").add_tool_call(f"c{index}", "git commit -m Fix")
        writer.add_tool_result(f"c{index}", f"[main {index:07x}] Fix").add_answer("Done.")
    writer.save()

    progress = oko.get_json("work", "progress")

    assert (progress["machine"]["commits"], progress["machine"]["samples"]) == (TURN_COUNT, TURN_COUNT - 1)
    assert progress["unread"] == []


def test_all_work_intervals_are_counted(oko, writer):
    single_turn = (
        ClaudeWriter(oko.home, now=writer.now)
        .add_user_message("Next.")
        .advance_clock(9)
        .add_answer("Done.")
        .save()
    )
    for _ in range(TURN_COUNT):
        writer.add_user_message("Next.").advance_clock(9).add_answer("Done.")
    writer.save()

    seconds = {
        row["session"]: row["activeSecondsSince"] for row in oko.get_json("work", "progress")["sessions"]
    }

    assert seconds[writer.session] == TURN_COUNT * seconds[single_turn.session] > 0
