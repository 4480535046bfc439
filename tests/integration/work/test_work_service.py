"""The rules of `done`, `merge`, `rm` and `pr` that need the service, or an agent."""

import json
import os
import signal
from pathlib import Path

from oko.io.system.agent_process import is_alive
from tests.support.polling import poll_until
from tests.support.transcripts.writers import ClaudeWriter
from tests.support.work import format_commit_step

FAKE_GH = """#!/bin/sh
printf '%s\\n' "$@" >> "$HOME/gh-arguments"
case $2 in create) echo https://example.com/pull/1 ;; view) cat "$HOME/gh-view" ;; esac
"""


def run_as_agent(oko, name, *commands):
    """Returns each command's exit status."""
    status_path = oko.home / f"statuses-{name}"
    script = "".join(f"{command} >/dev/null 2>&1; echo $? >> {status_path}.new; " for command in commands)
    oko.get_output("send", name, f"run: {script} mv {status_path}.new {status_path}")
    poll_until(status_path.exists)
    return list(map(int, status_path.read_text().split()))


def trust_blocking_check(oko, project):
    """Its first run writes its process id to the returned path, and hangs. Later runs pass."""
    pid_path = oko.home / "pid"
    project.trust_settings(verify="test -e ~/pid || { echo $$ > ~/pid.new; mv ~/pid.new ~/pid; sleep 600; }")
    return pid_path


def kill_service_during_check(oko, pid_path, *arguments):
    with oko.spawn(*arguments) as process:
        poll_until(pid_path.exists)
        oko.kill()
        process.kill()
    poll_until(lambda: not is_alive(int(pid_path.read_text())))
    oko.get_output("up")


def test_a_merge_that_is_killed_during_its_check_rolls_back(oko, project):
    pid_path = trust_blocking_check(oko, project)
    agent = project.start_committed_task("a", {"a": "1"})
    project.commit_files({"b": "1"})
    branches = project.git("for-each-ref")

    kill_service_during_check(oko, pid_path, "merge", "a")

    poll_until(lambda: project.git("branch", "--show-current", cwd=agent["worktree"]) == "oko/a")
    assert project.git("for-each-ref") == branches
    poll_until(lambda: oko.run("merge", "a").returncode == 0)  # until the rollback is recorded
    assert (oko.project / "a").read_text() == "1"


def test_a_check_that_is_killed_during_done_runs_again(oko, project):
    pid_path = trust_blocking_check(oko, project)
    agent = project.start_committed_task("a", {"a": "1"})

    kill_service_during_check(oko, pid_path, "done", "a")

    oko.wait_until(lambda: project.get_item(agent)["state"] == "repaired")


def test_only_the_operator_and_the_supervisor_merge_or_remove(oko, project):
    oko.start("lead", "--role", "supervisor")
    oko.start("stranger", "--role", "supervisor")
    project.start_committed_task("a", {"a": "1"}, "--supervisor", "lead")
    project.start_committed_task("b", {"b": "1"}, "--supervisor", "lead")
    project.trust_settings(verify="true")
    operator_commands = ["oko exec b -- true", "oko pr b", "oko trust"]
    control_commands = ["oko done b", "oko merge b", "oko rm b --discard"]

    own_commands = ["oko merge a", "oko rm a --discard", "oko done"]
    assert run_as_agent(oko, "a", *control_commands, *own_commands) == [1, 1, 1, 1, 1, 0]
    assert run_as_agent(oko, "stranger", *control_commands) == [1, 1, 1]
    assert project.list_worktrees() == ["a", "b"]
    statuses = run_as_agent(oko, "lead", *operator_commands, "oko merge b", "oko rm a --discard")

    assert (statuses, project.list_worktrees()) == ([1, 1, 1, 0, 0], [])


def test_a_project_command_never_has_the_operators_rights(oko, project):
    command = "oko exec a -- true 2>> ~/errors; true"
    project.trust_settings(setup=command, verify=command, teardown=command)
    project.start_committed_task("a", {"a": "1"})

    oko.get_output("merge", "a")

    errors = (oko.home / "errors").read_text().splitlines()
    assert ["may not call work.checkout" in error for error in errors] == [True] * 3
    assert [error.startswith("session a ") for error in errors] == [
        False,
        True,
        True,
    ]  # setup has no agent yet


def test_a_failed_setup_prints_each_line_once(oko, project):
    gate_path = oko.home / "gate"
    os.mkfifo(gate_path)
    project.trust_settings(setup=f"seq 7001 7002; cat {gate_path}; expr 7000 + 3; exit 4")
    process = oko.spawn("new", "A task", "--harness", "demo")
    while process.stderr.readline() not in ("7002\n", ""):
        pass

    gate_path.write_text("")

    with process:
        output = process.stderr.read()
    assert "exited with status 4" in output
    assert [line for line in output.splitlines() if line.isdigit()] == ["7003"]


def test_found_in_charges_the_agent_after_a_rebase_and_a_squash(oko, project):
    agents = {
        name: project.start_task(name, text="\n".join(format_commit_step(path, path) for path in paths))
        for name, paths in (("rebased", ["a"]), ("squashed", ["b", "c"]))
    }
    poll_until(
        lambda: [project.git("rev-list", "--count", f"main..oko/{name}") for name in agents] == ["1", "2"]
    )
    project.commit_files({"base": "1"})

    for name, options in (("rebased", ()), ("squashed", ("--squash",))):
        (result,) = oko.get_json("merge", name, *options)["merged"]
        project.git("reflog", "expire", "--expire=now", "--all")
        defect = oko.get_json("defects", "record", "--title", name, "--found-in", result["commit"])

        for record in (defect, project.get_item(agents[name])):
            assert [mark["session"] for mark in record["marks"]] == [agents[name]["session"]], record


