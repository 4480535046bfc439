import os

import pytest


@pytest.fixture
def oko_environment(oko, monkeypatch):
    """Replaces `os.environ` with `oko.env`, because a client forwards its entire environment."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in oko.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(oko.project)
