"""What marks an inbox item read, and what survives a restart."""

import time

import pytest

from oko.actors.inbox.actor import InboxActor
from oko.core.inbox.operator_events import (
    ControlToggled,
    OperatorAttended,
    OperatorDetached,
    OperatorReplied,
)
from oko.core.roles import Role, RoleName
from oko.core.terminals import AgentState, ExitReason
from oko.core.transcripts.turn_evidence import TurnEvidence
from oko.io.storage.attention_files import set_control_enabled


async def test_items_and_flags_survive_a_restart_that_loses_their_sources(stopped_fleet):
    fleet = stopped_fleet
    async with fleet.run_inbox():
        fleet.finish_turn("read")
        await fleet.set_read()
        fleet.finish_turn("unread")
        fleet.end_terminal(ExitReason.LOST, -9)
        items = await fleet.list_items()
    assert {item.session: item.read for item in items} == {"a": False, "read": True, "unread": False}

    fleet.reset_state()
    async with fleet.run_inbox():
        assert await fleet.list_items() == items


async def test_a_deleted_transcripts_answer_is_not_retained(fleet, tmp_path):
    fleet.finish_turn(final_text="A secret.")
    assert await fleet.list_kinds() == ["finished"]

    fleet.transcript.unlink()
    fleet.activity.remove_key("a")

    assert await fleet.list_items() == []
    await fleet.inbox.ask(InboxActor.save_inbox)
    assert "secret" not in (tmp_path / ".oko/inbox.json").read_text()


async def test_read_is_a_flag_and_not_a_state(fleet):
    fleet.set_terminal()
    fleet.finish_turn()
    for is_read, expected_kinds in ((True, []), (False, ["finished"])):
        await fleet.set_read(is_read)

        assert await fleet.list_kinds() == expected_kinds
        assert fleet.state.build_agent("a").state is AgentState.IDLE


async def test_a_reply_marks_read_the_earlier_items_and_not_its_own_answer(fleet):
    fleet.finish_turn(age_seconds=10)
    assert await fleet.list_kinds() == ["finished"]

    await fleet.publish_event(OperatorReplied("a", time.time() - 20))
    assert await fleet.list_kinds() == ["finished"]

    await fleet.publish_event(OperatorReplied("a", time.time()))
    assert await fleet.list_kinds() == []


async def test_a_turn_that_ends_while_the_user_is_attached_and_active_creates_no_item(fleet, mock_clock):
    fleet.set_terminal()
    await fleet.publish_event(OperatorAttended("t-a"))
    fleet.finish_turn(age_seconds=9)
    assert await fleet.list_items() == []

    mock_clock.jump(120)
    fleet.finish_turn(age_seconds=8)
    assert await fleet.list_kinds() == ["finished"]

    await fleet.publish_event(OperatorAttended("t-a"))
    assert await fleet.list_kinds() == []

    await fleet.publish_event(OperatorDetached("t-a"))
    fleet.finish_turn(age_seconds=7)
    assert await fleet.list_kinds() == ["finished"]


async def test_ending_an_agent_marks_its_answer_read_once(fleet):
    fleet.finish_turn()
    fleet.end_terminal(ExitReason.SHUT_DOWN)
    assert await fleet.list_kinds() == ["finished"]

    fleet.end_terminal(ExitReason.ENDED)
    assert await fleet.list_kinds() == []

    await fleet.set_read(False)
    assert await fleet.list_kinds() == ["finished"]


async def test_restarting_an_agent_leaves_its_answer_unread(fleet):
    fleet.set_terminal()
    fleet.finish_turn()
    assert await fleet.list_kinds() == ["finished"]

    fleet.set_terminal(state=AgentState.ENDED, ending=ExitReason.ENDED, is_restarted=True)
    assert await fleet.list_kinds() == ["finished"]

    fleet.set_terminal(id="restarted", started_at=time.time())
    assert await fleet.list_kinds() == ["finished"]


@pytest.mark.parametrize(("is_headless", "expected_kinds"), [(True, ["finished"]), (False, [])])
async def test_the_exit_of_an_external_cli_marks_its_answer_read_unless_headless(
    fleet, is_headless, expected_kinds
):
    fleet.finish_turn(exited=True, turn_evidence=TurnEvidence(is_headless=is_headless))

    assert await fleet.list_kinds() == expected_kinds


async def test_an_executors_turn_is_delegated_to_a_running_supervisor_while_control_is_on(fleet):
    fleet.roles.set_value("lead", Role("lead", RoleName.SUPERVISOR, None, "operator", ""))
    fleet.roles.set_value("a", Role("a", RoleName.EXECUTOR, "lead", "operator", ""))
    fleet.set_terminal("lead")
    fleet.finish_turn()
    assert await fleet.list_kinds() == ["finished"]

    set_control_enabled(fleet.home, True)
    await fleet.publish_event(ControlToggled())
    assert await fleet.list_kinds() == []
    assert [item.session for item in await fleet.list_items(include_delegated=True)] == ["a"]

    fleet.end_terminal(ExitReason.LOST, name="lead")
    assert await fleet.list_kinds() == ["died", "finished"]
