import pytest

from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.governance.fleet import GitRepository, Team


@pytest.fixture
def judge():
    with FakeChatCompletions() as judge:
        yield judge


@pytest.fixture
def team(oko):
    return Team(oko)


@pytest.fixture
def repo(oko):
    return GitRepository(oko)
