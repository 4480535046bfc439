"""End-to-end runs with an unusual home directory, locale, time zone and umask."""

import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.oko import Oko
from tests.support.service.service import find_non_private_paths

AGENT_NAME = "zażółć"
DIRECTORY_NAME = "Zażółć 'gęślą' \"jaźń\" $x [1]* 日本語" + " and a long name" * 5


def test_a_fleet_and_its_printed_commands_run_with_a_nonstandard_environment():
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as root_path,
        Oko(Path(root_path, DIRECTORY_NAME), home=DIRECTORY_NAME) as oko,
    ):
        (link := Path(root_path, DIRECTORY_NAME, f"{DIRECTORY_NAME} link")).symlink_to(oko.home)
        oko.env = {"HOME": str(link), "PATH": oko.env["PATH"], "LC_ALL": "C", "TZ": "UTC-14"}
        assert len(str(link)) > 200
        oko.get_output("up", umask=0)
        session = oko.start_team(AGENT_NAME)[AGENT_NAME]["session"]

        assert oko.send(AGENT_NAME, "Napraw gęś.", "--defect", "new")["delivery"] == "submitted"

        action = oko.wait_for_sign(AGENT_NAME, "stopped with open work")["command"]
        assert action in oko.get_output("sessions", "attention")
        subprocess.run(["sh", "-c", action], env=oko.env, check=True, stdout=subprocess.DEVNULL)
        assert oko.read_demo_texts(session)[-1].endswith("Continue with D1: Napraw gęś.")
        assert "Napraw gęś." in oko.get_output("sessions", "search", "gęś")
        oko.get_output("down")
        assert find_non_private_paths(oko.state) == {}


def test_an_undecodable_home_path_is_refused(oko):
    assert "not text in this locale" in oko.run_expecting_error("up", env={"HOME": f"{oko.home}/caf\udce9"})


def test_a_umask_that_removes_owner_permissions_is_overridden(oko):
    oko.get_output("sessions", "control", "on", umask=0o277)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (oko.state, oko.state / "control-on")] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize(
    ("line", "code", "expected_output"),
    [
        ("oko --version >&-", 0, ""),
        pytest.param("oko --version >/dev/full", 1, "No space left", marks=pytest.mark.linux),
        ("oko nothing 2>&-", 2, ""),
        pytest.param("oko nothing 2>/dev/full", 2, "", marks=pytest.mark.linux),
        pytest.param("oko wait -- sh -c 'exit 3' 2>/dev/full", 3, "", marks=pytest.mark.linux),
    ],
)
def test_closed_or_full_streams_cause_no_traceback(oko, line, code, expected_output):
    result = subprocess.run(["sh", "-c", line], env=oko.env, capture_output=True, text=True)
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (code, "", False)
    assert expected_output in result.stderr
