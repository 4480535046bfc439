"""A step that hangs or fails has a bounded effect, and is reported accurately."""

import json
import signal
import subprocess

import psutil
import pytest

from oko.core.errors import Refusal
from oko.io.system.files import lock_file
from oko.io.work.git import Git
from tests.support.polling import poll_until
from tests.support.service.timeouts import restart_with_timeouts


@pytest.mark.parametrize("key", ["databaseUrl", "database_url", "DATABASE-URL"])
def test_each_format_of_the_database_url_prints_the_upload_notice(oko, key):
    oko.write("config.toml", f'{key} = "postgresql:///oko?host={oko.project}"')

    assert "Transcripts stay here" in oko.run("tasks", "rules", "--all").stderr


@pytest.mark.parametrize("method", ["sessions.deliveries", "sessions.control_show", "defects.list"])
def test_a_negative_limit_is_refused(oko, method):
    oko.get_output("up")

    with pytest.raises(Refusal, match="limit takes"):
        oko.call(method, limit=-1)


def test_a_start_that_times_out_on_a_stopped_keeper_leaves_no_agent(oko):
    first_agent = oko.start("first")
    restart_with_timeouts(oko, keeper=3)  # the keeper's own start may take longer
    keeper_process = psutil.Process(poll_until(lambda: oko.call("service.status")["keeper"]["pid"]))
    keeper_process.send_signal(signal.SIGSTOP)
    try:
        assert "the start is cancelled" in oko.run_expecting_error(
            "sessions", "start", "--harness", "demo", "--name", "late"
        )
    finally:
        keeper_process.send_signal(signal.SIGCONT)

    def try_start_agent():
        """On a slow machine, this start can also reach the `keeper` timeout."""
        result = oko.run("sessions", "start", "--harness", "demo", "--name", "last", "--json")
        assert result.returncode == 0 or "the start is cancelled" in result.stderr, result.stderr
        return result.returncode == 0 and json.loads(result.stdout)

    last_agent = oko.register_for_cleanup(poll_until(try_start_agent, "a start within the timeout"))

    assert [agent["name"] for agent in oko.call("sessions.terminals")["terminals"]] == ["first", "last"]
    poll_until(
        lambda: {agent.pid for agent in keeper_process.children()} == {first_agent["pid"], last_agent["pid"]},
        "the late agent's end",
    )


def test_a_snooze_waits_for_its_lock_without_blocking_the_service(oko):
    oko.start("a", "--text", "ask: true")
    oko.wait_for_sign("a", "waiting on a dialog")
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    lock_path = str(oko.state / "attention-memory.lock")

    with lock_file(lock_path):
        snooze = oko.spawn("sessions", "attention", "snooze", "a", "--for", "1h")
        poll_until(lambda: lock_path in (file.path for file in service.open_files()), "the wait for the lock")
        oko.call("service.status")  # a blocked service answers only after the snooze has timed out
    output, errors = snooze.communicate()

    assert "snoozed until" in output, errors


def test_a_worktree_whose_git_command_times_out_is_refused(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\nexec /bin/sleep 2\n")
    (tmp_path / "git").chmod(0o755)
    original_run = subprocess.run

    def run_with_short_timeout(*args, timeout=None, **options):
        assert timeout is not None, "git runs with no timeout"
        return original_run(*args, timeout=0.1, **options)

    monkeypatch.setattr(subprocess, "run", run_with_short_timeout)

    with pytest.raises(Refusal, match="`git worktree list` did not finish"):
        Git(str(tmp_path), {"PATH": str(tmp_path)}).run("worktree", "list")
