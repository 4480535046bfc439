import pytest

from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.ledger.ledgers import Ledger
from tests.support.oko import TIMEOUT_SECONDS
from tests.support.postgres import Cluster, find_postgres_bin_directory


@pytest.fixture(scope="session")
def _cluster():
    if not find_postgres_bin_directory():
        pytest.skip("PostgreSQL's server is not installed")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.start()  # an earlier test may have stopped it
    return _cluster


@pytest.fixture
def shared_database(oko, cluster):
    return Ledger(oko, f"{cluster.create_database()}?connect_timeout={TIMEOUT_SECONDS}")


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, oko):
    """The test runs on each database."""
    return Ledger(oko) if request.param == "sqlite" else request.getfixturevalue("shared_database")


@pytest.fixture
def classifier_model():
    """A model that classifies each message by its first word."""

    def classify_messages(data):
        if "messages" not in data:
            return {"verdict": "acted", "reason": "Scripted."}
        kinds = {"Never": "rule", "Always": "rule", "Build": "order", "Why": "question"}
        kinds["Everywhere,"] = "global_rule"
        readings = (
            (message["id"], kinds.get(message["text"].split()[0], "other")) for message in data["messages"]
        )
        return {"readings": [{"id": id, "kind": kind} for id, kind in readings]}

    with FakeChatCompletions() as classifier_model:
        classifier_model.answer = classify_messages
        yield classifier_model
