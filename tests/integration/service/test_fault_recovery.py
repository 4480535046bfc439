"""Recovery of the service from resource exhaustion, kills and deleted files."""

import os
import random
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from oko.core.limits import MAX_LOG_BYTES
from oko.io.system.files import is_locked
from tests.support.oko import end
from tests.support.polling import poll_until


def get_service_pid(oko):
    return oko.get_json("up")["service"]["pid"]


@pytest.mark.linux
def test_the_service_refuses_requests_without_descriptors_and_recovers(oko):
    oko.start("a")
    service = psutil.Process(get_service_pid(oko))
    limits = service.rlimit(resource.RLIMIT_NOFILE)
    with oko.open_feed() as feed:
        free_descriptors = sorted(set(range(999)) - set(map(int, os.listdir(f"/proc/{service.pid}/fd"))))
        service.rlimit(resource.RLIMIT_NOFILE, (free_descriptors[1], limits[1]))

        assert f"`kill {service.pid}`" in oko.run_expecting_error("status")
        service.rlimit(resource.RLIMIT_NOFILE, (free_descriptors[0], limits[1]))
        for method in ("defects.list", "sessions.agents", "tasks.status"):
            assert feed.request(method).get("error", {}).get("code") != -32603

    service.rlimit(resource.RLIMIT_NOFILE, limits)
    assert oko.send("a", "Still there?")["delivery"] == "submitted"
    assert get_service_pid(oko) == service.pid


def test_the_service_recreates_its_lock_and_socket(oko):
    pid, lock, socket = get_service_pid(oko), oko.state / "service.lock", oko.state / "oko.sock"

    lock.unlink()
    assert "already runs" in oko.run_expecting_error("up", "--foreground")
    poll_until(lambda: is_locked(lock))
    oko.write("junk", "junk").replace(socket)
    assert get_service_pid(oko) == pid
    socket.unlink()
    assert oko.get_json("down")["stopped"]


def test_the_service_outlives_its_state_directory_only_while_agents_run(oko):
    agent = psutil.Process(oko.start("a")["pid"])
    pid = get_service_pid(oko)

    oko.state.rename(oko.home / "moved")

    poll_until((oko.state / "oko.sock").exists)
    assert get_service_pid(oko) == pid
    agent.kill()
    poll_until(lambda: not is_locked(oko.state / "service.lock"))


@pytest.mark.parametrize("corrupt_content", ["", "[", '{"version": 1, "devices": [1e99]}'])
def test_a_corrupt_devices_file_only_invalidates_dashboard_logins(oko, corrupt_content):
    oko.write("devices.json", corrupt_content)
    oko.get_output("up")

    with oko.open_feed() as feed:
        assert feed.snapshot["agents"] == []


def test_up_recovers_from_a_kill_during_up_or_down(oko):
    agent, rng = oko.start("a"), random.Random(1)
    service_argv = ["oko.service.main", str(oko.home)]
    for verb, max_delay_seconds in [("down", 0.1), ("up", 0.6)] * 2:
        with oko.spawn(verb) as command:
            time.sleep(rng.uniform(0.02, max_delay_seconds))
            for process in psutil.process_iter(["cmdline"]):
                if (process.info["cmdline"] or [])[-2:] == service_argv:
                    with suppress(psutil.NoSuchProcess, ProcessLookupError):
                        end(process.pid)
            assert "Traceback" not in command.communicate()[1]
        oko.get_output(verb)

    assert oko.send("a", "Still there?")["delivery"] == "submitted"
    assert oko.get_terminal("a")["pid"] == agent["pid"]


@pytest.mark.linux
def test_service_logs_are_bounded_and_an_unwritable_log_is_not_fatal(oko):
    logs = [oko.write(f"logs/{name}", "x" * (MAX_LOG_BYTES + 1)) for name in ("service.err", "keeper.log")]
    (oko.state / "logs/service.log").symlink_to("/dev/full")

    oko.get_output("up")

    assert [path.stat().st_size for path in logs] == [0, 0]
    logs[0].write_text("x" * (MAX_LOG_BYTES + 1))
    poll_until(lambda: logs[0].stat().st_size == 0)
    assert oko.get_json("down")["stopped"]
    shutil.rmtree(oko.state / "logs")
    (oko.state / "logs/service.err").mkdir(parents=True)
    assert "service.err" in oko.run_expecting_error("up")


def test_a_failure_in_a_loop_leaves_two_logs_of_bounded_size(oko):
    program = """if True:
        import logging
        from oko.io.system.home import Home
        from oko.io.system.service_log import start_log
        start_log(Home.from_environment())
        for _ in range(500):
            logging.error("failed", exc_info=ValueError("x" * 100_000))"""

    subprocess.run([sys.executable, "-c", program], env=oko.env, check=True)

    sizes = [path.stat().st_size for path in (oko.state / "logs").iterdir()]
    assert len(sizes) == 2
    assert max(sizes) <= MAX_LOG_BYTES


def test_a_service_of_another_version_is_reported(oko):
    old_service_script = """if True:
        import oko
        oko.__version__ = "0.0.1"
        from oko.api.defects import Defects
        from oko.api.sessions import Sessions
        from oko.cli.main import main
        Defects.list.name, Sessions.terminals.name = "defects.renamed", "sessions.renamed"
        Sessions.notices.name = "sessions.terminals"
        main(["up", "--foreground"])"""
    with subprocess.Popen(
        [sys.executable, "-c", old_service_script], env=oko.env, stdout=subprocess.PIPE
    ) as service:
        try:
            service.stdout.readline()

            assert oko.get_json("sessions", "role", "list") == {"roles": []}
            assert "The service is Oko 0.0.1" in oko.get_output("status")
            for argv in (("defects", "list"), ("sessions", "terminals")):
                assert "The service is Oko 0.0.1" in oko.run_expecting_error(*argv)
            assert oko.get_json("down")["stopped"]
        finally:
            service.kill()
