"""The main path of a work item, through the commands."""

import json
import os

import pytest

from tests.support.polling import poll_until
from tests.support.work import format_commit_step


def test_new_and_merge_complete_a_work_item(oko, project):
    project.commit_files({".gitignore": ".env\ndeps/\n", ".worktreeinclude": ".env\n"})
    project.write_files({".env": "KEY=1\n"})
    project.trust_settings(
        setup="mkdir deps && echo $OKO_PORT > deps/port", verify="test -s deps/port -a -s .env"
    )
    text = f"Fix the parser\n{format_commit_step('parser.py', 'fixed')}\nrun: oko done --text Fixed"

    (agent,) = oko.get_json("new", text, "--harness", "demo")["agents"]

    worktree = project.get_worktree("parser")
    assert (agent["name"], agent["branch"], agent["worktree"]) == ("parser", "oko/parser", str(worktree))
    assert "commit everything and run `oko done`" in oko.read_demo_texts(agent["session"])[0]
    oko.wait_until(lambda: project.get_item(agent)["state"] == "repaired")
    assert oko.get_output("exec", "parser", "--", "printenv", "OKO_PORT", encoding="utf-8") == (
        (worktree / "deps/port").read_text()
    )
    assert "+fixed\n" in oko.get_output("diff", "parser")
    project.commit_files({"other.py": "the base moves\n"})

    reply = oko.get_json("merge", "parser")

    (result,) = reply["merged"]
    assert (result["commit"], result["verified"]) == (project.git("rev-parse", "main"), True)
    assert result["removal"]["keptDirectory"] is None
    assert (oko.project / "parser.py").read_text() == "fixed\n"
    assert (project.list_worktrees(), project.git("branch", "--list", "oko/*")) == ([], "")
    assert oko.get_terminal("parser")["state"] == "ended"
    item = project.get_item(agent)
    assert (item["kind"], item["state"], item["owner"]) == ("feature", "closed", agent["session"])
    assert [mark["session"] for mark in item["marks"]] == [agent["session"]]


def test_done_refuses_uncommitted_changes_and_prints_the_output_of_a_failed_check(oko, project):
    project.trust_settings(verify="echo 2 tests ran; grep -q good result")
    agent = project.start_task("a")
    project.write_files({"result": "bad"}, agent["worktree"])
    assert "uncommitted changes: result" in oko.run_expecting_error("done", "a")
    project.commit_files({"result": "bad"}, agent["worktree"])

    result = oko.run("done", "a")

    assert (result.returncode, result.stdout) == (1, "2 tests ran\n")
    assert project.get_item(agent)["state"] == "open"
    assert "2 tests ran" in oko.get_output("work", "log", "a")
    project.commit_files({"result": "good"}, agent["worktree"])
    assert "the check passed" in oko.get_output("done", cwd=agent["worktree"])
    assert oko.get_json("send", "a", "One review comment")["defect"] == agent["work"]
    assert project.get_item(agent)["state"] == "open"


@pytest.mark.timeouts(done=0.1)
def test_a_slow_check_returns_running_to_its_agent_and_then_sends_the_result(oko, project):
    os.mkfifo(gate := oko.home / "gate")
    project.trust_settings(verify=f"cat {gate}; exit 3")
    agent = project.start_task("a", text=f"run: oko done --json > {oko.home}/reply")
    assert json.loads((oko.home / "reply").read_text())["verification"]["state"] == "running"

    gate.write_text("``` a failed test\n")

    (text,) = poll_until(lambda: oko.read_demo_texts(agent["session"])[1:])
    assert "exited with status 3" in text
    assert text.endswith("````\n``` a failed test\n````")


def test_a_conflict_modifies_no_file_and_with_resolve_merges_at_the_next_done(oko, project):
    project.start_committed_task("a", {"README": "from a\n"})
    agent = project.start_committed_task("b", {"README": "from b\n"})
    project.start_committed_task("c", {"c.txt": "from c\n"})
    original_commit = project.git("rev-parse", "oko/b")

    result = oko.run("merge", "a", "b", "c", "--resolve", "--json")

    reply = json.loads(result.stdout)
    assert (result.returncode, [row["name"] for row in reply["merged"]]) == (1, ["a", "c"])
    assert [(row["cause"], row["resolving"]) for row in reply["failed"]] == [
        ("it conflicts with main in README", True)
    ]
    assert project.git("rev-parse", "oko/b") == original_commit
    assert project.git("status", "--short", "--branch", cwd=agent["worktree"]) == "## oko/b"
    assert "git rebase main" in poll_until(lambda: oko.read_demo_texts(agent["session"])[1:])[0]

    oko.get_output("send", "b", "run: git rebase -X theirs main && oko done")

    poll_until(lambda: project.list_worktrees() == [])
    assert (oko.project / "README").read_text() == "from b\n"


def test_rm_refuses_unmerged_work_and_discard_saves_it(oko, project):
    project.commit_files({".gitignore": "*.local\n"})
    agent = project.start_committed_task("a", {"committed": "1"})
    project.write_files({"untracked": "2", "notes.local": "3"}, agent["worktree"])
    assert "uncommitted changes in untracked" in oko.run_expecting_error("rm", "a")
    assert oko.get_terminal("a")["state"] == "idle"

    (removal,) = oko.get_json("rm", "a", "--discard")["removed"]

    assert [project.git("show", f"{removal['savedRef']}:{name}") for name in ("committed", "untracked")] == [
        "1",
        "2",
    ]
    assert os.listdir(removal["keptDirectory"]) == ["notes.local"]
    assert "notes.local" not in project.git("ls-tree", "--name-only", removal["savedRef"])
    assert project.list_worktrees() == []


def test_an_untrusted_or_changed_project_file_runs_nothing(oko, project):
    project.start_committed_task("a", {"a.txt": "1"})
    project.trust_settings(verify="true")
    marker = oko.home / "ran"
    project.write_files(
        {".oko.toml": f"setup = 'touch {marker}'\nverify = 'touch {marker}'\nteardown = 'touch {marker}'"}
    )

    for argv in (("new", "Task", "--harness", "demo"), ("done", "a"), ("merge", "a"), ("pr", "a")):
        assert "has changed since it was trusted" in oko.run_expecting_error(*argv)
    assert "teardown command did not run" in oko.get_output("rm", "a", "--discard")

    assert not marker.exists()


def test_the_instructions_after_a_task_are_neither_the_operators_words_nor_a_title(oko, project):
    agent = project.start_task("a", text="Fix the parser")

    oko.get_output("tasks", "kind", agent["session"], 1, "rule")

    (rule,) = oko.get_json("tasks", "rules", "--all")["rules"]
    assert rule["text"] == "Fix the parser"
    assert [row["title"] for row in oko.get_json("sessions", "agents")["sessions"]] == ["Fix the parser"]
