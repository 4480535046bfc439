"""Each terminal write under each fault: `python -m benchmarks.terminal_faults [ROUNDS] [SEED]`.

Under `unshare --map-root-user --mount`, with `--tmpfs`, the full disk is a real 64 MB tmpfs.
"""

import argparse
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import ExitStack

from benchmarks.measure import open_temporary_oko, report_measurement
from tests.support.terminals.faults import (
    CLOCK_FAULTS,
    CORRUPTION_FAULTS,
    EXHAUSTION_FAULTS,
    KILL_FAULTS,
    FakeClock,
)
from tests.support.terminals.trial import WRITE_DURATION_SECONDS, FaultTrial


def run_fault_trials(fault, round_count, seed, tmpfs):
    outcome_counts = Counter()
    with ExitStack() as stack:
        oko = stack.enter_context(open_temporary_oko())
        if tmpfs:
            oko.state.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "oko", oko.state], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", oko.state])
            stack.callback(oko.run, "down", "--all")
        trial = FaultTrial(oko, seed, stack.enter_context(FakeClock(oko)) if fault in CLOCK_FAULTS else None)
        for write in list(WRITE_DURATION_SECONDS) * round_count:
            try:
                outcome_counts["succeeded" if trial.run(write, fault) else "failed or were killed"] += 1
            except AssertionError:
                traceback.print_exc()
                outcome_counts[f"violated in {write}"] += 1
                break
    return outcome_counts


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", nargs="?", type=int, default=3)
    parser.add_argument("seed", nargs="?", type=int, default=1)
    parser.add_argument("--only", default="", help="only the faults whose name contains this")
    parser.add_argument("--tmpfs", action="store_true")
    options = parser.parse_args(argv)
    for fault in KILL_FAULTS + EXHAUSTION_FAULTS + CORRUPTION_FAULTS + CLOCK_FAULTS:
        if options.only in fault.__name__:
            outcome_counts = run_fault_trials(fault, options.rounds, options.seed, options.tmpfs)
            measurement = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items())
            job = f"Terminal commands, {fault.__name__.replace('_', ' ')}"
            report_measurement(job, measurement, "no violations", "violated" not in measurement)


if __name__ == "__main__":
    main(sys.argv[1:])
