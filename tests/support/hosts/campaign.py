"""Sends, fan-outs and questions to three hosts, while links are cut and stalled and services are killed.

Each text is unique, so Oko's reports can be checked against the agents' own logs.
"""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import cycle, islice

from oko.core.errors import Refusal
from oko.io.rpc.connection import NoService
from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import TIMEOUT_SECONDS
from tests.support.polling import poll_until

HOST_NAMES = ("h0", "h1", "h2")
AGENT_SCRIPTS = ["", "", "", "\nrun: sleep 0.4", "\n" + "long " * 2000 + "end"]
# A fault is a state of one link, and the event that ends it.
FAULTS = (
    ("stalled replies", "cut"),
    ("stalled requests", "cut"),
    ("working", "far kill"),
    ("stalled replies", "local kill"),
    ("stalled requests", "timeout"),
    ("cut", "restore"),
    ("stalled replies", "far kill"),
    ("working", "local kill"),
    ("stalled", "restore"),
    ("stalled requests", "local kill"),
)
_SENDER_COUNT = 8
_LABEL_PATTERN = re.compile(r"(?:text|question) (\d+\.\d+)")
_UNSETTLED_CAUSE = "has not arrived; Oko settles this"


class HostCampaign:
    def __init__(self, cluster, seed, agents_per_host):
        self.cluster, self.oko, self.random = cluster, cluster.oko, random.Random(seed)
        self.hosts, self.launches = {}, {}  # the latter by NAME@HOST, with its host
        self.reported_deliveries = {}  # by text and NAME@HOST; None if the sender got no delivery state
        self.answers = {}  # by question and NAME@HOST; None until it is answered
        self.announcements = set()  # the label and NAME@HOST of each text that the inbox calls undelivered
        self.fault_counts = Counter()
        self._blocked_addresses = set()
        self._is_up, self._is_repaired = threading.Event(), threading.Event()
        self._is_up.set()
        for host_name in HOST_NAMES:
            host = self.hosts[host_name] = cluster.create_host(host_name)
            use_faulty_agent(host)
            host.get_output("up")
            for name in (f"a{index}" for index in range(agents_per_host)):
                launch = host.call("sessions.start", harness="demo", name=name, cwd=str(host.project))
                self.launches[f"{name}@{host_name}"] = host, host.register_for_cleanup(launch)
            self.oko.get_output("hosts", "add", host_name)

    def run(self, fault_count, sends_per_fault):
        faults = list(islice(cycle(FAULTS), fault_count))
        self.random.shuffle(faults)
        with ThreadPoolExecutor(_SENDER_COUNT) as senders:
            for fault_index, fault in enumerate(faults):
                self._is_repaired.clear()
                steps = [self._plan_step(f"{fault_index}.{index}") for index in range(sends_per_fault)]
                futures = [senders.submit(*step) for step in steps]
                try:
                    completed_count = self.random.randrange(sends_per_fault // 2)
                    with suppress(TimeoutError):  # every sender has found a link down
                        list(islice(as_completed(futures, 5), completed_count))
                    self._inject_fault(self.random.choice(HOST_NAMES), *fault)
                    self._wait_for_links()
                finally:
                    self._is_repaired.set()
                for future in futures:
                    future.result()
                self._discard_drafts()

    def count_events(self):
        counts = Counter(f"told {delivery or 'nothing'}" for delivery in self.reported_deliveries.values())
        counts += Counter(f"finally {record['delivery']}" for record in self._list_records())
        counts["answers"] = sum(map(bool, self.answers.values()))
        counts["reported as undelivered"] = len(self.announcements)
        return dict(sorted((counts + self.fault_counts).items()))

    def find_violations(self):
        """Returns the violations that outlast `TIMEOUT_SECONDS`: held texts and settlements take time."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            self._wait_for_links()
            self._discard_drafts()
            self._collect_announcements()
            if not (violations := self._check_messages()) or time.monotonic() > deadline:
                return violations
            time.sleep(0.3)

    # The oracle

    def _list_records(self):
        return self.oko.call("sessions.deliveries", limit=len(self.reported_deliveries) + 1)["deliveries"]

    def _collect_announcements(self):
        for item in self.oko.call("inbox.list", all=True)["items"]:
            if item["kind"] == "undelivered":
                self.announcements.add((_LABEL_PATTERN.findall(item["detail"])[-1], item["name"]))

    def _check_messages(self):
        arrival_counts = Counter(
            (text, address)
            for address, (host, launch) in self.launches.items()
            for text, _ in read_agent_log(host, launch, "arrived")
        )
        violations = [
            f"{text[:20]!r} arrived {count} times at {address}"
            for (text, address), count in arrival_counts.items()
            if count > ((text, address) in self.reported_deliveries)
        ]
        addresses = {
            f"{launch['session']}@{host.home.name}": address
            for address, (host, launch) in self.launches.items()
        }
        records = {
            (record["text"], addresses.get(record["target"], record["target"])): record
            for record in self._list_records()
        }
        for key, reported_delivery in self.reported_deliveries.items():
            record = records.get(key, {"id": None, "delivery": None, "cause": None})
            if violation := self._check_message(key, reported_delivery, record, key in arrival_counts):
                violations.append(
                    f"{record['id']} {key[0][:20]!r} to {key[1]}, told {reported_delivery}, "
                    f"finally {record['delivery']} ({record['cause']}), {violation}"
                )
        return violations

    def _check_message(self, key, reported_delivery, record, has_arrived):
        if not has_arrived:
            if "submitted" in (reported_delivery, record["delivery"]) or record["delivery"] == "queued":
                return "has not arrived"
            if _UNSETTLED_CAUSE in (record["cause"] or ""):
                return "was never settled"
            has_failed_later = reported_delivery in {"queued", "unknown"} - {record["delivery"]}
            if has_failed_later and (_LABEL_PATTERN.match(key[0])[1], key[1]) not in self.announcements:
                return "was lost, and not reported"
            return None
        if record["delivery"] != "submitted" or reported_delivery in ("refused", "typed"):
            return "has arrived"
        if key in self.answers and self.answers[key] is None:  # as the sender is told to
            for reply in self.oko.call("sessions.ask", messages=[record["id"]], timeout=1)["replies"]:
                self.answers[key] = reply["text"]
        if key in self.answers and self.answers[key] != key[0].partition("say: ")[2]:
            return f"has the answer {self.answers[key]!r}"
        return None

    # Faults

    def _inject_fault(self, host_name, link_state, event):
        host = self.hosts[host_name]
        try:
            if link_state == "cut":
                host.proxy.cut()
            elif link_state != "working":
                host.proxy.stall(requests="replies" not in link_state, replies="requests" not in link_state)
            time.sleep(0 if link_state == "working" else self.random.uniform(0.1, 0.6))  # its duration
            if event == "cut":
                host.proxy.cut()
            elif event == "timeout":
                self.cluster.wait_for_link(host_name, connected=False)
            elif event == "far kill":
                host.kill()  # the next link's relay starts it again
            elif event == "local kill":
                self._restart_local_service()
        finally:
            host.proxy.restore()
        self.fault_counts[f"{link_state} link, {event}"] += 1

    def _restart_local_service(self):
        self._is_up.clear()
        try:
            self.oko.kill()
            self.oko.get_output("up")
        finally:
            self._is_up.set()

    def _wait_for_links(self):
        """Skips the backoff, which this rate of faults would raise to its maximum."""

        def answers_read(host_name):
            self.oko.call("hosts.connect", name=host_name)
            with suppress(Refusal):
                return self.oko.call("sessions.screen", id=f"a0@{host_name}")

        for host_name in HOST_NAMES:
            poll_until(lambda host_name=host_name: answers_read(host_name), f"the link to {host_name}")

    def _discard_drafts(self):
        """The operator's remedy for a text that a killed service has left in a composer."""
        while self._blocked_addresses:
            with suppress(Refusal):
                self.oko.call("sessions.discard", id=self._blocked_addresses.pop())

    # Senders

    def _plan_step(self, label):
        (kind,) = self.random.choices(["send", "fan-out", "question"], [7, 2, 1])
        target_count = {
            "send": 1,
            "fan-out": self.random.randint(2, 4),
            "question": self.random.randint(1, 2),
        }
        addresses = self.random.sample(list(self.launches), target_count[kind])
        if kind == "question":
            return self._ask_question, addresses, f"question {label}\nsay: Answer {label}."
        return self._send_text, addresses, f"text {label}.{self.random.choice(AGENT_SCRIPTS)}"

    def _send_text(self, addresses, text):
        self.reported_deliveries |= dict.fromkeys((text, address) for address in addresses)
        if len(addresses) == 1:
            report = self._call("sessions.send", id=addresses[0], text=text, submit=True)
        else:
            report = self._call("sessions.send_each", ids=addresses, text=text)
        if report:
            rows = {row["name"] or row["target"]: row for row in report["sent"] + report["failed"]}
            assert rows.keys() == set(addresses), report
            self.reported_deliveries |= {(text, address): row["delivery"] for address, row in rows.items()}
            self._recover_from_failures(report["failed"])

    def _ask_question(self, addresses, text):
        keys = [(text, address) for address in addresses]
        self.reported_deliveries |= dict.fromkeys(keys)
        self.answers |= dict.fromkeys(keys)
        if response := self._call("sessions.ask", ids=addresses, text=text, timeout=5):
            for reply in response["replies"]:
                self.answers[text, reply["name"]] = reply["text"]
                self.reported_deliveries[text, reply["name"]] = "submitted"
            for row in response["failed"]:
                if not row["message"] or "--text-of" in (row["command"] or ""):  # it may be asked again
                    self.reported_deliveries[text, row["name"]] = "refused"
            self._recover_from_failures(response["failed"])

    def _recover_from_failures(self, rows):
        for row in rows:
            if "message box holds" in row["cause"]:
                self._blocked_addresses.add(row["name"])
            elif "is not connected" in row["cause"]:  # or most sends would only be refused
                self._is_repaired.wait()

    def _call(self, method, **params):
        """Returns None if the local service was killed before it answered."""
        while True:
            self._is_up.wait()
            try:
                return self.oko.call(method, **params)
            except NoService:
                continue
            except Refusal as refusal:
                if "closed the connection during" in str(refusal):
                    return None
                if "nothing was sent" not in str(refusal):
                    raise
                self._is_repaired.wait()
