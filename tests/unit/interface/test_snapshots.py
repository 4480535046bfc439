import pytest

from tests.support.interface.snapshot import DESCRIBE_FUNCTIONS, SNAPSHOT_DIRECTORY, render_snapshot


@pytest.mark.parametrize("name", DESCRIBE_FUNCTIONS)
def test_the_interface_matches_its_snapshot(name):
    """After adding a name, run `make snapshots`. A changed or removed line breaks a program or a file."""
    assert render_snapshot(name).splitlines() == (SNAPSHOT_DIRECTORY / f"{name}.txt").read_text().splitlines()
