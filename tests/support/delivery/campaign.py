"""Many sends to agents that pause, drop keys, open dialogs, switch sessions and crash.

Meanwhile the service is killed, frozen, and restored from a backup. Each message is unique, so Oko's
reports can be checked against the agents' logs.
"""

import os
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from oko.core.errors import Refusal
from oko.io.rpc.connection import NoService
from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import TIMEOUT_SECONDS, back_up_state, restore_state

AGENT_SCRIPTS = ["", "", "", "", "\nrun: sleep 0.1", "\nask: touch approved", "\n" + "long " * 2000 + "end"]
_RECORD_LAG_SECONDS = 15


class Campaign:
    def __init__(self, oko, seed, agents, freeze_seconds=(0.3, 1.0)):
        self.oko, self.random = oko, random.Random(seed)
        self.names = [f"a{number}" for number in range(agents)]
        self.launches = []
        self.replies = {}  # by text: the report row returned to the sender, or an empty dict
        self.targets_by_text = {}  # by text: the session id that it was sent to, if it was not sent to a name
        self.reported_ids = set()  # the messages that the ranking reported as undelivered
        self.fault_counts = Counter()
        self._freeze_seconds = freeze_seconds
        self._is_up = threading.Event()
        self._progress_condition = threading.Condition()
        self._is_paused, self._active_count = False, 0
        use_faulty_agent(oko)
        oko.get_output("up")
        self._is_up.set()
        for name in self.names:
            params = {"harness": "demo", "name": name, "cwd": str(oko.project)}
            self.launches.append(
                oko.register_for_cleanup(
                    oko.call("sessions.start", **params, args=[self._format_chaos_flag()])
                )
            )
        self._sessions_by_name = {launch["name"]: launch["session"] for launch in self.launches}

    def run(self, send_count, kill_count, freeze_count=0, restore_count=0):
        texts = [f"text {number}.{self.random.choice(AGENT_SCRIPTS)}" for number in range(send_count)]
        plan = [
            (self.random.choice(self.names), text, self.random.random() < 0.1, self.random.random() < 0.5)
            for text in texts
        ]
        faults = [self._kill_service] * kill_count + [self._freeze_service] * freeze_count
        faults += [self._restore_backup] * restore_count
        self.random.shuffle(faults)
        thresholds = sorted(self.random.sample(range(send_count), len(faults)))
        with ThreadPoolExecutor(len(self.names)) as senders:
            futures = [senders.submit(self._send_text, *step) for step in plan]
            try:
                for threshold, inject_fault in zip(thresholds, faults, strict=True):
                    with self._progress_condition:
                        assert self._progress_condition.wait_for(
                            lambda reply_count=threshold: len(self.replies) >= reply_count,
                            3 * TIMEOUT_SECONDS,
                        )
                    inject_fault()
            except BaseException:
                senders.shutdown(wait=False, cancel_futures=True)
                self._set_paused(False)
                raise
        for future in futures:
            future.result()
        self._wait_until_settled()
        self._collect_late_launches()

    def list_records(self):
        return self.oko.call("sessions.deliveries", limit=max(len(self.replies), 1))["deliveries"]

    def count_events(self):
        log_kinds = {"deaths": "died", "dialogs": "withdrawn", "switches": "switched"}
        counts = Counter({name: len(self._read_agent_logs(kind)) for name, kind in log_kinds.items()})
        counts += Counter(f"told {row.get('delivery', 'nothing')}" for row in self.replies.values())
        counts += Counter(f"finally {record['delivery']}" for record in self.list_records())
        counts["reported as undelivered"] = len(self.reported_ids)
        return dict(sorted((counts + self.fault_counts).items()))

    def find_violations(self):
        """Returns the violations that outlast `_RECORD_LAG_SECONDS`: records lag arrivals and exits."""
        deadline = time.monotonic() + _RECORD_LAG_SECONDS
        while True:
            self._dismiss_reported_failures()
            if (
                not (violations := self._check_arrivals() + self._check_agents())
                or time.monotonic() > deadline
            ):
                return violations
            time.sleep(0.2)

    def _read_agent_logs(self, kind):
        return [value for launch in self.launches for value in read_agent_log(self.oko, launch, kind)]

    def _dismiss_reported_failures(self):
        for agent in self.oko.call("sessions.attention")["agents"]:
            evidence = " ".join(sign["evidence"] for sign in agent["signs"])
            for message in re.findall(r"text (M\d+) \(“", evidence):
                self.reported_ids.add(message)
                with suppress(Refusal):  # the ranking may be stale
                    self.oko.call("sessions.cancel", message=message)

    def _check_arrivals(self):
        arrival_records = self._read_agent_logs("arrived")
        counts, sessions = Counter(text for text, _ in arrival_records), dict(arrival_records)
        violations = [f"{text[:60]!r} arrived {count} times" for text, count in counts.items() if count > 1]
        violations += [
            f"{text[:60]!r} is not a text that was sent" for text in counts if text not in self.replies
        ]
        records = {record["text"]: record for record in self.list_records()}
        for text, reply in self.replies.items():
            record, reported_delivery, has_arrived = records[text], reply.get("delivery"), text in counts
            label = f"{record['id']} {text[:12]!r}, told {reported_delivery}, finally {record['delivery']},"
            if has_arrived:
                expected_target = self.targets_by_text.get(text) or reply.get("target") or record["target"]
                if sessions[text] != expected_target:
                    violations.append(f"{label} arrived in {sessions[text]} instead of {expected_target}")
                if record["delivery"] != "submitted" or reported_delivery in ("refused", "typed"):
                    violations.append(f"{label} has arrived")
            elif "submitted" in (reported_delivery, record["delivery"]) or record["delivery"] == "queued":
                violations.append(f"{label} has not arrived: {self._describe_target(record)}")
            elif reported_delivery == "queued" and record["id"] not in self.reported_ids:
                violations.append(f"{label} was lost, and not reported: {record['cause']}")
        return violations

    def _describe_target(self, record):
        terminals = self.oko.call("sessions.terminals")["terminals"]
        (terminal,) = (terminal for terminal in terminals if terminal["id"] == record["terminal"])
        return f"{record['cause']}; {terminal}; its screen is {self.oko.get_screen(terminal['id'])[-400:]!r}"

    def _check_agents(self):
        oko = self.oko
        violations = [
            f"{agent['name']} had a dialog answered"
            for agent in self.launches
            if read_agent_log(oko, agent, "answered")
        ]
        log_lines = (
            line for path in oko.state.glob("logs/service.log*") for line in path.read_text().splitlines()
        )
        violations += [line for line in log_lines if "unlisted transition" in line]
        running_pids = {
            agent["pid"] for agent in oko.call("sessions.terminals")["terminals"] if agent["state"] != "ended"
        }
        return violations + [
            f"{agent['name']} ({agent['pid']}) was lost, or its death was missed"
            for agent in self.launches
            if (agent["pid"] in running_pids) == bool(read_agent_log(oko, agent, "died"))
        ]

    # Faults

    def _format_chaos_flag(self):
        return f"--fault=chaos={self.random.getrandbits(30)}"

    def _kill_service(self):
        self._is_up.clear()
        try:
            self.oko.kill()
            self.oko.get_output("up")
        finally:
            self._is_up.set()
        self.fault_counts["kills"] += 1

    def _freeze_service(self):
        pid = self.oko.call("service.status")["service"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        time.sleep(self.random.choice(self._freeze_seconds))  # the duration of the fault
        os.kill(pid, signal.SIGCONT)
        self.fault_counts["freezes"] += 1

    def _restore_backup(self):
        """Backs up while messages are held, lets them arrive, and restores the backup."""
        oko = self.oko
        # The demo agent stores its session id in the state directory; a restore would make that id stale.
        (no_switches_path := oko.home / "no-switches").touch()
        self._set_paused(True)
        for number, name in enumerate(self.names[:5]):
            for script in ("\nrun: sleep 1", ""):
                self._send_text_once(name, f"before restore {self.fault_counts['restores']}.{number}{script}")
        held_count = len(oko.call("sessions.deliveries", held=True, limit=10_000)["deliveries"])
        backup = back_up_state(oko)
        self._wait_until_settled()
        restore_state(oko, backup)
        shutil.rmtree(backup)
        no_switches_path.unlink()
        self._set_paused(False)
        self.fault_counts.update({"restores": 1, "held at a backup": held_count})

    def _set_paused(self, is_paused):
        with self._progress_condition:
            self._is_paused = is_paused
            self._progress_condition.notify_all()
            assert self._progress_condition.wait_for(
                lambda: not (is_paused and self._active_count), 3 * TIMEOUT_SECONDS
            )

    # Senders

    def _call(self, method, **params):
        """Returns None if the service was killed before it answered."""
        while True:
            self._is_up.wait()
            try:
                return self.oko.call(method, **params)
            except NoService:
                continue
            except Refusal as refusal:
                if "closed the connection during" not in str(refusal):
                    raise
                return None

    def _send_text(self, *step):
        with self._progress_condition:
            self._progress_condition.wait_for(lambda: not self._is_paused)
            self._active_count += 1
        try:
            self._send_text_once(*step)
        finally:
            with self._progress_condition:
                self._active_count -= 1
                self._progress_condition.notify_all()

    def _send_text_once(self, name, text, now=False, counts_by_session=False):
        row, target = {}, self._sessions_by_name[name] if counts_by_session else name
        try:
            # Retry a send that a kill interrupted before it was recorded, as a real sender would.
            while not (report := self._try_send_text(target, name, text, now)):
                if self._is_recorded(text):
                    break
            if report:
                (row,) = report["sent"] + report["failed"]
                self._recover_agent(name, row.get("cause", ""))
        finally:
            self.replies[text] = row

    def _try_send_text(self, target, name, text, now):
        if target != name:
            self.targets_by_text[text] = target
            try:
                return self._call("sessions.send", id=target, text=text, submit=True, now=now)
            except Refusal as refusal:
                if "no transcript" not in str(refusal):  # raised for a session that ended empty
                    raise
                del self.targets_by_text[text]
        return self._call("sessions.send", id=name, text=text, submit=True, now=now)

    def _is_recorded(self, text):
        while not (response := self._call("sessions.deliveries", limit=20 * len(self.names))):
            pass
        return any(record["text"] == text for record in response["deliveries"])

    def _recover_agent(self, name, cause):
        """Applies the operator's remedy for the failure `cause`."""
        with suppress(Refusal):
            if "message box holds" in cause:
                self._call("sessions.discard", id=name)
            elif "has ended" in cause:
                self._call("sessions.resume", id=name, args=[self._format_chaos_flag()])
            if cause and (response := self._call("sessions.terminals")):
                self._sessions_by_name |= {
                    terminal["name"]: terminal["session"]
                    for terminal in response["terminals"]
                    if terminal["session"]
                }

    def _wait_until_settled(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (
            any(record["delivery"] == "queued" for record in self.list_records())
            and time.monotonic() < deadline
        ):
            if not self.oko.call("sessions.wait", ids=self.names, until="idle", timeout=4)["timeout"]:
                time.sleep(0.2)  # a message that an agent accepted and lost fails only on a timeout
            for name in self.names:
                if self.oko.get_terminal(name)["held"]:
                    self._recover_agent(name, "message box holds")

    def _collect_late_launches(self):
        """A resume interrupted by a kill may still have started an agent."""
        known_pids = {launch["pid"] for launch in self.launches}
        for path in self.oko.home.glob("agent-*.log"):
            if (pid := int(path.stem.removeprefix("agent-"))) not in known_pids:
                launch = {"pid": pid, "name": "a resumed agent"}
                self.launches.append(
                    self.oko.register_for_cleanup(launch) if psutil.pid_exists(pid) else launch
                )
