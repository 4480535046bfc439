"""A start whose CLI is missing names the package that installs it."""

import json

import pytest

from tests.support.paths import REPOSITORY_ROOT

PACKAGE_FILE = REPOSITORY_ROOT / "tests/agent-clis/package.json"


@pytest.mark.parametrize(
    ("harness", "package"),
    [
        ("claude", "@anthropic-ai/claude-code"),
        ("codex", "@openai/codex"),
        ("omp", "@oh-my-pi/pi-coding-agent"),
        ("pi", "@earendil-works/pi-coding-agent"),
    ],
)
def test_a_missing_cli_is_reported_with_the_package_that_the_tests_install(oko, harness, package):
    refusal = oko.run_expecting_error(
        "sessions", "start", "--harness", harness, env={"PATH": str(oko.project)}
    )

    assert package in refusal
    assert package in json.loads(PACKAGE_FILE.read_text())["dependencies"]
