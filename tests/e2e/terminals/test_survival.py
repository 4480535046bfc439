"""Agents outlive the service, the keeper and a reboot."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from oko.core.errors import Refusal
from oko.io.system.agent_process import is_alive
from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.systemd import FakeSystemd

STOP_ACTIONS = {
    "kill": lambda oko: oko.kill(),
    "term": lambda oko: oko.kill(number=signal.SIGTERM),
    "down": lambda oko: oko.get_output("down"),
}


def list_terminal_identities(oko):
    terminals = oko.get_json("sessions", "terminals")["terminals"]
    return [
        (terminal["id"], terminal["name"], terminal["pid"], terminal["session"]) for terminal in terminals
    ]


@pytest.mark.parametrize("stop", STOP_ACTIONS)
def test_an_agent_retains_its_pid_screen_binding_and_held_messages(oko, stop):
    session = oko.start("a")["session"]
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        rows = [oko.send("a", text) for text in ("one", "two")]
        state_before = list_terminal_identities(oko), oko.get_screen("a")

        STOP_ACTIONS[stop](oko)

        assert (list_terminal_identities(oko), oko.get_screen("a")) == state_before
    oko.wait_for_delivery(rows[-1]["message"], "submitted")
    assert oko.read_demo_texts(session) == ["run: cat gate", "one", "two"]


@pytest.mark.parametrize("has_service", [True, False])
def test_an_agent_with_large_output_and_no_viewer_finishes(oko, has_service):
    oko.start("a")
    os.mkfifo(oko.project / "gate")
    os.mkfifo(oko.project / "done")
    oko.send(
        "a", "run: cat gate; head -c 20000000 /dev/zero | tr '\\0' x >/dev/tty; echo >done\nsay: Finished."
    )
    with open(oko.project / "gate", "w"):
        if not has_service:
            oko.kill()

    assert (oko.project / "done").read_text() == "\n"
    oko.get_output("up")
    oko.wait_for_screen("a", "Finished.")
    assert sum(path.stat().st_size for path in oko.state.glob("terminals/*/journal")) < 10 << 20


def test_a_send_interrupted_after_its_return_is_resolved_from_the_transcript(oko):
    use_faulty_agent(oko)
    agent = oko.start("a", args=["--fault=hangs-on-return", "--fault=hang=6"])
    sender = oko.spawn("sessions", "send", "a", "--submit", "--text", "Once.")
    poll_until(lambda: "\r" in "".join(read_agent_log(oko, agent, "read")), "its Return")

    oko.kill()

    assert "the outcome is unknown" in sender.communicate()[1]
    oko.get_output("up")
    oko.wait_for_delivery("M1", "submitted")
    assert read_agent_log(oko, agent, "received") == ["Once."]
    assert "".join(read_agent_log(oko, agent, "read")).count("Once.") == 1


@pytest.mark.timeouts(proof=5)
def test_an_unsubmitted_message_in_the_composer_after_a_crash_is_submitted_and_blocks_no_other(oko):
    use_faulty_agent(oko)
    agent = oko.start("a", args=["--fault=drops-return"])
    sender = oko.spawn("sessions", "send", "a", "--submit", "--text", "Once.")
    poll_until(lambda: "\r" in "".join(read_agent_log(oko, agent, "read")), "its Return")
    oko.kill()
    sender.communicate()

    row = oko.send("a", "Next.")

    oko.wait_for_delivery(row["message"], "submitted")
    assert oko.get_delivery("M1")["delivery"] == "submitted"
    assert read_agent_log(oko, agent, "received") == ["Once.", "Next."]


def test_an_exit_while_no_service_runs_is_detected(oko):
    agent = oko.start("a")
    oko.start("b")
    oko.send("a", "run: sleep 600")
    held_delivery = oko.send("a", "Never typed.")
    oko.kill()

    end(agent["pid"], signal.SIGHUP)

    assert oko.get_json("sessions", "terminals")["terminals"][0]["state"] == "ended"
    oko.wait_for_delivery(held_delivery["message"], "refused")


def test_resume_all_after_a_reboot_resumes_the_running_agents_and_types_no_text(oko):
    use_faulty_agent(oko)
    team = oko.start_team("quitter", "dismissed")
    team["a"] = oko.start("a", "--supervisor", "lead", "--model", "m1", args=["--does=say: Hi."])
    oko.send("a", "Work.", "--defect", "new")
    oko.get_output("sessions", "command", "quitter", "/exit")
    oko.wait_until(lambda: oko.get_terminal("quitter")["exitStatus"] == 0)
    oko.get_output("sessions", "end", "dismissed")
    status = oko.call("service.status")
    end(status["service"]["pid"])
    end(status["keeper"]["pid"])
    poll_until(lambda: not any(is_alive(team[name]["pid"]) for name in ("lead", "a")), "the agents to end")

    resumed_agents = {
        agent["name"]: oko.register_for_cleanup(agent)
        for agent in oko.get_json("sessions", "resume", "--all")["resumed"]
    }

    assert resumed_agents.keys() == {"lead", "a"}
    assert resumed_agents["a"]["session"] == team["a"]["session"]
    assert {"--does=say: Hi.", "m1"} <= set(read_agent_log(oko, resumed_agents["a"], "args")[0])
    assert [read_agent_log(oko, agent, "read") for agent in resumed_agents.values()] == [[], []]
    # The supervisor was never sent a message, so a new session has replaced it.
    assert oko.get_json("sessions", "role", "show", "a")["supervisor"] == resumed_agents["lead"]["session"]
    assert oko.get_json("sessions", "resume", "--all") == {"resumed": [], "failed": [], "skipped": []}


def test_down_all_ends_the_agents_and_resume_all_resumes_them(oko):
    agent = oko.start("a", "--text", "Hello.")

    assert oko.get_json("down", "--all")["ended"] == ["a"]

    assert not psutil.pid_exists(agent["pid"])
    (resumed_agent,) = oko.get_json("sessions", "resume", "--all")["resumed"]
    assert oko.register_for_cleanup(resumed_agent)["session"] == agent["session"]


def test_a_register_restored_from_a_backup_resends_no_message(oko):
    session = oko.start("a")["session"]
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        held_message = oko.send("a", "Deploy.")["message"]
        oko.get_output("down")
        backup = (oko.state / "oko.db").read_bytes()
        oko.get_output("up")
    oko.wait_for_delivery(held_message, "submitted")
    oko.get_output("down")

    (oko.state / "oko.db").write_bytes(backup)
    (oko.state / "created/oko.db").unlink()
    oko.wait_for_delivery(oko.send("a", "Next.")["message"], "submitted")

    assert oko.read_demo_texts(session) == ["run: cat gate", "Deploy.", "Next."]


def test_a_start_without_the_register_restores_no_cleared_role_and_loses_no_agent(oko):
    oko.start_team("a")
    lost_agent = oko.start("lost", "--text", "Hello.")
    oko.get_output("sessions", "role", "clear", "a")
    oko.get_output("down")
    end(lost_agent["pid"])

    (oko.state / "oko.db").rename(oko.home / "away")
    oko.get_output("up")
    oko.wait_for_state("a", "idle")
    (oko.home / "away").rename(oko.state / "oko.db")

    oko.wait_until(lambda: len(list_terminal_identities(oko)) == 3)
    assert oko.get_terminal("lost")["state"] == "ended"
    assert [role["name"] for role in oko.get_json("sessions", "role", "list")["roles"]] == ["lead"]


def test_an_agent_that_is_resumed_before_its_first_message_is_listed_once(oko):
    oko.start("a")
    oko.get_output("down", "--all")

    oko.register_for_cleanup(oko.get_json("sessions", "resume", "--all")["resumed"][0])

    assert [session["name"] for session in oko.get_json("sessions", "agents")["sessions"]] == ["a"]


@pytest.fixture
def keeperless_agent(oko):
    """An agent whose keeper is dead, under a service whose interpreter path no longer exists."""
    link = oko.home / "venv"
    link.symlink_to(sys.prefix)
    subprocess.run([link / "bin/python", "-P", "-m", "oko", "up"], env=oko.env, check=True)
    agent = oko.start("a")
    link.unlink()
    oko.kill("keeper")
    return agent


def test_down_preserves_the_agents_after_the_installation_has_moved(oko, keeperless_agent):
    assert oko.get_json("down")["running"] == 1

    oko.deliver_message("a", "Still there?")
    assert oko.get_terminal("a")["pid"] == keeperless_agent["pid"]


@pytest.mark.linux
@pytest.mark.parametrize("verb", ["install", "uninstall"])
def test_stopping_the_unit_preserves_the_agents_after_the_installation_has_moved(oko, keeperless_agent, verb):
    FakeSystemd(oko)
    service_pid = oko.call("service.status")["service"]["pid"]
    # As systemd does once its stop timeout has passed: SIGKILL, then wait for the exit.
    (oko.project / "systemctl").write_text(
        f"#!{sys.executable}\nimport sys\nsys.path[:] = {sys.path!r}\nfrom tests.support.oko import end\n"
        f"if 'disable' in sys.argv:\n    end({service_pid})\n"
    )
    (unit_path := oko.home / ".config/systemd/user/oko.service").parent.mkdir(parents=True)
    unit_path.touch()

    oko.get_output("service", verb)

    assert not is_alive(service_pid)
    oko.deliver_message("a", "Still there?")
    assert oko.get_terminal("a")["pid"] == keeperless_agent["pid"]


def test_a_service_without_a_keeper_refuses_to_stop_and_defers_a_signal(oko, keeperless_agent):
    service_pid = oko.call("service.status")["service"]["pid"]
    os.kill(service_pid, signal.SIGTERM)

    with pytest.raises(Refusal, match="that would end its agents"):
        oko.call("service.stop")

    oko.deliver_message("a", "Still there?")
    (oko.home / "venv").symlink_to(sys.prefix)
    poll_until(lambda: not is_alive(service_pid), "the deferred stop")
    assert is_alive(keeperless_agent["pid"])
