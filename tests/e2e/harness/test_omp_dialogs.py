"""OMP draws a spinner and a timer next to its approval panel."""

import re

import pytest

from tests.support.model_server import Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis


def find_answer_command(oko):
    command = oko.get_signs("a").get("waiting on a dialog", {}).get("command", "")
    return command if "--dialog" in command else None


def read_timer_seconds(oko):
    match = re.search(r"[\u2800-\u28ff] (\d+)s ", oko.get_screen("a"))  # the spinner is a Braille pattern
    return int(match[1]) if match else 0


@needs_real_clis
@pytest.mark.parametrize("has_channel", [True, False], ids=["channel", "typed"])
def test_a_printed_answer_command_remains_valid_while_the_timer_advances(oko, clis, model, has_channel):
    if not has_channel:
        oko.write("config.toml", "harness.omp.channel = false")
    model.set_script("APPROVE", Step(shell="touch approved", approval=True))
    oko.start("a", harness="omp", asks_permission=True)
    oko.deliver_message("a", "APPROVE this")
    command = poll_until(lambda: find_answer_command(oko), "an answer command")
    initial_seconds = read_timer_seconds(oko)
    poll_until(lambda: read_timer_seconds(oko) >= initial_seconds + 2, "OMP's timer to advance")

    oko.get_output(*command.split()[1:])

    oko.wait_until_idle("a")
    assert (oko.project / "approved").exists()
