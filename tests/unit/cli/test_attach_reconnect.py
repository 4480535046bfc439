"""`oko attach` against a service that refuses its reconnection."""

import pytest

from oko.cli import attach
from oko.cli.attach_viewer import Viewer
from oko.cli.parser import Args
from oko.core.errors import Refusal


@pytest.fixture
def attachment(monkeypatch):
    monkeypatch.setattr(attach, "draw_label", lambda _: None)
    attachment = attach.LocalAttachment(Viewer(Args(), False, None), "t1")
    attachment._discard_input = lambda *_: []
    return attachment


def refuse_request(*_):
    raise Refusal("broker has stopped")


@pytest.mark.parametrize(
    "call_method", [refuse_request, lambda _: {"terminals": [{"id": "t1", "state": "idle"}]}]
)
def test_attach_reconnects_after_any_number_of_refusals(attachment, call_method):
    connect_attempts = [lambda: None, *[refuse_request] * 100]
    attachment._replace_connection = lambda _: connect_attempts.pop()()
    attachment._call_method = call_method

    attachment._reconnect_socket()

    assert connect_attempts == []


def test_attach_fails_once_the_service_lists_the_agent_as_ended(attachment):
    attachment._replace_connection = refuse_request
    attachment._call_method = lambda _: {"terminals": [{"id": "t1", "state": "ended"}]}

    with pytest.raises(Refusal):
        attachment._reconnect_socket()
