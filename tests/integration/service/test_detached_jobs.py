"""A process that has left its agent's process tree keeps its rights; the operator has all rights."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.agent_shell import create_fifo
from tests.support.oko import Oko, end
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.service.detached_jobs import DETACH_COMMAND, Job
from tests.support.transcripts.gemini_writer import GeminiWriter

LAUNCHER_COMMANDS = [
    pytest.param(DETACH_COMMAND, id="setsid"),
    pytest.param(f"env -i {DETACH_COMMAND}", id="env-i", marks=pytest.mark.linux),
]

# Runs its arguments on a new PTY, and copies its standard input to that PTY.
PTY_RUNNER_SCRIPT = """\
import os, pty, sys
pid, master = pty.fork()
if not pid:
    os.execvp(sys.argv[1], sys.argv[1:])
os.write(master, sys.stdin.buffer.read())
while os.read(master, 4096):
    pass
"""

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


def start_job(oko, job, launcher=DETACH_COMMAND):
    agent = oko.start("a")
    oko.send("a", f"run: {launcher} {job.command}")
    job.wait_until_started()
    oko.wait_until_idle("a")
    return agent


@pytest.mark.parametrize("launcher", LAUNCHER_COMMANDS)
@pytest.mark.parametrize("has_service", [True, False])
@pytest.mark.parametrize("outlives_agent", [False, True])
def test_a_detached_job_has_its_agents_permissions(oko, launcher, has_service, outlives_agent):
    job = Job(oko, "down")
    agent = start_job(oko, job, launcher)
    if outlives_agent:
        end(agent["pid"])
        oko.wait_for_state("a", "ended")
    if not has_service:
        oko.get_output("down")

    output = job.run()

    assert "session a may not call service.stop" in output
    assert ("RLIMIT_LOCKS" if launcher.startswith("env -i") else "OKO_TERMINAL") in output
    assert "a new terminal window or login that no agent started" in output


def test_a_marker_with_no_session_id_counts_only_in_a_home_with_such_a_session(oko):
    options = {"env": {"GEMINI_CLI": "1"}, "start_new_session": True}  # a fork's initial environment lacks it
    oko.get_output("up")
    oko.get_output("down", **options)
    writer = GeminiWriter(oko.home).add_user_message("Go.")
    writer.save()
    oko.get_output("up")

    refusal = oko.run_expecting_error("down", **options)

    assert (writer.session in refusal, "inherited GEMINI_CLI" in refusal) == (True, True)


def format_pty_command(oko, *argv):
    (script := oko.project / "on_own_pty.py").write_text(PTY_RUNNER_SCRIPT)
    return shlex.join([sys.executable, str(script), *argv])


def test_an_orphan_of_a_shell_on_the_agents_own_pty_has_the_agents_permissions(oko):
    job, orphan_fifo = Job(oko, "down"), create_fifo(oko)
    (oko.project / "input").write_text(f"sh -c '{job.command} &'; echo >{orphan_fifo}\n")
    oko.start("a")
    oko.send("a", f"run: {format_pty_command(oko, 'bash', '--norc')} <input")
    orphan_fifo.read_text()

    assert "may not call service.stop" in job.run()


@pytest.mark.linux
@needs_tmux
def test_a_tmux_client_that_an_agent_attached_is_not_the_operator(oko):
    tmux, job = ["tmux", "-f", os.devnull, "-S", str(oko.home / "tmux.sock")], Job(oko, "down")
    oko.start("a")
    oko.send("a", f"run: {format_pty_command(oko, *tmux, 'new-session', job.command)} </dev/null")
    try:
        assert "may not call service.stop" in job.run()
    finally:
        subprocess.run([*tmux, "kill-server"], env=oko.env, check=False)


def test_a_detached_wait_is_attributed_to_its_agent(oko):
    blocker = create_fifo(oko)
    job = Job(oko, "wait", "--", "cat", str(blocker))
    agent = start_job(oko, job)

    job.release_job()

    with open(blocker, "w"):
        poll_until(lambda: oko.call("waits.list")["waits"], "the wait's file")
        assert [wait["session"] for wait in oko.call("waits.list")["waits"]] == [agent["session"]]


def test_an_agent_is_the_operator_of_another_home(oko):
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as directory,
        Oko(Path(directory).resolve()) as nested_oko,
    ):
        nested_oko.start("inner")
        job = Job(oko, "sessions", "end", "inner", home=nested_oko.home)
        start_job(oko, job, f"env CLAUDE_CODE_SESSION_ID=0b0e5c1c-outer {DETACH_COMMAND}")

        assert job.run().endswith("exit 0\n")


@pytest.mark.parametrize("flags", [(), ("--foreground",)])
def test_a_service_that_an_agent_started_runs_the_notify_command_as_the_operator(oko, flags):
    notify_job, job = Job(oko, "sessions", "end", "b"), Job(oko, "up", *flags)
    oko.write("config.toml", f'notify = ["/bin/sh", "-c", "{notify_job.command}"]')
    start_job(oko, job)
    oko.get_output("down")
    job.release_job()
    poll_until((oko.state / "oko.sock").exists, "the agent's service")

    oko.start("b", "--text", "ask: true")

    assert notify_job.run().endswith("exit 0\n")


def test_the_request_of_an_exited_process_is_not_run_as_the_operators(oko):
    oko.start("a")
    service_pid = oko.call("service.status")["service"]["pid"]
    script = (
        "import socket, sys; peer = socket.socket(socket.AF_UNIX); peer.connect(sys.argv[1]); "
        """peer.sendall(b'{"id": 1, "method": "service.end_agents"}\\n')"""
    )
    os.kill(service_pid, signal.SIGSTOP)
    try:
        subprocess.run([sys.executable, "-c", script, oko.state / "oko.sock"], check=True)
    finally:
        os.kill(service_pid, signal.SIGCONT)

    oko.deliver_message("a", "Still there?")


@pytest.mark.linux
@needs_tmux
def test_a_tmux_server_that_an_agent_started_is_the_operators_only_while_attached(oko):
    tmux = ["tmux", "-f", os.devnull, "-S", str(oko.home / "tmux.sock")]
    typed_by_agent, pane_command = (Job(oko, "sessions", "end", "other") for _ in range(2))
    oko.start("other")
    oko.start("a")
    commands = [
        ["new-session", "-d", "bash", "--norc"],
        ["send-keys", typed_by_agent.command, "Enter"],
        ["new-window", "-d", pane_command.command],
    ]
    oko.send("a", "run: " + "; ".join(shlex.join([*tmux, *argv]) for argv in commands))
    try:
        assert "may not drive other" in typed_by_agent.run()
        assert "may not drive other" in pane_command.run()
        with PtyTerminal([*tmux, "attach"], oko.env | {"TERM": "xterm-256color"}, oko.project) as window:
            window.wait_until(lambda: "bash" in window.screen.get_text())
            for prefix in ("", "tmux split-window -d", "tmux run-shell -b", "tmux display-popup -E"):
                job = Job(oko, "sessions", "keys", "other", "escape")
                window.write(f"{prefix} {shlex.quote(job.command) if prefix else job.command}\r".encode())

                assert job.run().endswith("exit 0\n"), prefix
    finally:
        subprocess.run([*tmux, "kill-server"], env=oko.env, check=False)
