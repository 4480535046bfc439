import pytest

from tests.support.hosts.campaign import FAULTS, HostCampaign


@pytest.mark.timeouts(proof=2, paste=5, host_ping=0.5, host_reply=3)
def test_each_message_to_a_host_arrives_once_or_is_reported(hosts):
    campaign = HostCampaign(hosts, seed=1, agents_per_host=3)

    campaign.run(fault_count=len(FAULTS), sends_per_fault=16)

    assert campaign.find_violations() == []
    counts = campaign.count_events()
    assert counts["finally submitted"] > 40
    assert counts["answers"] > 0
