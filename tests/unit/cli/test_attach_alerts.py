"""The terminal UI's bell and title in an attached agent's output."""

import os

import pytest

from oko.cli.attach_viewer import Viewer
from oko.cli.parser import Args
from oko.io.rpc.attach_protocol import ALERT_FD_VARIABLE

TITLE_SEQUENCE = b"\x1b]2;Claude\x07"


@pytest.fixture
def alert_fd(monkeypatch):
    read_fd, write_fd = os.pipe()
    monkeypatch.setenv(ALERT_FD_VARIABLE, str(read_fd))
    yield write_fd
    os.close(read_fd)
    os.close(write_fd)


@pytest.mark.parametrize("unit", [b"\x1b[38;5;1m", b"\x1b]8;;https://example.com\x1b\\", "😀".encode()])
def test_an_alert_never_splits_a_sequence_or_a_character(alert_fd, unit):
    viewer = Viewer(Args(), False, None)
    output = viewer.merge_alerts(unit[:1])
    os.write(alert_fd, b"\a")
    output += viewer.merge_alerts(b"", viewer.read_alerts())
    output += b"".join(viewer.merge_alerts(bytes([byte])) for byte in unit[1:])

    assert output == unit + b"\a"


def test_the_agents_title_is_removed_only_under_the_ui(alert_fd):
    assert Viewer(Args(), False, None).merge_alerts(b"a" + TITLE_SEQUENCE + b"b") == b"ab"
    assert ALERT_FD_VARIABLE not in os.environ
    assert Viewer(Args(), False, None).merge_alerts(TITLE_SEQUENCE) == TITLE_SEQUENCE
