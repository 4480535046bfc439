"""A shell, a Python REPL and a line reader as agents."""

import json
import sys
from pathlib import Path

import psutil

from tests.support.agent_shell import run_command, start_command
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal

SHELL_COMMAND = ["env", "PS1=$ ", "sh", "-i"]
REPL_COMMAND = [sys.executable, "-q"]


def declare_programs(oko, **settings_by_name):
    commands = {
        "shell": SHELL_COMMAND,
        "repl": REPL_COMMAND,
        "reader": ["sh", "-c", "echo ready; cat > lines"],
    }
    tables = (
        f"[harness.{name}]\ncommand = {json.dumps(command)}\nidleAfter = 0.3\n"
        + settings_by_name.get(name, "")
        for name, command in commands.items()
    )
    oko.write("config.toml", "\n".join(tables))


def start_program(oko, name, harness, *arguments):
    agent = oko.get_json("sessions", "start", "--harness", harness, "--name", name, *arguments)
    return oko.register_for_cleanup(agent)


def type_line(oko, name, text, *arguments):
    row = oko.send(name, text, *arguments)
    oko.wait_for_delivery(row["message"], "unconfirmed")
    return row


def wait_for_file(path, expected):
    poll_until(lambda: path.exists() and path.read_text() == expected, f"{path} to contain {expected!r}")


def wait_for_basis(oko, name, state, basis):
    def has_basis():
        terminal = oko.get_terminal(name)
        return (terminal["state"], terminal["stateBasis"]) == (state, basis)

    oko.wait_until(has_basis, f"{name} to be {state} by {basis}")


def list_items(oko, kind):
    return [item for item in oko.call("inbox.list")["items"] if item["kind"] == kind]


def test_a_shell_is_an_agent_that_outlives_the_service_and_has_no_transcript(oko):
    oko.get_output("up")
    declare_programs(oko)
    agent = start_program(oko, "box", "shell")
    assert (agent["harness"], agent["session"], agent["transcript"]) == ("shell", None, None)
    oko.wait_until_idle("box")
    assert not oko.call("inbox.list")["items"]

    type_line(oko, "box", "echo once >> log; echo $((6 * 7))")
    wait_for_file(oko.project / "log", "once\n")
    oko.wait_until(lambda: any("42" in item["detail"] for item in list_items(oko, "finished")))
    (row,) = oko.get_json("ls")["sessions"]
    assert (row["session"], row["tokens"], row["cost"], row["inbox"]) == (None, None, None, "finished")
    assert "idle (silence)" in oko.get_output("ls")
    assert "shell" in oko.get_output("sessions", "agents", "--harness", "shell")
    for arguments in (
        ("ask", "box", "Why?"),
        ("answer", "box", "allow"),
        ("sessions", "messages", "box"),
        ("sessions", "search", "once", "--session", "box"),
        ("sessions", "resume", "box"),
        ("sessions", "command", "box", "/clear"),
        ("tasks", "rules", "--session", "box"),
    ):
        result = oko.run(*arguments)
        assert result.returncode == 1, arguments
        assert "box is a plain program with no transcript" in result.stdout + result.stderr, arguments
    assert "box" in oko.get_output("usage")

    items = list_items(oko, "finished")
    oko.kill()
    assert [error["source"] for error in oko.get_json("usage")["unread"]] == ["box"]
    oko.get_output("up")
    oko.wait_until_idle("box")
    assert [item["id"] for item in list_items(oko, "finished")] == [item["id"] for item in items]
    type_line(oko, "box", "exit 3")
    (item,) = oko.wait_until(lambda: list_items(oko, "died"))
    assert "status 3" in item["summary"]

    oko.write("config.toml", "")
    restarted_agent = oko.register_for_cleanup(oko.get_json(*item["command"].split()[1:]))
    assert (restarted_agent["name"], restarted_agent["harness"]) == ("box", "shell")
    assert [row["terminal"] for row in oko.get_json("ls", "--all")["sessions"]] == [restarted_agent["id"]]
    oko.wait_until(lambda: not list_items(oko, "died"))
    assert (oko.project / "log").read_text() == "once\n"

    oko.get_output("down", "--all")
    assert "`oko restart box` runs it again" in oko.get_output("sessions", "resume", "--all")
    oko.register_for_cleanup(oko.get_json("restart", "box"))
    assert oko.call("sessions.resume_all") == {"resumed": [], "failed": [], "skipped": []}


