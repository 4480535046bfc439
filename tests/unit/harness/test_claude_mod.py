"""The mod's guard against a send that would enter another session, on a fake Claude Code."""

import json
import shutil
import subprocess

import pytest

from oko.harness import get_harness
from oko.harness.driver import LaunchRequest
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")


def run_steps(directory, *steps):
    request = LaunchRequest(cwd="/", terminal_directory=str(directory), env={}, args=[], socket="unused")
    for name, content in get_harness("claude").driver.build_launch_plan(request).files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    host_path = REPOSITORY_ROOT / "tests/support/harness/claude_host.mjs"
    argv = [shutil.which("node"), host_path, directory / "mod/hooks/mod.mjs", json.dumps(steps)]
    return json.loads(subprocess.check_output(argv, env={"HOME": str(directory)}))


SEND_STEP, RESUME_STEP, RUN_SEND_STEP, TYPE_STEP = (
    ["send", "Go."],
    ["resume", "second"],
    ["runSend", 0],
    ["type", "Go."],
)


@pytest.mark.parametrize(
    ("steps", "expected_entries", "expected_rejections"),
    [
        ([SEND_STEP, RUN_SEND_STEP], [["first", "send 1"]], []),
        ([SEND_STEP, RESUME_STEP, RUN_SEND_STEP], [], ["send 1"]),
        ([SEND_STEP, RESUME_STEP, TYPE_STEP, RUN_SEND_STEP], [["second", "person"]], ["send 1"]),
        (
            [SEND_STEP, RESUME_STEP, SEND_STEP, RUN_SEND_STEP, RUN_SEND_STEP],
            [["second", "send 2"]],
            ["send 1"],
        ),
        (
            [SEND_STEP, RESUME_STEP, SEND_STEP, ["resume", "first"], ["runSend", 1], RUN_SEND_STEP],
            [["first", "send 1"]],
            ["send 2"],
        ),
    ],
    ids=["same session", "queued resume", "person's prompt", "send to the new session", "second match"],
)
def test_only_a_send_for_another_session_is_blocked(tmp_path, steps, expected_entries, expected_rejections):
    result = run_steps(tmp_path, *steps)

    assert result["entries"] == expected_entries
    assert list(result["rejections"]) == expected_rejections
    assert all("it has moved from session" in reason for reason in result["rejections"].values())
