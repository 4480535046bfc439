import pytest

from tests.support.inbox import FakeFleet


@pytest.fixture
def stopped_fleet(tmp_path, mock_clock):
    return FakeFleet(tmp_path)


@pytest.fixture
async def fleet(stopped_fleet):
    async with stopped_fleet.run_inbox():
        yield stopped_fleet