def test_reports_hold_and_block_messages_and_a_password_prompt_gets_none(oko):
    declare_programs(oko)
    agent = start_program(oko, "box", "shell")
    hook_env = {"OKO_TERMINAL": agent["id"], "OKO_TERMINAL_OWNER": str(oko.state)}
    assert "inside an agent's terminal" in oko.run_expecting_error("report", "idle")

    type_line(oko, "box", "oko report working")
    wait_for_basis(oko, "box", "working", "report")
    held_row = oko.send("box", "echo held > log")
    assert held_row["delivery"] == "queued"
    oko.get_output("down")
    assert oko.get_output("report", "blocked", env=hook_env) == ""
    oko.get_output("up")
    (item,) = oko.wait_until(lambda: list_items(oko, "question"))
    assert "`oko report`" in item["summary"]
    assert "waits for a person" in oko.send_expecting_failure("box", "echo no > log", "--now")["cause"]
    assert oko.get_delivery(held_row["message"])["delivery"] == "queued"
    oko.get_output("report", "idle", env=hook_env)
    oko.wait_for_delivery(held_row["message"], "unconfirmed")
    wait_for_file(oko.project / "log", "held\n")

    type_line(oko, "box", r"printf '\033]7501;state=working\033\\'")
    wait_for_basis(oko, "box", "working", "osc")
    type_line(oko, "box", r"printf '\033]7501;state=done\007'", "--now")
    wait_for_basis(oko, "box", "idle", "osc")
    type_line(oko, "box", r"printf '\007'")
    wait_for_basis(oko, "box", "idle", "bell")

    type_line(oko, "box", "sh -c 'echo job > log; exec sleep 999'")
    wait_for_file(oko.project / "log", "job\n")
    wait_for_basis(oko, "box", "idle", "silence")
    assert oko.get_json("sessions", "interrupt", "box")["interrupted"]
    poll_until(lambda: not psutil.Process(agent["pid"]).children(), "the job to end")

    type_line(oko, "box", "stty -echo; printf Password:; read word; stty echo; echo $word > log")
    wait_for_basis(oko, "box", "dialog", "echo off")
    assert "password prompt" in oko.send_expecting_failure("box", "hello")["cause"]
    oko.get_output("sessions", "keys", "box", "x", "enter")
    wait_for_file(oko.project / "log", "x\n")
    oko.wait_for_state("box", "idle")


def test_a_text_arrives_whole_or_is_refused_and_joins_no_half_typed_line(oko):
    declare_programs(oko)
    start_program(oko, "box", "reader")
    oko.wait_until_idle("box")
    longest_line = "x" * (1023 if sys.platform == "darwin" else 4095)
    assert "separate submission" in oko.send_expecting_failure("box", "one\ntwo")["cause"]
    assert "canonical mode" in oko.send_expecting_failure("box", f"{longest_line}x")["cause"]

    with PtyTerminal.run_oko(oko, "attach", "box") as window:
        window.wait_until(lambda: "ready" in window.screen.get_text())
        window.write(b"half")
        window.wait_until(lambda: "half" in window.screen.get_text())
    oko.kill()
    oko.get_output("up")
    assert "draft" in oko.send_expecting_failure("box", "joined")["cause"]
    assert "half" in oko.get_output("sessions", "discard", "box")

    type_line(oko, "box", "/a \x03\x1b[201~ b")
    type_line(oko, "box", longest_line)
    oko.wait_until_idle("box")
    assert oko.get_json("sessions", "send", "box", "--text", "draft")["sent"][0]["delivery"] == "drafted"
    type_line(oko, "box", "draft")
    wait_for_file(oko.project / "lines", f"/a ␃␛[201~ b\n{longest_line}\ndraft\n")


def test_a_session_cannot_make_a_shell_or_a_repl_run_its_text(oko):
    declare_programs(oko)
    oko.start("lead", "--role", "supervisor")
    run_command(oko, "lead", "oko sessions start --harness shell --name box --supervisor lead")
    start_program(oko, "python", "repl", "--supervisor", "lead")
    oko.wait_for_screen("python", ">>>")
    code = "with open('pasted', 'w') as file:\n    file.write('a' * 2)"
    python_row = type_line(oko, "python", code, "--defect", "new")
    wait_for_file(oko.project / "pasted", "aa")
    assert oko.get_delivery(python_row["message"])["opening"] == ""
    (instruction,) = oko.get_json("instructions", "list")["instructions"]
    assert (instruction["delivery"], instruction["state"]) == ("unconfirmed", "pending")
    assert instruction["session"] not in oko.get_output("instructions", "list")

    commands = {
        "sessions send --executors-of lead --defect new --submit --text 'touch bad'": "acceptsMessages",
        "sessions send box --defect new --text 'touch bad'": "acceptsMessages = true",
        f"sessions send python --defect new --submit --text-of {python_row['message']}": "[harness.repl]",
        "sessions keys box t enter": "only the operator",
        "sessions command box /clear": "plain program",
        "sessions start --harness shell --text 'touch bad'": "acceptsMessages = true",
        "sessions start --harness shell -- -c 'touch bad'": "pass arguments",
        "sessions start --harness command -- touch bad": "does not declare",
    }
    script = "".join(f'oko {command} 2>&1 >/dev/null; echo "exit $?"\n' for command in commands)
    outputs = start_command(oko, "lead", script)()[1].split("exit 1\n")
    assert outputs.pop() == ""
    for output, expected in zip(outputs, commands.values(), strict=True):
        assert expected in output
    session_message = oko.get_json("sessions", "deliveries", "box")["deliveries"][0]["id"]
    flags = ("--defect", "new", "--submit", "--text-of", session_message)
    assert "acceptsMessages" in oko.run_expecting_error("sessions", "send", "box", *flags)

    oko.get_output("sessions", "role", "set", "box", "supervisor", "--by", "operator")
    oko.wait_until_idle("box")
    actions = oko.get_json("sessions", "control", "run")["steps"]
    (action,) = (action for action in actions if action["name"] == "box")
    assert "acceptsMessages" in action["withheld"]
    assert oko.get_screen("box").strip() == "$"


