import pytest

from tests.support.delivery.campaign import Campaign


@pytest.mark.timeouts(proof=2, paste=5)
def test_each_message_is_delivered_once_in_its_session_or_is_reported(oko):
    campaign = Campaign(oko, seed=1, agents=12)

    campaign.run(send_count=400, kill_count=5, freeze_count=2, restore_count=1)

    assert campaign.find_violations() == []
    counts = campaign.count_events()
    assert min(counts["finally submitted"], counts["dialogs"] * 5) > 40
