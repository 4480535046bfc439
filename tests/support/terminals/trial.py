"""Injects a fault into a write operation at a seeded time; checks Oko's reports against agent logs."""

import os
import random
import subprocess
import time
from contextlib import suppress
from itertools import count

import psutil

from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import TIMEOUT_SECONDS
from tests.support.polling import poll_until

# The approximate duration of each write operation in the service, in seconds.
WRITE_DURATION_SECONDS = {
    "start": 0.1,
    "resume": 0.1,
    "send": 0.015,
    "hold": 0.008,
    "cancel": 0.005,
    "end": 0.02,
    "snapshot": 0.4,
}
HIGH_OUTPUT_SCRIPT = "run: head -c 9000000 /dev/zero | tr '\\0' x >/dev/tty"


class FaultTrial:
    def __init__(self, oko, seed, clock=None):
        self.oko, self.rng, self.clock = oko, random.Random(seed), clock
        self._name_generator = (f"a{number}" for number in count())
        use_faulty_agent(oko)
        self._supervisor = oko.start("lead", "--role", "supervisor")
        os.mkfifo(oko.project / "gate")

    def run(self, write, fault):
        """Returns whether the command succeeded."""
        self._name, self._operation, self._fault = next(self._name_generator), write, fault
        has_succeeded = getattr(self, f"_{write}")()
        self._ensure_ended()
        assert self.oko.get_terminal("lead")["pid"] == self._supervisor["pid"]
        assert self._get_live_agent_pids() == {self._supervisor["pid"]}
        return has_succeeded

    # Write operations, which `run` looks up by name

    def _start(self):
        argv = "--harness", "demo", "--name", self._name, "--supervisor", "lead"
        return self._launch_under_fault("start", *argv)

    def _resume(self):
        self._start_executor()
        self._send_immediately("Before.")
        self.oko.get_output("sessions", "command", self._name, "/exit")
        self.oko.wait_for_state(self._name, "ended")
        return self._launch_under_fault("resume", self._name)

    def _launch_under_fault(self, *argv):
        has_succeeded = self._run_under_fault(*argv, "--defect", "new", "--text", self._text)
        poll_until(
            lambda: self._get_live_agent_pids() == self._get_running_terminal_pids(),
            "each agent to have a terminal",
        )
        if has_succeeded or len(self._get_running_terminal_pids()) > 1:
            self._verify_delivery(has_succeeded)
        return has_succeeded

    def _send(self, script=""):
        self._start_executor()
        has_succeeded = self._run_under_fault(
            "send", self._name, "--defect=new", "--submit", "--text", self._text + script
        )
        self._verify_delivery(has_succeeded)
        return has_succeeded

    def _snapshot(self):
        return self._send(f"\n{HIGH_OUTPUT_SCRIPT}")

    def _hold(self):
        with self._start_busy_executor():
            has_succeeded = self._run_under_fault(
                "send", self._name, "--defect=new", "--submit", "--text", self._text
            )
        self._verify_delivery(has_succeeded)
        return has_succeeded

    def _cancel(self):
        with self._start_busy_executor():
            has_succeeded = self._run_under_fault("cancel", self._send_immediately(self._text)["message"])
            is_held = bool(self.oko.call("sessions.deliveries", held=True)["deliveries"])
        assert not (has_succeeded and is_held)
        assert self._verify_delivery(was_reported_sent=False) == is_held
        return has_succeeded

    def _end(self):
        with self._start_busy_executor():
            held_delivery = self._send_immediately(self._text)
            has_succeeded = self._run_under_fault("end", self._name)
            if has_succeeded:
                assert self._get_live_agent_pids() == {self._supervisor["pid"]}
                assert self._list_executors() == []
            self._ensure_ended()
        self.oko.wait_for_delivery(held_delivery["message"], "refused")
        assert self._count_arrivals() == 0
        return has_succeeded

    # Fault injection and verification

    def _run_under_fault(self, *argv):
        status = self.oko.call("service.status")
        self.pids = {name: status[name]["pid"] for name in ("service", "keeper")}
        with self.oko.spawn("sessions", *argv) as self.command:
            while self.command.poll() is None and not _has_socket(self.command.pid):
                time.sleep(0.0005)
            time.sleep(self.rng.uniform(0, WRITE_DURATION_SECONDS[self._operation]))
            with self._fault(self), suppress(subprocess.TimeoutExpired):
                self.command.wait(2)
            self.error_text = self.command.communicate(timeout=2 * TIMEOUT_SECONDS)[1]
        assert "Traceback" not in self.error_text, self.error_text
        assert self.command.returncode in (0, -9) or self.error_text
        self.oko.get_output("up")
        # A second kill must wait until a new keeper holds the agents' PTYs.
        poll_until(self._has_keeper, "a keeper")
        return self.command.returncode == 0

    def _verify_delivery(self, was_reported_sent):
        """Checks a further send and the faulted message's record. Returns that message's arrival count."""
        oko = self.oko
        assert oko.call("sessions.wait", ids=[self._name], until="idle", timeout=TIMEOUT_SECONDS)["met"]
        poll_until(self._list_executors, "its role")
        if oko.get_terminal(self._name)["draft"]:  # a paste whose owner was lost with a corrupt file
            oko.get_output("sessions", "discard", self._name)
        oko.wait_for_delivery(self._send_immediately("After.")["message"], "submitted")
        assert oko.call("sessions.wait", ids=[self._name], until="idle", timeout=TIMEOUT_SECONDS)["met"]
        arrival_count = self._count_arrivals()
        assert arrival_count in ((1,) if was_reported_sent else (0, 1))
        poll_until(
            lambda: self._list_delivery_statuses().count("submitted") == arrival_count, "a true record"
        )
        assert "queued" not in self._list_delivery_statuses()
        return arrival_count

    def _ensure_ended(self):
        if self._list_executors() or len(self._get_running_terminal_pids()) > 1:
            self.oko.get_output("sessions", "end", self._name)

    # Setup and state queries

    @property
    def _text(self):
        return f"For {self._name}."

    def _start_executor(self):
        self.oko.start(self._name, "--supervisor", "lead")

    def _start_busy_executor(self):
        self._start_executor()
        self._send_immediately("run: cat gate")
        return open(self.oko.project / "gate", "w")

    def _send_immediately(self, text):
        return self.oko.send(self._name, text, "--defect", "new")

    def _list_executors(self):
        return [
            session
            for session in self.oko.call("sessions.agents")["sessions"]
            if session["role"] == "executor"
        ]

    def _has_keeper(self):
        pid = self.oko.call("service.status")["keeper"]["pid"]
        return pid and _is_alive(pid)

    def _list_launches(self):
        return [{"pid": int(path.stem.removeprefix("agent-"))} for path in self.oko.home.glob("agent-*.log")]

    def _get_live_agent_pids(self):
        return {
            self.oko.register_for_cleanup(launch)["pid"]
            for launch in self._list_launches()
            if _is_alive(launch["pid"])
        }

    def _get_running_terminal_pids(self):
        return {
            terminal["pid"]
            for terminal in self.oko.call("sessions.terminals")["terminals"]
            if terminal["state"] != "ended"
        }

    def _count_arrivals(self):
        return sum(
            text.count(self._text)
            for launch in self._list_launches()
            for text in read_agent_log(self.oko, launch, "received")
        )

    def _list_delivery_statuses(self):
        records = self.oko.call("sessions.deliveries")["deliveries"]
        return [record["delivery"] for record in records if self._text in record["text"]]


def _is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _has_socket(pid):
    with suppress(OSError):
        directory = f"/proc/{pid}/fd"
        return any(
            os.readlink(f"{directory}/{descriptor}").startswith("socket:")
            for descriptor in os.listdir(directory)
        )
    return False