def test_a_program_that_accepts_messages_gets_a_sessions_text_and_keeps_its_role_at_a_restart(oko):
    declare_programs(oko, reader="acceptsMessages = true")
    oko.start("lead", "--role", "supervisor")
    start_program(oko, "box", "reader", "--supervisor", "lead")
    run_command(oko, "lead", "oko send box 'Fix it.'")
    lines_path = oko.project / "lines"
    (line,) = poll_until(lambda: lines_path.exists() and lines_path.read_text().splitlines())
    assert line.endswith("confirms it] Fix it.")

    oko.register_for_cleanup(oko.get_json("restart", "box", "--now"))
    (row,) = (row for row in oko.get_json("ls", "--all")["sessions"] if row["name"] == "box")
    assert (row["role"], row["work"]) == ("executor", "D1")
    assert oko.get_json("sessions", "end", "box")["released"]["role"] == "executor"


def test_a_shell_takes_a_work_item_from_its_first_text_to_the_merge(oko, project):
    declare_programs(oko)
    project.trust_settings(verify="test -f result")
    text = "echo one > result && git add result && git commit -qm Add"
    (agent,) = oko.get_json("new", text, "--harness", "shell", "--name", "box")["agents"]
    oko.register_for_cleanup(agent)
    assert oko.get_delivery(agent["sent"][0]["message"])["text"] == text
    wait_for_file(Path(agent["worktree"]) / "result", "one\n")
    sign = oko.wait_for_sign("box", "stopped with open work")
    assert "inferred from its output falling silent" in sign["evidence"]

    type_line(oko, "box", "oko done")
    oko.wait_until(lambda: any(item["work"] == agent["work"] for item in list_items(oko, "finished")))
    project.commit_files({"result": "conflict\n"})
    (failure,) = json.loads(oko.run("merge", "box", "--resolve", "--json").stdout)["failed"]
    assert "acceptsMessages" in failure["cause"]
    assert project.get_item(agent)["state"] == "repaired"
    project.git("reset", "--hard", "HEAD~")
    oko.get_output("merge", "box")
    assert (project.path / "result").read_text() == "one\n"
    assert (project.list_worktrees(), oko.get_terminal("box")["state"]) == ([], "ended")


def test_an_undeclared_command_runs_for_the_operator_and_for_a_trusted_team(oko, project):
    assert "after `--`" in oko.run_expecting_error("new", "--harness", "command", code=2)
    project.write_files({"run.sh": '#!/bin/sh\necho "built $1"\n'})
    (project.path / "run.sh").chmod(0o755)
    (agent,) = oko.get_json("new", "--harness", "command", "--", "./run.sh", "--all")["agents"]
    assert (agent["name"], agent["harness"]) == ("command-1", "command")
    (item,) = oko.wait_until(lambda: list_items(oko, "finished"))
    assert item["summary"].endswith("status 0: built --all")

    arguments = ("new", "A task", "--name", "once", "--harness", "command", "--", "touch", "made")
    assert "worktree is kept" in oko.run_expecting_error(*arguments)
    assert (project.get_worktree("once") / "made").exists()

    team = '[agents.a]\nharness = "command"\nargs = ["touch", "ran"]\n[agents.b]\nharness = "clod"\n'
    project.commit_files({".oko.toml": team})
    assert "not trusted" in oko.run_expecting_error("team", "up")
    assert "touch ran" in oko.get_output("trust")
    assert "got clod" in oko.run_expecting_error("team", "up")
    assert (project.path / "ran").exists()
