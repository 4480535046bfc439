import shlex
import time

import pytest

from tests.support.polling import poll_until
from tests.support.transcripts.writers import WRITER_CLASSES


def run_action(oko, sign):
    assert sign["action"].endswith(sign["command"])
    return oko.get_output(*shlex.split(sign["command"])[1:])


def wait_for_evidence(oko, name, sign, text):
    """Polls: a sign can precede its full evidence, and a change of evidence alone emits no feed event."""
    poll_until(lambda: text in oko.get_signs(name).get(sign, {}).get("evidence", ""), f"{text!r} in {sign}")


@pytest.fixture(params=WRITER_CLASSES, ids=lambda writer_class: writer_class.harness)
def create_session(request, tmp_path):
    """Returns a factory for a session in each harness's format that started `age_seconds` seconds ago."""
    return lambda home=tmp_path, age_seconds=1800: request.param(
        home, now=time.time() - age_seconds
    ).add_user_message("Fix the parser.")


def wait_for_answer_command(oko):
    """Returns the arguments of the sign's command, once the tool call is in the transcript."""

    def find_command():
        sign = oko.get_signs("a").get("waiting on a dialog", {})
        return (
            "with the call" in sign.get("evidence", "") and "--dialog" in sign["command"] and sign["command"]
        )

    return poll_until(find_command, "a dialog with its call").split()[1:]


def assert_action_clears_sign(oko, name, sign):
    run_action(oko, oko.wait_for_sign(name, sign))
    oko.wait_until(lambda: sign not in oko.get_signs(name), f"{sign} to clear")


def find_stall_with_output(oko):
    """Ignores a stall before the first output, which a slow CLI can delay past the floor."""
    agents = oko.call("sessions.attention")["agents"]
    evidence_texts = (
        sign["evidence"] for agent in agents for sign in agent["signs"] if sign["sign"] == "stalled call"
    )
    return next((evidence for evidence in evidence_texts if "its output last grew" in evidence), None)
