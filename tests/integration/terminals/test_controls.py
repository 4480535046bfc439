"""The commands that start, read and control a terminal."""

import json
import os
import subprocess

from oko.harness import load_harnesses
from tests.support.fake_chat_completions import FakeChatCompletions

START_ARGV = ("sessions", "start", "--harness")


def test_a_failed_start_reports_its_cause_and_leaves_no_terminal(oko):
    oko.start("a")

    assert "claude is not installed, or not on PATH; npm install" in oko.run_expecting_error(
        *START_ARGV, "claude", env={"PATH": str(oko.project)}
    )
    assert f"the harness is one of {', '.join(load_harnesses())}; got vim" in oko.run_expecting_error(
        *START_ARGV, "vim", code=2
    )
    assert "is not a directory" in oko.run_expecting_error(*START_ARGV, "demo", "--cwd", "nowhere")
    assert "already named A" in oko.run_expecting_error(*START_ARGV, "demo", "--name", "A")
    assert "a name is at most" in oko.run_expecting_error(*START_ARGV, "demo", "--name", "a b", code=2)
    assert "not recorded as a supervisor" in oko.run_expecting_error(*START_ARGV, "demo", "--supervisor", "a")
    assert [terminal["name"] for terminal in oko.get_json("sessions", "terminals")["terminals"]] == ["a"]
    assert "unrecognized arguments: --wrong" in oko.run_expecting_error(*START_ARGV, "demo", "--", "--wrong")


def test_an_id_is_a_name_a_terminal_id_a_session_id_or_a_prefix(oko):
    agent, _ = oko.start("parser"), oko.start("packer")

    for raw_id in ("parser", "PARSER", "pars", agent["id"], agent["session"], agent["session"][:13].upper()):
        assert oko.get_json("sessions", "screen", raw_id)["id"] == agent["id"]
    assert f"parser ({agent['session']})" in oko.run_expecting_error("sessions", "screen", "pa")
    assert "no transcript of session nobody" in oko.run_expecting_error("sessions", "screen", "nobody")


def test_only_an_explicit_answer_to_the_displayed_dialog_is_accepted(oko):
    oko.start("a")
    assert "shows no dialog" in oko.run_expecting_error("sessions", "answer", "a", "allow")
    oko.send("a", "ask: touch one\nask: touch two")
    answer_argv = oko.wait_for_sign("a", "waiting on a dialog")["command"].split()[1:]

    assert "which an interrupt would answer" in oko.run_expecting_error("sessions", "interrupt", "a")
    assert "waiting on a permission dialog" in oko.run_expecting_error("sessions", "command", "a", "/clear")
    assert "touch one" in oko.get_output(*answer_argv)
    oko.wait_for_screen("a", "$ touch two")
    assert "now shows another dialog" in oko.run_expecting_error(*answer_argv)
    assert "touch two" in oko.get_output("sessions", "answer", "a", "deny")
    assert [path.name for path in oko.project.iterdir()] == ["one"]


def test_keys_and_commands_are_validated_before_any_key_is_pressed(oko):
    oko.start("a")

    assert "'hello' is not a key" in oko.run_expecting_error("sessions", "keys", "a", "x", "hello", code=2)
    assert "a command is /WORD" in oko.run_expecting_error("sessions", "command", "a", "!rm x", code=2)
    assert "/bogus is not a command" in oko.get_output("sessions", "command", "a", "/bogus")
    oko.send("a", "run: sleep 600")
    assert "a is busy" in oko.run_expecting_error("sessions", "command", "a", "/clear")


