"""A home directory written by an earlier version is fully readable and accepts new records."""

import json
import tarfile

import pytest

from tests.support.paths import STORED_HOMES_DIRECTORY
from tests.support.stored_homes.write import EXPECTED_OUTPUTS_FILE

ARCHIVE_PATHS = sorted(STORED_HOMES_DIRECTORY.glob("*.tar.xz"))


def drop_added_keys(expected, actual):
    """Returns `actual` without the keys that are absent from `expected`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {
            key: drop_added_keys(expected[key], value) for key, value in actual.items() if key in expected
        }
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(drop_added_keys, expected, actual, strict=False))
    return actual


@pytest.mark.parametrize("archive", ARCHIVE_PATHS, ids=lambda path: path.name)
@pytest.mark.parametrize("service", ["down", "up"])
def test_a_stored_home_returns_its_recorded_outputs_and_accepts_new_records(oko, archive, service):
    with tarfile.open(archive) as tar_file:
        tar_file.extractall(oko.home.parent, filter="data")
    expected_outputs = json.loads((oko.home / EXPECTED_OUTPUTS_FILE).read_text())
    oko.get_output(service)

    for command, expected_output in expected_outputs.items():
        assert drop_added_keys(expected_output, oko.get_json(*command.split())) == expected_output, command
    assert oko.get_json("model", "show")["model"]["model"] == "scripted"
    assert oko.get_json("sessions", "control", "show")["on"]
    assert "settings.json" in oko.get_output("hooks", "install", "--harness", "claude", "--dry-run")
    assert oko.get_json("sessions", "policy", "run")["unread"] == []
    assert oko.get_json("defects", "record", "--title", "A later one")["id"] == "D3"
    assert oko.get_json("sessions", "role", "set", "lead", "supervisor", "--by", "operator")["executors"]
