"""The full-length delivery campaign, which the tests shorten: `python -m benchmarks.campaign [SEED]`."""

import sys
import time

from benchmarks.measure import open_temporary_oko, report_measurement
from tests.support.delivery.campaign import Campaign


def main(seed=1):
    started_at = time.monotonic()
    with open_temporary_oko() as oko:
        campaign = Campaign(oko, seed, agents=50, freeze_seconds=(0.5, 3.0, 12.0))
        campaign.run(send_count=10_000, kill_count=100, freeze_count=20, restore_count=10)
        violations = campaign.find_violations()
        report_measurement(
            f"Campaign of seed {seed}, {time.monotonic() - started_at:.0f} s", campaign.count_events()
        )
    report_measurement("Violations", "\n".join(violations) or "none", "none", not violations)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
