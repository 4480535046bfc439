"""The everyday commands, with demo agents."""

import json
import os
import shlex
import subprocess

import psutil

from oko.harness import load_harnesses
from oko.harness.demo.driver import DemoDriver
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.terminals.attach import DETACH_KEY

NEXT_KEY = b"\x1d"


def start_new_agents(oko, *arguments):
    return list(map(oko.register_for_cleanup, oko.get_json("new", *arguments)["agents"]))


def create_repository(oko, directory):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    directory.mkdir(exist_ok=True)
    for arguments in (["init", "-b", "main"], ["commit", "--allow-empty", "-m", "First"]):
        subprocess.run(["git", *identity, *arguments], cwd=directory, env=oko.env, check=True)


def test_new_selects_a_harness_and_one_failure_stops_no_other(oko):
    absent_programs = "".join(
        f'[harness.{name}]\ncommand = ["absent-program"]\n' for name in load_harnesses() if name != "demo"
    )
    oko.write("config.toml", absent_programs)
    assert "pass --harness with one of demo," in oko.run_expecting_error("new")

    result = oko.run("new", "Hello.", "--harness", "pi,demo", "--name", "fix", "--json")
    report = json.loads(result.stdout)
    (agent,) = map(oko.register_for_cleanup, report["agents"])
    assert (result.returncode, [row["name"] for row in report["failed"]]) == (1, ["fix-pi"])
    assert [agent[key] for key in ("name", "work", "branch", "worktree")] == ["fix-demo", None, None, None]
    oko.wait_until(lambda: oko.read_demo_texts(agent["session"]) == ["Hello."])

    with PtyTerminal.run_oko(oko, "new") as window:  # the last harness used
        window.wait_until_displayed("Oko's demo agent")
        window.write(DETACH_KEY)
        assert window.wait_for_exit() == 0
    oko.write("config.toml", f'defaultHarness = "pi"\n{absent_programs}')
    assert oko.call("sessions.harnesses") == {"harnesses": ["demo"], "default": "pi"}

    result = oko.run("end", "fix-demo", "nobody", "demo-1", "--json")
    report = json.loads(result.stdout)
    assert [row["name"] for row in report["ended"]] == ["fix-demo", "demo-1"]
    assert (result.returncode, [row["name"] for row in report["failed"]]) == (1, ["nobody"])
    assert oko.get_output("ls") == "no live agents; `oko new` starts one\n"
    assert len(oko.get_json("ls", "--all")["sessions"]) == 2


def test_send_infers_each_executors_defect_and_ls_shows_it(oko):
    create_repository(oko, oko.project)
    oko.start_team("a")
    (second_executor,) = start_new_agents(oko, "Fix the lexer", "--name", "b", "--supervisor", "lead")
    assert second_executor["work"] == "D1"

    result = oko.run("send", "a,nobody,b,lead", "Fix the parser", "--json")
    report = json.loads(result.stdout)
    assert {row["name"]: row["defect"] for row in report["sent"]} == {"a": "D2", "b": "D1", "lead": None}
    assert (result.returncode, [row["target"] for row in report["failed"]]) == (1, ["nobody"])

    assert oko.get_json("send", "a,b", "Fix both", "--defect", "new")["defect"] == "D3"
    assert "D2 (Fix the parser), D3 (Fix both); name one with --defect" in oko.run_expecting_error(
        "send", "a", "Go on"
    )

    oko.get_output("send", "b", "ask: true", "--defect", "D1")
    oko.wait_until(lambda: oko.call("sessions.live")["sessions"][0]["inbox"] == "permission")
    assert " ".join(oko.get_output("ls").splitlines()[1].split()) == (
        "b demo dialog permission - - oko/b D1 Fix the lexer"
    )


def test_the_default_agent_is_the_caller_or_the_owner_of_the_worktree(oko):
    create_repository(oko, oko.project)
    agent = oko.start("a", "--worktree", "fix")
    oko.start("other")
    assert "NAME is required" in oko.run_expecting_error("rename", "b", code=2)
    assert "already named OTHER" in oko.run_expecting_error("rename", "a", "OTHER")

    assert oko.get_output("rename", "b", cwd=agent["worktree"]) == "a is now b\n"
    oko.get_output("send", "run: oko rename other x 2> refusal; oko rename c", cwd=agent["worktree"])
    oko.wait_until(lambda: oko.get_output("sessions", "names") == "c\nother\n")
    with open(os.path.join(agent["worktree"], "refusal")) as file:
        assert "may not drive other" in file.read()

    oko.get_output("down")
    assert oko.get_json("end", "c")["id"] == agent["id"]


def test_restart_preserves_name_role_work_and_held_messages(oko):
    agent = oko.start_team("a")["a"]
    oko.get_output("send", "a", "Go.\nrun: sleep 600")
    oko.wait_for_state("a", "working")
    (held_message,) = oko.get_json("send", "a", "Later.")["sent"]
    assert held_message["delivery"] == "queued"
    assert "a is in a turn" in oko.run_expecting_error("restart", "a")

    reply = oko.register_for_cleanup(oko.get_json("restart", "a", "--now"))

    assert (reply["name"], reply["session"], reply["interrupted"]) == ("a", agent["session"], True)
    assert reply["pid"] != agent["pid"]
    oko.wait_for_delivery(held_message["message"], "submitted")
    assert sum(text.endswith("Later.") for text in oko.read_demo_texts(agent["session"])) == 1
    (row,) = (row for row in oko.call("sessions.live")["sessions"] if row["name"] == "a")
    assert (row["role"], row["work"], row["terminal"]) == ("executor", "D1", reply["id"])
    assert not {"died", "undelivered"} & {item["kind"] for item in oko.call("inbox.list", all=True)["items"]}

    oko.get_output("rename", "a", "b")
    assert oko.get_json("sessions", "names", "--all")["names"] == ["b", "lead"]


