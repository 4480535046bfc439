"""The campaign on hosts, which the tests shorten: `python -m benchmarks.host_campaign [SEED [FAULTS]]`."""

import sys
import time

from benchmarks.measure import open_temporary_oko, report_measurement
from tests.support.hosts.campaign import HostCampaign
from tests.support.hosts.cluster import HostCluster

SENDS_PER_FAULT = 40


def main(seed=1, fault_count=50):
    started_at = time.monotonic()
    with open_temporary_oko() as oko, HostCluster(oko) as cluster:
        oko.env["OKO_TIMEOUTS"] = "host_ping=0.5,host_reply=3"
        campaign = HostCampaign(cluster, seed, agents_per_host=6)
        campaign.run(fault_count=fault_count, sends_per_fault=SENDS_PER_FAULT)
        violations = campaign.find_violations()
        send_count, elapsed_seconds = fault_count * SENDS_PER_FAULT, time.monotonic() - started_at
        job = f"{send_count:,} sends to 3 hosts, seed {seed}, {elapsed_seconds:.0f} s"
        report_measurement(job, campaign.count_events())
    report_measurement("Violations on hosts", "\n".join(violations) or "none", "none", not violations)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
