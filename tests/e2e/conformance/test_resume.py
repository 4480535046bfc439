"""A session continues in a new process."""

import pytest

from tests.support.delivery.undelivered import STOPPED_SIGN, run_printed_command
from tests.support.model_server import Gate, Step
from tests.support.real_clis import needs_real_clis
from tests.support.terminals.resume import resume_session

pytestmark = pytest.mark.timeout(600)


@needs_real_clis
@pytest.mark.timeouts(channel_connect=5)  # the held message waits for the channel of an exiting CLI
def test_resume(agent):
    check_resume_in_its_own_directory_without_its_first_prompt(agent)
    check_resume_all_reports_the_interrupted_turn_and_its_held_message(agent)


def check_resume_in_its_own_directory_without_its_first_prompt(agent):
    oko = agent.oko
    first_terminal = agent.start(args=agent.profile.get_prompt_arguments("A first prompt."))
    agent.model.wait_for_request("A first prompt.")
    oko.wait_until(lambda: agent.read_texts() and oko.get_terminal("a")["state"] == "idle")
    session = oko.get_terminal("a")["session"]
    assert resume_session(oko, "a")["id"] == first_terminal["id"]
    agent.run_command("end")

    terminal = resume_session(oko, session, "--text", "Go on.", cwd="/")

    assert (terminal["name"], terminal["session"], terminal["cwd"]) == ("a", session, str(oko.project))
    oko.wait_for_delivery(terminal["sent"][0]["message"], "submitted")
    assert agent.read_texts() == agent.read_texts(session) == ["A first prompt.", "Go on."]
    agent.wait_until_idle()


def check_resume_all_reports_the_interrupted_turn_and_its_held_message(agent):
    oko = agent.oko
    agent.model.set_script("Work", Step(say="Done", gate=Gate()))
    oko.deliver_message("a", "Work")
    message = oko.send("a", "Held")["message"]
    oko.get_output("down", "--all")

    output = oko.get_output("sessions", "resume", "--all")

    oko.register_for_cleanup(oko.get_terminal("a"))
    assert "its last turn was interrupted" in output
    assert f"{message} (“Held”) was queued, and is refused" in output
    oko.get_output("sessions", "cancel", message)
    sign = oko.wait_for_sign("a", STOPPED_SIGN)
    assert sign["evidence"] == "it was resumed after its process exited during a turn"
    run_printed_command(oko, sign["command"])
    agent.wait_until_idle()
    oko.wait_until(lambda: oko.get_signs("a") == {}, "the sign to clear")
