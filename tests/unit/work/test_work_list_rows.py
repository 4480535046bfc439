"""The work list's incremental rows and the joins' indexes stay equal to a fresh computation."""

import random
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import trio
from attrs import evolve

from oko.actors.runtime import ObservableMap
from oko.actors.state.fleet import FleetState, MonitorMaps, WorkMaps
from oko.actors.work.listing import WorkListPublisher
from oko.core.agents import UsageSummary
from oko.core.governance.defects import DefectReport
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.core.work.status import CheckoutStatus, Overlap
from oko.core.work.workspace import Workspace
from oko.io.registers import defects
from tests.support.storage.memory_register import connect_memory_register

WORKSPACE = Workspace(id="w", name="a", path="/r/a", repository="/r", git_directory="/r/.git", created_at=0)
LAUNCH = LaunchRecord(id="t", name="a", harness="demo", cwd="/r", started_at=1)
SESSIONS, WORKSPACE_IDS = ("s0", "s1", "s2", "s3"), ("w0", "w1", "w2")


@pytest.fixture
def maps():
    work, monitor, usage = WorkMaps(), MonitorMaps(), ObservableMap()
    fleet = FleetState(
        ObservableMap(), ObservableMap(), work, *(ObservableMap() for _ in range(4)), usage, monitor
    )
    db = connect_memory_register()
    items = [
        defects.record_defect(db, DefectReport(title=title), "operator", "2026-01-01T08:00:00Z")
        for title in "abc"
    ]
    db.close()
    return SimpleNamespace(fleet=fleet, work=work, monitor=monitor, usage=usage, items=items)


def apply_random_change(maps, generator):
    choose, fleet = generator.choice, maps.fleet
    session, workspace_id, terminal_id = choose(SESSIONS), choose(WORKSPACE_IDS), choose(["t0", "t1", "t2"])
    item = evolve(choose(maps.items), owner=choose([None, *SESSIONS]))
    workspace = evolve(WORKSPACE, id=workspace_id, name=choose("xyz"), item=choose([None, item]))
    launch = evolve(
        LAUNCH,
        id=terminal_id,
        name=choose("xyz"),
        session=session,
        predecessors=choose([(), (choose(SESSIONS),)]),
        workspace=choose([None, workspace_id]),
    )
    changes = [
        lambda: maps.work.workspaces.set_value(workspace_id, workspace),
        lambda: maps.work.workspaces.remove_key(workspace_id),
        lambda: maps.work.items.set_value(item.id, item),
        lambda: maps.work.items.remove_key(item.id),
        lambda: maps.monitor.statuses.set_value(
            workspace_id, CheckoutStatus(uncommitted_count=choose([0, 1]))
        ),
        lambda: maps.monitor.conflicts.set_value(workspace_id, (Overlap(choose(WORKSPACE_IDS), ("f",)),)),
        lambda: maps.usage.set_value(session, UsageSummary(generator.random())),
        lambda: fleet.publish_terminal(TerminalStatus(launch, choose([AgentState.IDLE, AgentState.ENDED]))),
        lambda: terminal_id in fleet.terminals and fleet.remove_terminal(terminal_id),
    ]
    choose(changes)()


async def start_publisher(maps, nursery):
    register = AsyncMock()
    WorkListPublisher(maps.fleet, maps.monitor.rows, register).start_background_tasks(nursery)
    await trio.sleep(1)


async def test_the_published_rows_equal_a_full_rebuild(maps, nursery, autojump_clock):
    generator = random.Random(1)
    await start_publisher(maps, nursery)
    for _ in range(600):
        apply_random_change(maps, generator)
        await trio.sleep(1)

        expected_rows = WorkListPublisher(maps.fleet, ObservableMap(), None).refresh_rows()
        assert dict(maps.fleet.work_rows) == {row.key: row for row in expected_rows}


async def test_a_terminals_change_rebuilds_only_its_own_row(maps, nursery, autojump_clock, monkeypatch):
    for workspace_id in WORKSPACE_IDS:
        maps.work.workspaces.set_value(workspace_id, evolve(WORKSPACE, id=workspace_id))
    await start_publisher(maps, nursery)
    rebuilt_keys = []
    monkeypatch.setattr(maps.monitor.rows, "set_value", lambda key, _: rebuilt_keys.append(key))

    maps.fleet.publish_terminal(TerminalStatus(evolve(LAUNCH, workspace="w1"), AgentState.IDLE))
    await trio.sleep(1)

    assert rebuilt_keys == ["w1"]


def test_the_indexes_equal_a_scan(maps):
    generator, fleet = random.Random(1), maps.fleet
    for _ in range(600):
        apply_random_change(maps, generator)

        for workspace_id in WORKSPACE_IDS:
            statuses = [
                status for status in fleet.terminals.values() if status.launch.workspace == workspace_id
            ]
            assert fleet.list_workspace_terminals(workspace_id) == statuses
        for session in filter(lambda key: not fleet.get_terminal(key), SESSIONS):
            matches = [
                other for other in fleet.workspaces.values() if other.item and other.item.owner == session
            ]
            assert fleet.work.find_workspace(session) == (matches[-1] if matches else None)