def test_a_restart_that_would_lose_a_draft_or_fail_leaves_the_agent_running(oko):
    (directory := oko.project / "work").mkdir()
    agent = oko.start("a", "--cwd", directory)
    oko.get_output("sessions", "send", "a", "--text", "A draft.")
    assert "a has a draft" in oko.run_expecting_error("restart", "a")

    directory.rmdir()
    assert "cannot be restarted, and keeps running" in oko.run_expecting_error("restart", "a", "--now")
    assert psutil.Process(agent["pid"]).status() != psutil.STATUS_ZOMBIE


def test_a_failed_restart_reports_the_held_messages(oko):
    wrapper = oko.write("wrapper", f'exec {shlex.join(DemoDriver.command)} "$@"')
    oko.write("config.toml", f'[harness.demo]\ncommand = ["sh", "{wrapper}"]')
    oko.start("a", "--text", "run: sleep 600")
    oko.wait_for_state("a", "working")
    held_message = oko.send("a", "Later.")
    wrapper.write_text("exit 3")

    assert "`oko sessions resume a` continues it" in oko.run_expecting_error("restart", "a", "--now")
    oko.wait_for_delivery(held_message["message"], "refused")


def test_a_rule_without_a_session_has_the_scope_of_its_directory(oko):
    def list_texts(*arguments, cwd):
        return [rule["text"] for rule in oko.get_json("rules", "list", *arguments, cwd=cwd)["rules"]]

    create_repository(oko, oko.project)
    create_repository(oko, other_project := oko.home / "other")
    oko.get_output("up")
    local_rule = oko.get_json("rules", "add", "Never force-push.")
    oko.get_output("rules", "add", "Be brief.", "--global")
    oko.get_output("tasks", "sweep", "--reconcile")

    assert sorted(list_texts(cwd=oko.project)) == ["Be brief.", "Never force-push."]
    assert list_texts(cwd=other_project) == ["Be brief."]
    assert len(list_texts("--all", cwd=other_project)) == 2
    assert "Never force-push." in str(oko.call("hooks.run", harness="claude", cwd=str(oko.project)))
    assert "1 to 20,000 characters" in oko.run_expecting_error("rules", "add", " ", code=2)

    oko.get_output("rules", "withdraw", local_rule["session"])
    assert list_texts(cwd=oko.project) == ["Be brief."]


def test_next_and_the_next_key_cycle_through_the_inbox(oko):
    def wait_for_command(name):
        window.wait_until(lambda: f"echo {name}" in window.screen.get_text().split("Allow this command?")[-1])

    oko.write("config.toml", 'detachKey = "ctrl+q"')
    oko.start("idle")
    assert oko.get_output("next") == "nobody needs you\n"
    for name in ("a", "b"):
        oko.start(name, "--text", f"ask: echo {name}")
        oko.wait_until(lambda name=name: name in list_dialog_names(oko))
    assert oko.get_json("next")["item"]["name"] == "a"

    with PtyTerminal.run_oko(oko, "next") as window:
        wait_for_command("a")
        for name in ("b", "a", "b"):
            window.write(NEXT_KEY)
            wait_for_command(name)
        window.write(b"\x11")

        assert window.wait_for_exit() == 0
        assert "[b: detached" in window.screen.get_text()
    assert list_dialog_names(oko) == ["a", "b"]


def list_dialog_names(oko):
    return [item["name"] for item in oko.call("inbox.list")["items"] if item["kind"] == "permission"]


def test_attach_reconnects_and_drops_the_keys_typed_while_disconnected(oko):
    agent = oko.start("a")
    with PtyTerminal.run_oko(oko, "attach", "a") as window:
        window.wait_until_displayed("Oko's demo agent")
        oko.get_output("down")
        window.wait_until_displayed("stale: reconnecting")
        window.write(b"Dropped.\r")
        oko.get_output("up")
        window.wait_until(lambda: "stale" not in (text := window.screen.get_text()) and "demo agent" in text)
        window.write(b"Typed.", b"\r")

        assert poll_until(lambda: oko.read_demo_texts(agent["session"])) == ["Typed."]


COMPLETION_SETUPS = {
    "bash": ("bash --norc --noprofile", 'eval "$(oko completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -u -D; eval "$(oko completion zsh)"'),
    "fish": ("fish --no-config", "oko completion fish | source; set fish_autosuggestion_enabled 0"),
}
EXPECTED_COMPLETIONS = {
    "oko attach pa": "oko attach parser",
    "oko send parser,le": "oko send parser,lexer",
    "oko end lexer pa": "oko end lexer parser",
    "oko sessions interrupt le": "oko sessions interrupt lexer",
    "oko sessions resume pac": "oko sessions resume packer",
    "oko new --supervisor le": "oko new --supervisor lexer",
}


def test_names_complete_in_each_shell_and_start_no_service(oko):
    for name in ("parser", "lexer", "packer"):
        oko.start(name)
    oko.get_output("end", "packer")
    oko.get_output("down")

    for command, setup in COMPLETION_SETUPS.values():
        with PtyTerminal(command.split(), oko.env | {"TERM": "xterm-256color"}, oko.project) as window:
            window.write(f"{setup}; echo loaded-$(echo script)\r".encode())
            window.wait_until_displayed("loaded-script")
            for typed_text, expected_text in EXPECTED_COMPLETIONS.items():
                window.write(f"\x15{typed_text}\t".encode())
                window.wait_until_displayed(expected_text)
    assert "no Oko service answers" in oko.run_expecting_error("status", "--socket", oko.state / "oko.sock")
