"""The manual's table of harnesses agrees with the drivers, and with the CLIs that the tests install."""

import json
from pathlib import Path

import pytest

from oko.harness import load_harnesses
from tests.support.capabilities import CAPABILITY_TABLE, has_capability
from tests.support.clis import PROFILES

PACKAGE_FILE = Path(__file__).parents[2] / "agent-clis/package.json"


def test_every_harness_with_a_tested_version_has_a_row_and_a_profile():
    tested_names = {name for name, harness in load_harnesses().items() if harness.driver.tested_version}

    assert tested_names == CAPABILITY_TABLE.keys() == PROFILES.keys()


@pytest.mark.parametrize("name", CAPABILITY_TABLE)
def test_a_row_agrees_with_its_driver(name):
    driver = load_harnesses()[name].driver
    installed_versions = json.loads(PACKAGE_FILE.read_text())["dependencies"]

    assert CAPABILITY_TABLE[name]["Version"] == driver.tested_version
    assert installed_versions[driver.install_hint.split()[-1]] == driver.tested_version
    assert has_capability(name, "Channel") == bool(driver.channel)
    assert has_capability(name, "Redirect") == bool(driver.channel or driver.steer_key)
