"""Attention's stored files under killed writers, a full disk, corruption and deletion."""

import json
import os
import random
import resource
import subprocess
import time
from functools import partial

import psutil
import pytest

from oko.core.waits import parse_wait_lines
from tests.support.attention.signs import format_wait_line, write_call
from tests.support.transcripts.writers import ClaudeWriter

SNOOZE_COMMAND = ("sessions", "attention", "snooze")
FULL_DISK_OPTIONS = {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))}


def write_looping_session(oko):
    writer = ClaudeWriter(oko.home, now=time.time() - 30).add_user_message("Fix.")
    for _ in range(5):
        write_call(writer, "pytest", "1 failed")
    return writer.save().session


def get_snoozed_sessions(oko):
    return {
        agent["session"] for agent in oko.get_json("sessions", "policy", "run")["agents"] if agent["snoozed"]
    }


def test_concurrent_or_killed_snooze_commands_lose_no_acknowledged_snooze(oko):
    sessions, rng = [write_looping_session(oko) for _ in range(5)], random.Random(9)
    commands = {session_id: oko.spawn(*SNOOZE_COMMAND, session_id, "--for", "1h") for session_id in sessions}
    commands[sessions[0]].wait()
    for session in sessions[3:]:
        time.sleep(rng.uniform(0, 0.05))
        commands[session].kill()
    for command in commands.values():
        command.communicate()

    acknowledged_sessions = {session for session, command in commands.items() if command.returncode == 0}

    assert set(sessions[:3]) <= acknowledged_sessions <= get_snoozed_sessions(oko)


@pytest.mark.parametrize("content", ['{"version": 1, "snoozes": [{"agent": NaN', '{"version": 2}'])
def test_a_corrupt_snooze_file_is_reported_and_never_overwritten(oko, content):
    session, path = write_looping_session(oko), oko.write("attention-memory.json", content)
    oko.write("clock.json", "[" * 100_000)

    ranking = oko.get_json("sessions", "policy", "run")

    assert (len(ranking["agents"]), [error["source"] for error in ranking["unread"]]) == (1, [str(path)])
    assert f"the snoozes in {path} cannot be read" in oko.run_expecting_error(
        *SNOOZE_COMMAND, session, "--for", "1h"
    )
    assert path.read_text() == content


@pytest.mark.linux
def test_on_a_full_disk_the_service_still_ranks_and_acknowledges_no_snooze(oko):
    first_writer, second_writer = write_looping_session(oko), write_looping_session(oko)
    oko.get_output("up")
    oko.call("sessions.snooze", id=first_writer, seconds=3600)
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    original_limits = service.rlimit(resource.RLIMIT_FSIZE)
    service.rlimit(resource.RLIMIT_FSIZE, (0, original_limits[1]))

    assert "attention-memory.json cannot be written" in oko.run_expecting_error(
        *SNOOZE_COMMAND, second_writer, "--for", "1h"
    )
    assert "ranking cannot be kept" in oko.run_expecting_error("sessions", "policy", "run")
    ranking = oko.call("sessions.attention")

    assert [(agent["session"], agent["snoozed"]) for agent in ranking["agents"]] == [
        (second_writer, False),
        (first_writer, True),
    ]
    assert "ranking cannot be kept" in ranking["unread"][-1]["cause"]
    service.rlimit(resource.RLIMIT_FSIZE, original_limits)
    oko.call("sessions.control_set", on=True)
    oko.kill()
    assert (get_snoozed_sessions(oko), oko.get_json("sessions", "control", "show")["on"]) == (
        {first_writer},
        True,
    )


@pytest.mark.parametrize("ranking", [{"version": 2, "agents": []}, {"agents": [], "unread": 5}])
def test_a_ranking_in_an_unknown_format_is_refused(oko, ranking):
    oko.write("attention.json", ranking)
    assert "is not an attention ranking" in oko.run_expecting_error("sessions", "attention")


def test_oko_wait_runs_its_command_despite_unwritable_or_corrupt_files(oko):
    def get_due_time(**options):
        result = oko.run("wait", "--", "true", **options)
        assert result.returncode == 0
        return next(parse_wait_lines(result.stderr))[1].due

    assert (get_due_time(**FULL_DISK_OPTIONS), get_due_time()) == (None, None)
    (times_path,) = (oko.state / "wait-times").iterdir()
    assert json.loads(times_path.read_text())["version"] == 1
    for runs_json in ('[["x", NaN], ["x", 1e300], ["x", -4]]', '[["x", "1"]]', "[" * 100_000):
        times_path.write_text(f'{{"version": 1, "runs": {runs_json}}}')
        assert get_due_time() is None
    (oko.state / "waits").rmdir()
    oko.write("waits", "no folder")
    assert get_due_time() is not None
    assert "cannot be listed" in oko.get_json("sessions", "policy", "run")["activityUnread"][0]["cause"]


def test_a_wait_is_listed_regardless_of_mtime_and_cleaned_up_after_a_kill(oko):
    with oko.spawn("wait", "--", "cat") as wait_process:
        wait_process.stdin.write("begun\n")
        wait_process.stdin.flush()
        wait_process.stdout.readline()
        (path,) = (oko.state / "waits").iterdir()
        os.utime(path, (0, 0))
        assert [wait["id"] for wait in oko.get_json("waits", "list")["waits"]] == [path.name]
        wait_process.kill()

    assert oko.get_json("waits", "list")["waits"] == []
    oko.get_output("wait", "--", "true")
    assert not path.exists()


def test_an_unreadable_wait_file_is_reported(oko):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        oko.write(f"waits/{process.pid}-1", "junk\n")
        oko.write(
            f"waits/{process.pid}-2", f"{format_wait_line(1000, 2000, name=f'{process.pid}-2')}format: 2\n"
        )
        read_errors = oko.get_json("sessions", "policy", "run")["activityUnread"]

    assert sorted(error["source"][-1] for error in read_errors) == ["1", "2"]