def test_wait_blocks_until_all_agents_are_idle_and_fails_on_a_timeout_or_an_exit(oko):
    oko.start_team("a", "b")
    os.mkfifo(oko.project / "gate")
    oko.send("a", "Go.\nrun: cat gate", "--defect", "new")
    wait_argv = ("sessions", "wait", "--executors-of", "lead", "--until", "idle")
    with open(oko.project / "gate", "w"):
        wait_process = oko.spawn(*wait_argv, "--json")
        assert "not all were idle within 0.2 s" in oko.run_expecting_error(*wait_argv, "--timeout", "0.2s")
        assert wait_process.poll() is None

    assert [session["state"] for session in json.loads(wait_process.communicate()[0])["sessions"]] == [
        "idle",
        "idle",
    ]
    oko.send("b", "Go.\nrun: cat gate\ndie: 1", "--defect", "new")
    (oko.project / "gate").write_text("")
    assert "b ended, and so will not be idle" in oko.run_expecting_error(*wait_argv)


def test_a_worktree_has_its_own_branch_and_outlives_its_agent(oko):
    def run_git(*argv, cwd=oko.project):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *argv], cwd=cwd, env=oko.env, text=True).strip()

    assert "not a git repository" in oko.run_expecting_error(*START_ARGV, "demo", "--worktree", "fix")
    (oko.project / "src").mkdir()
    (oko.project / "src/a.py").touch()
    run_git("init", "-q"), run_git("add", "."), run_git("commit", "-qm", "Begin")

    agent = oko.start("a", "--worktree", "fix", "--cwd", "src", "--text", "run: echo work >unsaved")

    worktree = oko.project / ".worktrees/fix"
    assert (agent["worktree"], agent["cwd"]) == (str(worktree), str(worktree / "src"))
    assert run_git("branch", "--show-current", cwd=worktree) == "oko/fix"
    assert "a already works in" in oko.run_expecting_error(*START_ARGV, "demo", "--worktree", "fix")
    oko.get_output("sessions", "wait", "a", "--until", "idle")
    assert f"is unchanged: {worktree}" in oko.get_output("sessions", "end", "a")
    assert oko.start("b", "--worktree", "fix")["worktree"] == str(worktree)
    assert (worktree / "src/unsaved").read_text() == "work\n"
    assert run_git("status", "--porcelain") == ""


def test_wait_fails_once_a_draft_blocks_held_messages(oko):
    oko.start("a")
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        held_delivery = oko.send("a", "Next.")
        oko.get_output("sessions", "keys", "a", "x")

    assert "`oko sessions discard a`" in oko.run_expecting_error("sessions", "wait", "a", "--until", "idle")

    oko.get_output("sessions", "discard", "a")
    oko.get_output("sessions", "wait", "a", "--until", "idle")
    assert oko.get_delivery(held_delivery["message"])["delivery"] == "submitted"


def test_an_initial_message_is_checked_against_rulings_once_before_the_agent_starts(oko):
    oko.start("lead", "--role", "supervisor")
    oko.get_output("rulings", "record", "--text", "No SSH.", "--subject", "no-ssh", "--by", "operator")
    start_argv = "sessions", "start", "--harness", "demo", "--supervisor", "lead", "--defect", "new", "--text"
    with FakeChatCompletions() as model_server:
        model_server.serve_model(oko, "--daily-unasked", "0")
        model_server.answer = lambda data: {
            "reason": "Plain.",
            "conflicts": "ssh" in data["text"],
            "ruling": "R1",
        }

        assert "ruling R1" in oko.run_expecting_error(*start_argv, "ssh in")
        assert [item["name"] for item in oko.call("sessions.terminals")["terminals"]] == ["lead"]
        assert oko.register_for_cleanup(oko.get_json(*start_argv, "Stay here."))["delivery"] == "submitted"
        assert [item.data["text"] for item in model_server.received_data] == ["ssh in", "Stay here."]


def test_an_agent_inherits_the_umask_of_the_start_command(oko):
    oko.get_output("up", umask=0o022)

    oko.start("a", "--text", "run: touch made", umask=0o077)

    oko.get_output("sessions", "wait", "a", "--until", "idle")
    assert (oko.project / "made").stat().st_mode & 0o777 == 0o600
