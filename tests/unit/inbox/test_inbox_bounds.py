"""The inbox's work for each change, and the size and corruption of its file."""

import json

import pytest

from oko.actors.inbox import actor as actor_module
from oko.actors.inbox.actor import InboxActor
from oko.core.terminals import AgentState
from tests.support.inbox import PERMISSION, advance_clock


async def test_a_change_derives_one_agent_and_an_idle_inbox_none(fleet, mock_clock, monkeypatch):
    for index in range(1000):
        fleet.finish_turn(f"agent{index}")
    assert len(await fleet.list_items()) == 1000
    derived_keys, derive_items = [], actor_module.derive_items
    monkeypatch.setattr(
        actor_module, "derive_items", lambda source: derived_keys.append(source.key) or derive_items(source)
    )

    fleet.set_terminal("agent7", AgentState.DIALOG, PERMISSION)
    await advance_clock(mock_clock, 60)

    assert derived_keys == ["agent7"]


async def test_the_stored_inbox_is_bounded(stopped_fleet, monkeypatch, tmp_path):
    fleet = stopped_fleet
    monkeypatch.setattr(actor_module, "MAX_REMEMBERED_AGENTS", 3)
    async with fleet.run_inbox():
        for index in range(50):
            fleet.finish_turn(name := f"agent{index}" if index < 10 else "a")
            await fleet.list_items()
            fleet.activity.remove_key(name)
        await fleet.inbox.ask(InboxActor.save_inbox)

    agents = json.loads((tmp_path / ".oko/inbox.json").read_text())["agents"]
    assert list(agents) == ["agent8", "agent9", "a"]
    assert len(agents["a"]["marks"]) < 10


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1, "since": "x"}'])
async def test_a_corrupt_file_counts_as_a_first_run(stopped_fleet, tmp_path, content):
    (tmp_path / ".oko/inbox.json").write_text(content)
    stopped_fleet.finish_turn()
    async with stopped_fleet.run_inbox():
        assert await stopped_fleet.list_kinds() == ["finished"]
