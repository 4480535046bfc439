"""Which finished turns are inbox items."""

import math
import time

import pytest

from oko.core.inbox.operator_events import (
    OperatorReadAnswer,
)
from oko.core.terminals import AgentState
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.turn_evidence import TurnEvidence


async def test_the_first_turn_is_an_item_until_the_next_begins(fleet):
    fleet.set_terminal(state=AgentState.WORKING)
    fleet.finish_turn()
    assert await fleet.list_kinds() == []

    fleet.set_terminal()
    assert await fleet.list_kinds() == ["finished"]

    fleet.set_activity(turn_open=True)
    assert await fleet.list_items() == []


@pytest.mark.parametrize(
    "launch_fields",
    [{"started_at": math.inf}, {"left": {"other": math.inf}}],
    ids=["resume", "session switch"],
)
async def test_a_turn_from_before_the_terminal_ran_its_session_creates_no_item(fleet, launch_fields):
    fleet.set_terminal(**launch_fields)
    fleet.finish_turn()

    assert await fleet.list_items() == []


async def test_a_start_and_a_new_session_create_no_item(fleet):
    for state in (AgentState.WORKING, AgentState.IDLE):
        fleet.set_terminal(state=state)
        assert await fleet.list_items() == []
    fleet.finish_turn()
    assert await fleet.list_kinds() == ["finished"]

    fleet.set_terminal(session="new", left={"a": time.time()})

    assert await fleet.list_kinds() == []


@pytest.mark.parametrize(
    "fields", [{"turn_end": TurnEnd.INTERRUPTED}, {"turn_end": TurnEnd.FAILED}, {"final_text": ""}]
)
async def test_a_turn_with_no_answer_creates_no_item(fleet, fields):
    fleet.finish_turn(**fields)

    assert await fleet.list_items() == []


async def test_a_turn_that_a_held_message_follows_is_an_item_until_another_message_follows(stopped_fleet):
    fleet = stopped_fleet
    async with fleet.run_inbox():
        fleet.set_terminal(state=AgentState.WORKING, held_count=2)
        fleet.follow_turn(1, "First.")
        assert await fleet.list_kinds() == ["finished"]
        fleet.follow_turn(2, "Second.", is_released=False)  # the terminal's status lags the transcript
        assert await fleet.list_kinds() == ["finished"]
        turn = fleet.follow_turn(2, "Second.")
        await fleet.list_items()
    fleet.reset_state()

    async with fleet.run_inbox():
        fleet.set_terminal()
        fleet.finish_turn(final_text="Third.", previous_turn=turn)
        assert [item.summary for item in await fleet.list_items()] == ["First.", "Second.", "Third."]

        fleet.follow_turn(3, "Third.", is_released=False)
        assert await fleet.list_items() == []


async def test_an_answer_that_ask_returned_is_read_and_an_earlier_one_is_not(fleet):
    fleet.set_terminal(held_count=1)
    previous_turn = fleet.follow_turn(1, "Earlier.")
    await fleet.list_items()

    await fleet.publish_event(OperatorReadAnswer("a", previous_turn.followed_at, time.time()))
    fleet.follow_turn(2, "The answer.")  # its item can follow the event

    assert {item.summary: item.read for item in await fleet.list_items()} == {
        "Earlier.": False,
        "The answer.": True,
    }


async def test_a_first_run_lists_only_the_last_hour(fleet):
    for name, age_seconds in {"old": 3 * 365 * 86400, "today": 7200, "recent": 600}.items():
        fleet.finish_turn(name, age_seconds)

    assert [(item.session, item.terminal) for item in await fleet.list_items()] == [("recent", None)]


async def test_the_summary_is_one_line_without_control_characters(fleet):
    evidence = TurnEvidence(files=("a.py",))
    fleet.finish_turn(final_text="\x1b[2J\n" + "x" * 295 + " " + "y" * 300, turn_evidence=evidence)

    (item,) = await fleet.list_items()

    assert item.summary.isprintable()
    assert item.summary.endswith("x… (1 file)")
    assert item.detail.endswith("x…\n\n1 file\n\na.py")
