"""Calls that behave differently on macOS, each against a fake that follows XNU's source."""

import pytest

from oko.core.errors import Refusal
from oko.io.system.home import Home
from oko.io.system.service_units import build_unit, start_unit

pytestmark = pytest.mark.linux


@pytest.fixture
def launchd_unit(tmp_path, monkeypatch):
    """The fake `launchctl` fails the first `bootstrap`, as launchd does just after a `bootout`."""
    (launchctl := tmp_path / "launchctl").write_text(
        '#!/bin/sh\ncd "$HOME"; echo "$1" >>calls\n'
        '[ "$1" = enable ] || [ -e freed ] || { : >freed; echo "Bootstrap failed: 5" >&2; exit 5; }\n'
    )
    launchctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return build_unit(Home(str(tmp_path)), {}, "darwin")


def test_bootstrap_is_retried_until_launchd_releases_the_label(launchd_unit, tmp_path):
    start_unit(launchd_unit)

    assert (tmp_path / "calls").read_text().split() == ["enable", "bootstrap", "bootstrap"]


def test_a_bootstrap_that_fails_after_the_timeout_is_refused_with_its_cause(launchd_unit):
    with pytest.raises(Refusal, match="Bootstrap failed: 5"):
        start_unit(launchd_unit._replace(start_timeout_seconds=0))
