"""100 busy agents for 30 minutes: `python -m benchmarks.soak [MINUTES]`.

Memory, descriptors, threads and the files that Oko overwrites must level off. A gauge is bounded if its peak
in the last third of the run is at most 5% above its peak in the middle third, or if it stays under the cap
that Oko sets for it. The registers and the index store history, so their growth is only reported.
"""

import json
import random
import re
import statistics
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from websockets.exceptions import ConnectionClosed

from benchmarks.measure import open_temporary_oko, report_measurement
from oko.core.errors import Refusal

SUPERVISOR_COUNT, EXECUTOR_COUNT = 4, 96
TURN_SECONDS = 10, 30
TURNS_PER_DEFECT = 10
SAMPLE_INTERVAL_SECONDS, FAN_OUT_INTERVAL_SECONDS, REPLACE_INTERVAL_SECONDS = 5, 60, 15  # seconds
MAX_PEAK_RATIO = 1.05
GAUGE_LIMITS = {
    "logs, MB": 8.4,  # two files of 2 MiB for the service's log, and two of 1 MiB for each process's errors
    "journals, MB": 140,  # for each terminal, 1 MiB of output after a snapshot of 3,000 lines
}
UNBOUNDED_GAUGES = "registers, MB", "index, MB"
TOOL_OUTPUT = "".join(
    f"\x1b[3{row % 8}mline {row} of a tool's output {'.' * 60}\x1b[0m\r\n" for row in range(300)
)


class Workload:
    """Simulates the requests of supervisors and an operator, in steps of one second."""

    def __init__(self, oko):
        self.oko, self.rng, self.counts = oko, random.Random(1), Counter()
        self._name_generator = (f"e{number}" for number in count())
        self._supervisor_names = [f"lead{number}" for number in range(SUPERVISOR_COUNT)]
        self._defects_by_executor = {}  # executor name -> (defect, turn count)
        (oko.project / "output").write_text(TOOL_OUTPUT)
        for supervisor in self._supervisor_names:
            oko.start(supervisor, "--role", "supervisor")
        for _ in range(EXECUTOR_COUNT):
            self._start_executor()

    def run_step(self, second):
        running_terminals = [
            terminal
            for terminal in self.oko.call("sessions.terminals")["terminals"]
            if terminal["state"] != "ended"
        ]
        for agent in running_terminals:
            if agent["state"] == "dialog" and self.rng.random() < 0.2:
                self._call("sessions.answer", id=agent["id"], decision="allow")
            elif not agent["held"] and self.rng.random() < (0.5 if agent["state"] == "idle" else 0.005):
                self._send_instruction(agent["name"])
        if second % REPLACE_INTERVAL_SECONDS == 0:
            self._call(
                "sessions.end",
                id=self.rng.choice([terminal["id"] for terminal in running_terminals[SUPERVISOR_COUNT:]]),
            )
            self._start_executor()
        if second % FAN_OUT_INTERVAL_SECONDS == 0:
            self._send(
                executorsOf=self.rng.choice(self._supervisor_names), defect="new", text="say: All is well."
            )
            self._call("sessions.search", words="tool")
        self._call("sessions.attention")

    def _start_executor(self):
        params = {"harness": "demo", "name": next(self._name_generator), "cwd": str(self.oko.project)}
        self._call("sessions.start", **params, supervisor=self.rng.choice(self._supervisor_names))

    def _send_instruction(self, name):
        final_step = self.rng.choices(["say: Done.", "ask: true", "fail: overloaded"], [90, 7, 3])[0]
        text = (
            f"Turn {self.counts['sessions.send']}.\nrun: head -c 2000 output; cat output >/dev/tty\n"
            f"run: exec sleep {self.rng.randint(*TURN_SECONDS)}\n{final_step}"
        )
        if name in self._supervisor_names:
            self._send(id=name, text=text)
            return
        defect, turns = self._defects_by_executor.get(name, ("new", 0))
        if turns == TURNS_PER_DEFECT:
            self._call("defects.close", id=defect, reason="It works.")
            defect, turns = "new", 0
        if send_report := self._send(id=name, text=text, defect=defect, assign=True):
            self._defects_by_executor[name] = send_report["defect"], turns + 1

    def _send(self, **params):
        if send_report := self._call("sessions.send", **params, submit=True):
            self.counts.update(
                f"texts {row['delivery']}" for row in send_report["sent"] + send_report["failed"]
            )
        return send_report

    def _call(self, method, **params):
        try:
            reply = self.oko.call(method, **params)
        except Refusal:  # such as an answer to a dialog that has just closed
            self.counts[f"{method} refused"] += 1
            return None
        self.counts[method] += 1
        return reply


