"""What reaches an agent while its turn runs."""

import os
import time

import pytest

from tests.support.attention.fixtures import find_stall_with_output
from tests.support.model_server import Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis
from tests.support.terminals.attach import DETACH_KEY, attach_window, get_active_modes
from tests.support.terminals.stalled_service import suspend_process

pytestmark = pytest.mark.timeout(600)


@needs_real_clis
def test_a_running_turn(agent):
    agent.start("--text", "Hello.")
    agent.wait_until_idle()
    agent.read_new_texts()

    check_send_during_a_call_is_queued_and_delivered_once(agent)
    check_attach_renders_identically_and_retains_a_draft(agent)
    check_redirect_enters_the_turn_or_is_refused(agent)
    check_interrupt_ends_only_a_running_turn(agent)
    check_interrupt_leaves_no_message_in_the_composer(agent)
    check_suspended_service_does_not_delay_a_turn(agent)
    if agent.has_capability("Call output"):
        check_call_output_delays_the_stall(agent)
    check_end_terminates_every_running_command(agent)


def check_send_during_a_call_is_queued_and_delivered_once(agent):
    with agent.start_blocked_call("QUEUE", Step(say="Waited.")):
        row = agent.oko.send("a", "And then this.")
        assert row["delivery"] == "queued"

    agent.oko.wait_for_delivery(row["message"], "submitted")
    agent.wait_until_idle()
    assert [text.strip() for text in agent.read_new_texts()] == ["QUEUE now", "And then this."]


def check_attach_renders_identically_and_retains_a_draft(agent):
    oko = agent.oko

    def is_submitted_by_return():
        time.sleep(0.5)  # a CLI may treat a Return that closely follows any key as part of a paste
        oko.run("sessions", "keys", "a", "enter")
        return "half a line" in agent.read_texts()

    with attach_window(oko, size=(100, 30)) as window:
        window.write(b"half a li")
        window.wait_until(lambda: "half a li" in oko.get_screen("a") == window.screen.get_text())

        if agent.has_channel:
            agent.run_turn("Beside a draft.")
        else:
            assert oko.send_expecting_failure("a", "Beside a draft.")["delivery"] == "refused"

        window.write(b"ne")
        window.wait_until_displayed("half a line")
        window.wait_until(is_submitted_by_return)
        window.write(DETACH_KEY)
        assert window.wait_for_exit() == 0
        assert get_active_modes(window) == set()
    agent.wait_until_idle()
    agent.run_turn("Detached.")
    expected_texts = [*["Beside a draft."] * agent.has_channel, "half a line", "Detached."]
    assert [text.strip() for text in agent.read_new_texts()] == expected_texts


def check_redirect_enters_the_turn_or_is_refused(agent):
    text = "Change course.\n" + "Here is why, at some length.\n" * 50 + "That is all."
    arguments = ("a", text, "--intervention", "redirect")

    with agent.start_blocked_call("STEER", Step(say="The first plan went on.")):
        if agent.has_capability("Redirect"):
            row = agent.oko.send(*arguments)
            if agent.profile.stores_redirect_asynchronously:
                poll_until(lambda: text in agent.read_texts(), "the redirect to be stored")
        else:
            assert agent.oko.send_expecting_failure(*arguments)["delivery"] == "refused"

    if agent.has_capability("Redirect"):
        agent.oko.wait_for_delivery(row["message"], "submitted")
        assert "The first plan went on." not in str(agent.model.wait_for_request("Change course.").body)
    agent.wait_until_idle()
    assert agent.read_texts().count(text) == agent.has_capability("Redirect")


def check_interrupt_ends_only_a_running_turn(agent):
    assert not agent.run_command("interrupt")["interrupted"]

    with agent.start_blocked_call("HALT"):
        assert agent.run_command("interrupt")["interrupted"]
        assert agent.oko.get_terminal("a")["state"] == "idle"
        agent.oko.deliver_message("a", "Something else.")
    agent.wait_until_idle()


def check_interrupt_leaves_no_message_in_the_composer(agent):
    redirect_texts = ["Think again."] * agent.has_capability("Redirect")
    for keyword, texts in {"FIRST": (), "SECOND": redirect_texts}.items():
        agent.start_blocked_request(keyword)
        redirects = [agent.oko.send("a", text, "--now") for text in texts]

        agent.run_command("interrupt")

        for row in redirects:
            agent.oko.wait_for_delivery(row["message"], "submitted")
        agent.run_turn("Next.")
    assert sum("Think again." in text for text in agent.read_texts()) == len(redirect_texts)


def check_suspended_service_does_not_delay_a_turn(agent):
    first_gate, last_gate = Gate(), Gate()
    answer = "\n\n".join(f"Paragraph {index} of a long answer." for index in range(300))
    agent.start_turn(
        "ALONE",
        Step(say=answer, seconds=5, shell="true", gate=first_gate),
        Step(shell="echo > called"),
        Step(say="Over.", gate=last_gate),
    )
    first_gate.wait_until_reached()

    with suspend_process(agent.oko.call("service.status")["service"]["pid"]):
        first_gate.open()
        last_gate.wait_until_reached()

    assert (agent.oko.project / "called").exists()
    last_gate.open()
    agent.oko.wait_for_screen("a", "Over.")
    agent.wait_until_idle()
    agent.run_turn("After the stop.")


def check_call_output_delays_the_stall(agent):
    agent.oko.write("declarations/attention.json", {"stalledCall": {"floor": 8, "ceiling": 10}})
    agent.start_turn("PRINT", Step(shell="i=0; until [ -e enough ]; do echo $((i += 1)); sleep 0.2; done"))

    evidence = poll_until(lambda: find_stall_with_output(agent.oko))  # a change of evidence emits no event

    assert "past the maximum threshold of 10 s; its output last grew" in evidence
    (agent.oko.project / "enough").touch()
    agent.wait_until_idle()


def check_end_terminates_every_running_command(agent):
    os.mkfifo(agent.oko.project / "gate")
    agent.start_turn("LAST", Step(shell='sh -c "exec 3>gate; sleep 600" | cat'))
    with open(agent.oko.project / "gate") as gate:
        agent.run_command("end")

        assert gate.read() == ""  # returns once every writer has closed the FIFO
