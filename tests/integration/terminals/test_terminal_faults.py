"""A subset of `benchmarks.terminal_faults`, and the faults that require specific timing."""

import fcntl
import os
import resource
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.terminals import faults
from tests.support.terminals.faults import DAY_SECONDS, FakeClock, exhaust_descriptors, limit_resource
from tests.support.terminals.trial import FaultTrial

FAULT_CASES = {
    "kills": [
        ("start", faults.killed_service),
        ("cancel", faults.killed_service),
        ("resume", faults.killed_keeper),
        ("hold", faults.killed_command),
    ],
    "shortages": [
        ("hold", faults.full_disk),
        ("end", faults.full_disk),
        ("send", faults.service_out_of_descriptors),
        ("start", faults.keeper_out_of_descriptors),
    ],
    "damage": [("hold", faults.corrupt_terminal_files), ("send", faults.removed_keeper_socket)],
}


@pytest.mark.parametrize("kind", FAULT_CASES)
@pytest.mark.linux
def test_reports_match_agent_logs_under_fault(oko, kind):
    trial = FaultTrial(oko, seed=1)

    for operation, fault in FAULT_CASES[kind]:
        trial.run(operation, fault)


def get_pid(oko, process):
    return oko.call("service.status")[process]["pid"]


def test_a_message_interrupted_by_a_kill_before_its_first_key_is_refused(oko):
    use_faulty_agent(oko)
    agent = oko.start("a", args=["--fault=drops-return=99"])
    first_process = oko.spawn("sessions", "send", "a", "--submit", "--text", "First.")
    oko.wait_for_screen("a", "> First.")
    second_process = oko.spawn("sessions", "send", "a", "--submit", "--text", "Second.")
    poll_until(lambda: len(oko.call("sessions.deliveries")["deliveries"]) == 2, "the second record")

    oko.kill()

    first_process.communicate(), second_process.communicate()
    first_record, second_record = oko.get_json("sessions", "deliveries")["deliveries"]
    assert (first_record["delivery"], second_record["delivery"]) == ("unknown", "refused")
    assert "Second." not in "".join(read_agent_log(oko, agent, "read"))


@pytest.mark.linux
def test_a_screen_that_changed_on_a_full_disk_is_not_restored_stale(oko):
    oko.start("a")
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate\nask: true")
    with limit_resource(get_pid(oko, "service"), resource.RLIMIT_FSIZE, 0):
        (oko.project / "gate").write_text("")
        oko.wait_for_state("a", "dialog")
        oko.kill()

    oko.get_output("up")
    oko.wait_for_screen("a", "Allow this command?")
    assert "waiting on a permission dialog" in oko.send_expecting_failure("a", "Hello.")["cause"]


@pytest.mark.linux
def test_a_keeper_retains_its_agents_through_descriptor_exhaustion(oko):
    session, keeper_pid = oko.start("a")["session"], get_pid(oko, "keeper")
    oko.get_output("down")
    poll_until(
        lambda: len(psutil.Process(keeper_pid).net_connections("unix")) == 3, "it to have only its listeners"
    )

    with exhaust_descriptors(keeper_pid), socket.socket(socket.AF_UNIX) as other_client:
        other_client.connect(str(oko.state / "keeper.sock"))
        other_client.sendall(b"no message of a service\n")
        up_process = oko.spawn("up")
        with pytest.raises(subprocess.TimeoutExpired):
            up_process.wait(0.5)

    assert up_process.communicate()[1] == ""
    oko.send("a", "Still there?")
    assert (get_pid(oko, "keeper"), oko.read_demo_texts(session)) == (keeper_pid, ["Still there?"])


@pytest.mark.linux
def test_launch_order_and_terminal_expiry_survive_clock_changes(oko):
    use_faulty_agent(oko)
    with FakeClock(oko) as clock:
        long_ended_id = oko.start("long-ended")["id"]
        oko.call("sessions.end", id=long_ended_id)
        oko.start("a", "--model", "old", "--text", "Hello.")
        clock.shift_time(3 * DAY_SECONDS)
        oko.send("a", "Later.")
        oko.call("service.end_agents")
        poll_until(lambda: not (oko.state / "terminals" / long_ended_id).exists(), "its files to go")
        assert [terminal["name"] for terminal in oko.call("sessions.terminals")["terminals"]] == ["a"]

        clock.shift_time(-6 * DAY_SECONDS)
        relaunched_agent = oko.register_for_cleanup(
            oko.get_json("sessions", "resume", "a", "--model", "new", "--text", "Earlier.")
        )
    end(relaunched_agent["pid"], signal.SIGKILL)
    oko.wait_for_state("a", "ended")

    (resumed_agent,) = oko.get_json("sessions", "resume", "--all")["resumed"]

    assert "new" in read_agent_log(oko, oko.register_for_cleanup(resumed_agent), "args")[0]
    assert oko.read_demo_texts(resumed_agent["session"]) == ["Hello.", "Later.", "Earlier."]


@pytest.mark.linux
def test_a_failed_role_transfer_is_retried_once_disk_space_is_available(oko):
    old_session = oko.start_team("a")["a"]["session"]
    with limit_resource(get_pid(oko, "service"), resource.RLIMIT_FSIZE, 0):
        oko.get_output("sessions", "command", "a", "/clear")
        oko.wait_until(lambda: oko.get_terminal("a")["session"] != old_session)

    oko.get_output("sessions", "wait", "a", "--until", "idle")

    assert oko.get_json("sessions", "role", "show", "a")["role"] == "executor"


@pytest.mark.timeouts(role_lock=0.5)
def test_a_failed_role_and_work_transfer_is_retried_after_a_service_restart(oko):
    old_session = oko.start_team("a")["a"]["session"]
    defect = oko.send("a", "Mend it.", "--defect", "new", "--assign")["defect"]
    oko.get_output("sessions", "wait", "a", "--until", "idle")
    with open(oko.state / "session-roles.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        oko.get_output("sessions", "command", "a", "/clear")
        oko.wait_until(lambda: oko.get_terminal("a")["session"] != old_session)
        oko.kill()

    oko.get_output("sessions", "wait", "a", "--until", "idle")

    assert oko.get_json("sessions", "role", "show", "a")["role"] == "executor"
    assert oko.get_json("defects", "show", defect)["owner"] == oko.get_terminal("a")["session"] != old_session
