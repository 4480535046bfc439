"""A channel's overhead and its dialog latency: `python -m benchmarks.channels [HARNESS]`."""

import json
import statistics
import sys
import time
from contextlib import contextmanager
from datetime import datetime

import psutil
from websockets.sync.client import unix_connect

from benchmarks.measure import (
    TIMED_HARNESSES,
    compute_percentile,
    format_duration,
    format_percentiles,
    open_temporary_oko,
    report_measurement,
)
from tests.support.clis.pi import CONFIRMATION_EXTENSION
from tests.support.model_server import Gate, ModelServer, Step
from tests.support.real_clis import RealClis

DIALOG_COUNT = 100
START_COUNT = 5
TIMED_CONFIRMATION = 'import { writeFileSync } from "node:fs";\n' + CONFIRMATION_EXTENSION.replace(
    "const allowed", 'writeFileSync(process.env.HOME + "/opened-at", `${Date.now()}`);\n    const allowed'
)


@contextmanager
def open_real_oko():
    with open_temporary_oko() as oko, ModelServer() as model:
        oko.use_clis(RealClis(oko.home, oko.project, model.url))
        yield oko, model


def read_opening_time(oko, harness, agent):
    """Returns the CLI's own timestamp of the dialog's opening, independently of the measured channel."""
    if harness == "claude":
        path = oko.home / f".claude/sessions/{agent['pid']}.json"
        while (entry := json.loads(path.read_text() or "{}")).get("status") != "waiting":
            time.sleep(0.01)
        return entry["statusUpdatedAt"] / 1000
    if harness == "pi":
        return int((oko.home / "opened-at").read_text()) / 1000
    if harness == "omp":
        time.sleep(0.2)  # until OMP has written the record
        records = map(json.loads, reversed(oko.clis.list_transcripts("omp")[0].read_text().splitlines()))
        record = next(record for record in records if record.get("customType") == "tool_approval_requested")
        return datetime.fromisoformat(record["timestamp"]).timestamp()
    # The server replays the open request to a new subscriber.
    with unix_connect(str(oko.state / "terminals" / agent["id"] / "channel"), compression=None) as server:
        client = {
            "clientInfo": {"name": "benchmark", "version": "0"},
            "capabilities": {"experimentalApi": True},
        }
        server.send(json.dumps({"id": 1, "method": "initialize", "params": client}))
        server.recv()
        thread = {"threadId": agent["session"], "excludeTurns": True}
        server.send(json.dumps({"id": 2, "method": "thread/resume", "params": thread}))
        request = next(
            message for message in map(json.loads, server) if "requestApproval" in message.get("method", "")
        )
        return request["params"]["startedAtMs"] / 1000


def measure_dialogs(harness):
    with open_real_oko() as (oko, model):
        (oko.home / "confirm.js").write_text(TIMED_CONFIRMATION)
        agent = oko.start("a", "--text", "Hello.", harness=harness, asks_permission=True)
        oko.wait_until_idle("a")
        steps = [
            Step(shell=f"touch file{index}", approval=True, gate=Gate()) for index in range(DIALOG_COUNT)
        ]
        model.set_script("BUILD", *steps)
        oko.send("a", "BUILD it")
        delays_seconds = []
        for step in steps:
            step.gate.wait_until_reached()
            time.sleep(0.1)
            with oko.open_feed() as feed:
                step.gate.open()
                feed.wait_until(lambda event: event.get("state") == "dialog")
                reported_at = time.time()
            delays_seconds.append(max(reported_at - read_opening_time(oko, harness, agent), 0.0))
            oko.call("sessions.answer", id="a", decision="allow")
    job = f"From a dialog's opening to the feed, {DIALOG_COUNT} dialogs of {harness}"
    report_measurement(
        job,
        format_percentiles(delays_seconds),
        "p99 under 50 ms",
        compute_percentile(delays_seconds, 0.99) < 0.05,
    )


def measure_start(oko, harness, has_channel):
    """Returns the seconds until the agent accepts messages, and its processes' PSS after one turn."""
    oko.get_output("down")
    oko.write("config.toml", f"harness.{harness}.channel = {json.dumps(has_channel)}")
    oko.get_output("up")
    request = {
        "harness": harness,
        "name": "a",
        "cwd": str(oko.project),
        "args": oko.clis.get_arguments(harness),
    }
    time.sleep(0.5)
    started_at = time.perf_counter()
    agent = oko.register_for_cleanup(oko.call("sessions.start", **request))
    seconds = time.perf_counter() - started_at
    assert oko.get_terminal("a")["channel"] == has_channel
    oko.deliver_message("a", "Hello.")
    oko.wait_until_idle("a")
    time.sleep(1)
    process = psutil.Process(agent["pid"])
    memory = sum(member.memory_full_info().pss for member in (process, *process.children(recursive=True)))
    oko.get_output("sessions", "end", "a")
    return seconds, memory


def measure_overhead(harness):
    with open_real_oko() as (oko, _):
        round_results = [
            [measure_start(oko, harness, has_channel) for has_channel in (True, False)]
            for _ in range(START_COUNT + 1)
        ]
    for index, (metric, format_value) in enumerate(
        [("start", format_duration), ("memory", lambda size: f"{size / 1e6:.0f} MB")]
    ):
        channel_median, keyboard_median = (
            statistics.median(pair[pair_index][index] for pair in round_results[1:]) for pair_index in (0, 1)
        )
        overhead = channel_median / keyboard_median - 1
        measurement = (
            f"{overhead:+.0%}: {format_value(channel_median)} against {format_value(keyboard_median)}"
        )
        report_measurement(
            f"What the channel adds to {harness}'s {metric}", measurement, "under 10%", overhead < 0.1
        )


def main(harnesses=TIMED_HARNESSES):
    for measure in (measure_dialogs, measure_overhead):
        for harness in harnesses:
            measure(harness)


if __name__ == "__main__":
    main(sys.argv[1:] or TIMED_HARNESSES)