def count_feed_events(feed, counts):
    with suppress(ConnectionClosed):
        for stream in ("messages", "screen"):
            feed.request("feed.subscribe", id="lead0", to=stream)
        for event in feed.socket:
            counts["feed events"] += "type" in json.loads(event)


def sum_file_megabytes(paths):
    total_bytes = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total_bytes += path.stat().st_size
    return total_bytes / 1e6


def read_anonymous_megabytes(process):
    """Includes swap: the resident size would hide a leak that the kernel has paged out."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status))) * 1024 / 1e6


def sample_gauges(oko, processes):
    gauges = {}
    for name, process in processes.items():
        gauges[f"{name} memory, MB"] = read_anonymous_megabytes(process)
        gauges[f"{name} descriptors"] = process.num_fds()
        gauges[f"{name} threads"] = process.num_threads()
    return gauges | {
        "logs, MB": sum_file_megabytes(oko.state.glob("logs/*")),
        "journals, MB": sum_file_megabytes(oko.state.glob("terminals/*/*")),
        "WAL files, MB": sum_file_megabytes(oko.state.glob("*-wal")),
        "registers, MB": sum_file_megabytes([oko.state / "oko.db", oko.state / "ledger.db"]),
        "index, MB": sum_file_megabytes([oko.state / "index.db"]),
    }


def report_gauges(samples):
    """`samples` maps the elapsed minutes to the gauges that were read then."""
    minutes = list(samples)
    half_length, third_length = len(minutes) // 2, len(minutes) // 3
    for gauge in samples[minutes[0]]:
        values = [gauges[gauge] for gauges in samples.values()]
        slope = statistics.linear_regression(minutes[half_length:], values[half_length:]).slope
        middle_peak, final_peak = max(values[third_length:-third_length]), max(values[-third_length:])
        measurement = (
            f"start {values[0]:.1f}, middle {values[half_length]:.1f}, end {values[-1]:.1f}, "
            f"{slope:+.3f} a minute in the second half; peaks {middle_peak:.1f}, then {final_peak:.1f}"
        )
        is_bounded = final_peak <= middle_peak * MAX_PEAK_RATIO or max(values) <= GAUGE_LIMITS.get(gauge, 0)
        report_measurement(gauge, measurement, None if gauge in UNBOUNDED_GAUGES else "bounded", is_bounded)


def main(minutes=30):
    with open_temporary_oko() as oko:
        workload, status = Workload(oko), oko.call("service.status")
        processes = {name: psutil.Process(status[name]["pid"]) for name in ("service", "keeper")}
        samples, started_at = {}, time.monotonic()
        with oko.open_feed() as feed:
            threading.Thread(target=count_feed_events, args=(feed, workload.counts), daemon=True).start()
            for second in count(1):
                workload.run_step(second)
                elapsed_seconds = time.monotonic() - started_at
                if elapsed_seconds >= len(samples) * SAMPLE_INTERVAL_SECONDS:
                    samples[elapsed_seconds / 60] = sample_gauges(oko, processes)
                if elapsed_seconds >= minutes * 60:
                    break
                time.sleep(max(second - elapsed_seconds, 0))
        cpu_fraction = sum(sum(process.cpu_times()[:2]) for process in processes.values()) / elapsed_seconds
        workload_summary = ", ".join(f"{number:,} {name}" for name, number in sorted(workload.counts.items()))
        report_measurement(
            f"Soak of {elapsed_seconds / 60:.0f} minutes",
            f"{cpu_fraction:.0%} of a core for {workload_summary}",
        )
        report_gauges(samples)
        crash_counts = {
            actor["name"]: actor["lastCrash"]
            for actor in oko.call("service.status")["actors"]
            if actor["restarts"]
        }
        report_measurement("Actors that crashed", crash_counts or "none", "none", not crash_counts)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
