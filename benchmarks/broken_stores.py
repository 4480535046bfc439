"""Interrupts each store write at each of its file changes, and applies each corruption to each store.

Each trial with a service needs a restart, so those trials use only a small seeded sample of the changes.
"""

import random
import tempfile
from pathlib import Path

from benchmarks.measure import report_measurement
from tests.support.storage.corruptions import CORRUPTION_CASES, check_corrupt_store
from tests.support.storage.fault_injection import FaultInjectionHome
from tests.support.storage.interruptions import WRITE_CASES, check_interrupted_write

FAULT_LABELS = {"kill": "killed", "full": "on a full disk"}
MAX_TRIALS_IN_PROCESS, MAX_TRIALS_WITH_SERVICE = 40, 3


def build_sampler(max_count):
    return lambda changes: sorted(random.Random(len(changes)).sample(changes, min(max_count, len(changes))))


def main():
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as directory,
        FaultInjectionHome(Path(directory).resolve()) as home,
    ):
        for has_service, sampler in (
            (False, build_sampler(MAX_TRIALS_IN_PROCESS)),
            (True, build_sampler(MAX_TRIALS_WITH_SERVICE)),
        ):
            for fault in FAULT_LABELS:
                trial_count = sum(
                    check_interrupted_write(home, case, fault, sampler, has_service=has_service)
                    for case in WRITE_CASES.values()
                )
                job = f"Store writes, {FAULT_LABELS[fault]}, with {'a' if has_service else 'no'} service"
                report_measurement(job, f"{trial_count} correct", "no violations", True)  # a violation raises
        for service in (None, "before", "after"):
            for store, corruption in CORRUPTION_CASES:
                check_corrupt_store(home, store, corruption, service)
        report_measurement(
            "Corruption of each store", f"{3 * len(CORRUPTION_CASES)} correct", "no violations", True
        )


if __name__ == "__main__":
    main()