def test_pr_pushes_only_a_verified_commit_and_rm_recognises_its_squash_merge(oko, project):
    (program_path := oko.home / "bin/gh").parent.mkdir()
    program_path.write_text(FAKE_GH)
    program_path.chmod(0o755)
    oko.env["PATH"] = f"{program_path.parent}{os.pathsep}{oko.env['PATH']}"
    project.trust_settings(verify="true")
    project.git("clone", "-q", "--bare", ".", remote_path := oko.home / "remote.git")
    project.git("remote", "add", "origin", remote_path)
    title = "$(touch x) `touch x` --web"
    agent = project.start_task("a", text=title)
    commit = project.commit_files({"a": "1"}, agent["worktree"])
    assert "nothing was pushed" in oko.run_expecting_error("pr", "a")
    assert project.git("branch", "--list", "oko/*", cwd=remote_path) == ""
    oko.get_output("done", "a")

    assert oko.get_json("pr", "a")["url"] == "https://example.com/pull/1"

    assert project.git("rev-parse", "oko/a", cwd=remote_path) == commit
    expected = ["pr", "create", "--head=oko/a", "--base=main", f"--title={title}", "--body-file=-"]
    assert (oko.home / "gh-arguments").read_text().splitlines() == expected
    (oko.home / "gh-view").write_text(json.dumps({"state": "OPEN", "headRefOid": commit}))
    assert "is still open" in oko.run_expecting_error("rm", "a")
    (oko.home / "gh-view").write_text(json.dumps({"state": "MERGED", "headRefOid": commit}))
    project.commit_files({"later": "2"}, agent["worktree"])
    assert "commits that are not in main" in oko.run_expecting_error("rm", "a")
    project.git("reset", "-q", "--hard", commit, cwd=agent["worktree"])
    oko.get_output("rm", "a")
    assert project.get_item(agent)["state"] == "closed"
    assert list(oko.project.rglob("x")) == []


def test_an_old_branch_is_not_reused_and_a_subdirectory_is_preserved(oko, project):
    project.commit_files({"src/file": "1"})
    project.git("branch", "oko/parser")
    arguments = "new", "Fix the parser", "--harness", "demo"
    assert "exists from earlier work" in oko.run_expecting_error(*arguments, "--name", "parser")

    (agent,) = oko.get_json(*arguments, cwd=oko.project / "src")["agents"]

    oko.register_for_cleanup(agent)
    assert Path(agent["cwd"]) == project.get_worktree("parser-2") / "src"
    oko.start("visitor", cwd=agent["cwd"])
    assert "also works in" in oko.run_expecting_error("rm", "parser-2", "--discard")


def test_done_in_a_shared_checkout_moves_and_removes_nothing(oko, project):
    project.trust_settings(verify="touch output")
    oko.start("a")
    project.write_files({"README": "edited"})
    assert "uncommitted changes: README" in oko.run_expecting_error("done", "a")
    commit = project.commit_files({"README": "edited"})

    verification = oko.get_json("done", "a")["verification"]

    assert (verification["state"], verification["commit"]) == ("passed", commit)
    for arguments in (("merge", "a"), ("rm", "a", "--discard")):
        assert "not a worktree that Oko made" in oko.run_expecting_error(*arguments)
    assert project.git("status", "--short", "--ignored") == "?? output"


def test_an_item_preserves_its_state_and_its_owner_while_its_executor_is_ended_and_resumed(oko, project):
    oko.start("lead", "--role", "supervisor")
    agent = project.start_committed_task("a", {"a": "1"}, "--supervisor", "lead")
    oko.get_output("end", "a")
    oko.register_for_cleanup(oko.get_json("sessions", "resume", "a"))
    oko.get_output("done", "a")
    oko.get_output("end", "a")

    assert "stays repaired" in oko.run_expecting_error("send", "a", "A review comment")

    item = project.get_item(agent)
    assert (item["state"], item["owner"]) == ("repaired", agent["session"])
    oko.get_output("merge", "a")
    assert "the worktree a was already removed" in oko.run_expecting_error("diff", agent["work"])


def test_an_item_with_no_worktree_resolves_to_its_owner(oko, project):
    ClaudeWriter(oko.home, "d2000000-0000-4000-8000-000000000000").add_user_message("Unrelated").save()
    agent = oko.start("a")
    item_ids = [oko.call("defects.record", title=title)["id"] for title in ("First", "Second")]
    assert "has no agent" in oko.run_expecting_error("done", item_ids[1])
    for item_id in item_ids:
        oko.call("defects.assign", id=item_id, owner=agent["session"])

    assert f"name one, as in `oko done {item_ids[0]}`" in oko.run_expecting_error("done", "a")
    assert oko.get_json("done", item_ids[1])["work"] == item_ids[1] == "D2"


def test_an_interrupted_merge_says_that_it_continues(oko, project):
    project.trust_settings(verify="touch ~/started; while test -f ~/started; do sleep 0.1; done")
    project.start_committed_task("a", {"a": "1"})
    with oko.spawn("merge", "a") as process:
        poll_until((oko.home / "started").exists)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    (oko.home / "started").unlink()

    assert (process.returncode, "the service continues" in stderr) == (130, True)
    poll_until((oko.project / "a").exists)
