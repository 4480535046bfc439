"""Redirects timed around the opening of a dialog: `python -m benchmarks.steering [HARNESS]`."""

import sys

from benchmarks.measure import TIMED_HARNESSES, open_temporary_oko, report_measurement
from tests.support.delivery.steering_trial import run_trial
from tests.support.model_server import ModelServer
from tests.support.real_clis import RealClis


def main(harnesses=TIMED_HARNESSES, round_count=200):
    for harness in harnesses:
        with open_temporary_oko() as oko, ModelServer() as model:
            clis = oko.use_clis(RealClis(oko.home, oko.project, model.url))
            oko.start("a", "--text", "Hello.", harness=harness, asks_permission=True)
            timing_counts = run_trial(oko, clis, model, harness, round_count)
        report_measurement(f"{round_count} redirects to {harness}", dict(timing_counts))


if __name__ == "__main__":
    main(sys.argv[1:] or TIMED_HARNESSES)
