"""A work item's cost includes the sessions that had it before a `/clear`."""

from contextlib import closing

from attrs import evolve

from oko.actors.registers.launches import LaunchRegister
from oko.actors.runtime import ObservableMap
from oko.actors.state.fleet import FleetState, WorkMaps
from oko.core.governance.defects import DefectReport
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.core.usage.groupings import group_by_work
from oko.core.work.workspace import Workspace
from oko.io.registers import defects, launches, work, workspaces
from oko.io.registers.database import Database
from oko.io.system.home import Home
from oko.io.usage.work_items import list_work_starts
from tests.support.storage.memory_register import connect_memory_register

NOW = "2026-01-01T08:00:00Z"
WORKSPACE = Workspace(id="w", name="a", path="/r/a", repository="/r", git_directory="/r/.git", created_at=0)
LAUNCH = LaunchRecord(
    id="t", name="a", harness="demo", cwd="/r", started_at=1, ended_at=2, session="new", predecessors=("old",)
)


def build_fleet():
    return FleetState(ObservableMap(), ObservableMap(), WorkMaps(), *(ObservableMap() for _ in range(5)))


def test_the_sessions_of_an_evicted_terminal_still_count():
    fleet = build_fleet()
    fleet.publish_terminal(TerminalStatus(evolve(LAUNCH, workspace="w"), AgentState.ENDED))
    fleet.remove_terminal("t")

    assert (
        fleet.work.list_workspace_sessions(WORKSPACE)
        == fleet.work.list_agent_sessions("new")
        == {"old", "new"}
    )


async def test_a_new_service_loads_the_sessions_of_evicted_terminals(tmp_path):
    def store_records(db):
        workspaces.save_workspace(db, WORKSPACE)
        defect = defects.record_defect(db, DefectReport(title="Parser"), "operator", NOW)
        defects.assign_defect(db, defect.id, "new", NOW)
        in_worktree = evolve(LAUNCH, id="u", session="second", predecessors=("first",), workspace="w")
        launches.save_launches(db, [LAUNCH, in_worktree])

    fleet, database = build_fleet(), Database(Home(str(tmp_path)))
    database.write(store_records)
    assert await LaunchRegister(database, fleet).load_recent_launches() == []
    database.close()

    assert fleet.work.list_agent_sessions("new") == {"old", "new"}
    assert fleet.work.list_workspace_sessions(WORKSPACE) == {"first", "second"}


def test_usage_by_work_includes_the_previous_owners():
    with closing(connect_memory_register()) as db:
        defect = defects.record_defect(db, DefectReport(title="Parser"), "operator", NOW)
        defects.assign_defect(db, defect.id, "old", NOW)
        work.transfer_to_session(db, "old", "new", NOW)
        starts = list_work_starts(db)

    groups = [group_by_work(starts, session, "model", 0)[0] for session in ("old", "new", "other")]
    assert groups == ["D1", "D1", None]
