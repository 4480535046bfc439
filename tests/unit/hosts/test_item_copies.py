"""A work item of this machine, and the copy that the host of its worktree has."""

from contextlib import closing

import pytest
from attrs import evolve

from oko.core.governance.defects import DefectNote, NoteKind
from oko.core.work.workspace import FirstMessage, Workspace, Worktree
from oko.io.registers import defects, peer_items, remote_items, remote_teams, work_items, workspaces
from oko.io.registers.database import Database
from oko.io.system.home import Home

NOTE_KINDS = {"repair": NoteKind.REPAIRED, "reopen": NoteKind.REOPENED, "close": NoteKind.CLOSED}


class LinkedMachines:
    """The item is D2 here, and its copy is D1 on the host."""

    def __init__(self, local, host):
        self.local, self.host, self.reports = local, host, []
        local.write(work_items.record_feature, "Unrelated", "operator")
        peer_key = local.write(remote_teams.add_grant, "dev", "lead", "key", "operator", 1)
        item_id = local.write(remote_items.record_item, "Task", "operator", peer_key, "machine")
        workspace = Workspace(id="w", name="task", path="/w", repository="/", git_directory="/", created_at=0)
        worktree = Worktree(branch="oko/task", base="main", start_commit="0", port=1)
        host.write(workspaces.save_workspace, evolve(workspace, worktree=worktree))
        host.write(work_items.open_item, "w", FirstMessage(text="Task", sender="operator"), peer_key)
        host.write(peer_items.link_copy, "D1", peer_key, item_id)

    def run_step(self, step):
        machine, _, action = step.partition(":")
        if step in ("pull", "sync"):
            items = self.local.read(remote_items.list_items, "dev")
            self.reports = self.host.write(peer_items.apply_items, items)
        if step in ("apply", "sync"):
            self.apply_reports(self.reports)
        elif action == "remove":
            self.host.write(workspaces.mark_removed, "w", 1.0)
        elif action:
            database, item_id = (self.local, "D2") if machine == "local" else (self.host, "D1")
            note = DefectNote(NOTE_KINDS[action], "text", "operator", "2027-01-01T00:00:00Z")
            database.write(defects.apply_transition, item_id, note)

    def apply_reports(self, reports):
        reports = [evolve(report, copy_id=f"{report.copy_id}@dev", executor="x@dev") for report in reports]
        self.local.write(remote_items.apply_reports, "dev", reports, {"x@dev"})


@pytest.fixture
def machines(tmp_path):
    for name in ("local", "host"):
        (tmp_path / name).mkdir()
    with (
        closing(Database(Home(str(tmp_path / "local")))) as local,
        closing(Database(Home(str(tmp_path / "host")))) as host,
    ):
        yield LinkedMachines(local, host)


@pytest.mark.parametrize(
    ("steps", "expected_states"),
    [
        ("host:repair", "repaired repaired"),
        ("host:repair host:close host:remove", "closed closed"),
        ("host:repair sync local:reopen", "open open"),
        ("host:repair sync pull local:reopen apply", "open open"),
        ("host:repair sync local:reopen pull host:repair", "repaired repaired"),
        ("host:repair sync host:reopen", "open open"),
        ("host:repair sync host:reopen pull host:repair apply", "repaired repaired"),
        ("local:repair", "repaired open"),
        ("local:close", "closed closed"),
        ("local:close sync local:reopen", "open open"),
        ("host:close host:remove sync local:reopen", "open closed"),
    ],
)
def test_a_change_reaches_the_other_machine_and_a_stale_report_undoes_none(machines, steps, expected_states):
    for step in f"{steps} sync sync".split():
        machines.run_step(step)

    item, copy = machines.local.read(defects.get_defect, "D2"), machines.host.read(defects.get_defect, "D1")
    assert f"{item.state} {copy.state}" == expected_states
    expected_aliases = {"D1@dev": "D2"} if item.is_unfinished else {}
    assert machines.local.read(remote_items.list_aliases, "dev") == expected_aliases


def test_a_host_changes_no_other_item(machines):
    machines.run_step("host:close")
    machines.run_step("pull")
    unrelated_item = machines.local.read(defects.get_defect, "D1")

    machines.apply_reports([evolve(machines.reports[0], id="D1")])

    assert machines.local.read(defects.get_defect, "D1") == unrelated_item
