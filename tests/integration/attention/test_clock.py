"""System sleep, and forward and backward jumps of the wall clock."""

import re
import time

import pytest

from oko.core.times import parse_time

YEAR_SECONDS = 365 * 86400
CLOCK_SHIFT_SCRIPT = """\
import pathlib, time
real, shift = time.time, pathlib.Path(__file__).with_name("shift")
time.time = lambda: real() + float(shift.read_text())
"""


@pytest.fixture
def set_clock(oko):
    """Returns a setter for the wall-clock offset, in seconds, of the service, CLI and demo agents."""
    (directory := oko.home / "clock").mkdir()
    (directory / "sitecustomize.py").write_text(CLOCK_SHIFT_SCRIPT)
    oko.env["PYTHONPATH"] = str(directory)

    def set_offset(seconds):
        (directory / "next").write_text(str(seconds))
        (directory / "next").replace(directory / "shift")

    set_offset(0)
    return set_offset


@pytest.mark.parametrize(
    ("jump_seconds", "is_service_stopped"), [(YEAR_SECONDS, True), (-YEAR_SECONDS, False)]
)
def test_a_live_fleet_is_ranked_correctly_after_a_clock_jump(
    oko, set_clock, jump_seconds, is_service_stopped
):
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 1800}})
    oko.start("busy", "--text", "run: sleep 600")
    oko.start("asker", "--text", "ask: true")
    oko.wait_for_sign("asker", "waiting on a dialog")
    oko.get_output("sessions", "attention", "snooze", "asker", "--for", "1h")
    if is_service_stopped:
        oko.get_output("down")

    set_clock(jump_seconds)
    if is_service_stopped:
        oko.get_output("up")
        oko.wait_for_state("asker", "dialog")

    (dialog_agent,) = oko.get_json("sessions", "policy", "run")["agents"]
    (sign,) = dialog_agent["signs"]
    assert "up for -" not in sign["evidence"]
    assert 3000 < parse_time(sign["snoozedUntil"]) - time.time() - jump_seconds < 3660
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 0.2}})
    oko.get_output("sessions", "policy", "run")
    assert re.search(r"has run for [\d.]+ (s|min),", oko.wait_for_sign("busy", "stalled call")["evidence"])
