"""From a dialog's opening to the feed, outside Oko: `python -m benchmarks.outside_dialogs [HARNESS]`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import (
    TIMED_HARNESSES,
    compute_percentile,
    format_duration,
    open_temporary_oko,
    report_measurement,
)
from tests.support.external_cli import RETURN_KEY, ExternalCli
from tests.support.model_server import Gate, ModelServer, Step
from tests.support.real_clis import RealClis

DIALOG_COUNT = 30


def wait_for_state(feed, state):
    feed.wait_until(lambda event: event["type"] == "agent" and event.get("state") == state, state)
    return time.perf_counter()


def measure_dialog(oko, cli, gate, executor):
    """Returns the seconds to the feed event from the dialog's frame, and from the model call's release."""
    cli.wait_until(executor.submit(gate.wait_until_reached).done)
    cli.wait_until(
        lambda: [agent["state"] for agent in oko.call("sessions.agents")["sessions"]] != ["dialog"]
    )
    with oko.open_feed() as feed:
        event = executor.submit(wait_for_state, feed, "dialog")
        released_at = time.perf_counter()
        gate.open()
        cli.wait_until(cli.shows_permission_dialog)
        displayed_at = time.perf_counter()
        cli.wait_until(event.done)
    cli.answer_permission_dialog(RETURN_KEY)
    return max(event.result() - displayed_at, 0.0), event.result() - released_at


def measure_harness(harness):
    with open_temporary_oko() as oko, ModelServer() as model, ThreadPoolExecutor(1) as executor:
        clis = oko.use_clis(RealClis(oko.home, oko.project, model.url))
        if harness != "claude":
            oko.get_output("hooks", "install", "--harness", harness)
        oko.get_output("up")
        steps = [
            Step(shell=f"touch file{index}", approval=True, gate=Gate()) for index in range(DIALOG_COUNT)
        ]
        model.set_script("BUILD", *steps)
        with ExternalCli(clis, harness, "BUILD") as cli:
            return [measure_dialog(oko, cli, step.gate, executor) for step in steps]


def format_delays(delays_seconds):
    return (
        f"p50 {format_duration(compute_percentile(delays_seconds, 0.5))}, "
        f"max {format_duration(max(delays_seconds))}"
    )


def main(harnesses=TIMED_HARNESSES):
    for harness in harnesses:
        delays_from_frame, delays_from_call = zip(*measure_harness(harness), strict=True)
        report_measurement(
            f"From a dialog's opening to the feed, outside Oko, {DIALOG_COUNT} dialogs of {harness}",
            f"{format_delays(delays_from_frame)}; from the model's call {format_delays(delays_from_call)}",
            "under 1 s",
            max(delays_from_call) < 1,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or TIMED_HARNESSES)
