"""An undelivered message is reported to its sender, who can resend it."""

import json
import shlex

import pytest

from tests.support.agent_shell import block_turn, run_as_agent
from tests.support.delivery.undelivered import STOPPED_SIGN, run_printed_command
from tests.support.oko import back_up_state, end, restore_state


def crash_with_held_message(oko):
    started_agent = oko.start("a")
    block_turn(oko, "a")
    message = oko.send("a", "Held")["message"]
    end(started_agent["pid"])
    oko.wait_for_delivery(message, "refused")
    return started_agent["session"], message


def test_a_message_held_at_a_crash_is_ranked_and_listed_by_resume(oko):
    session, message = crash_with_held_message(oko)
    oko.get_output("down")
    oko.get_output("up")

    assert f"{message} (“Held”) was not delivered" in oko.get_output("sessions", "attention")
    resumed_agent = oko.register_for_cleanup(oko.get_json("sessions", "resume", "a"))

    (undelivered_message,) = resumed_agent["undelivered"]
    assert (undelivered_message["message"], resumed_agent["interrupted"]) == (message, True)
    run_printed_command(oko, undelivered_message["retry"])
    assert oko.read_demo_texts(session)[1:] == ["Held"]
    oko.wait_until_idle("a")
    assert oko.get_signs("a") == {}


@pytest.mark.parametrize("verb", ["cancel", "end"])
def test_an_undelivered_message_can_be_dismissed(oko, verb):
    _, message = crash_with_held_message(oko)
    oko.wait_for_sign("a", STOPPED_SIGN)

    assert message in oko.get_output("sessions", verb, message if verb == "cancel" else "a")

    assert oko.get_signs("a") == {}


def test_a_cancelled_message_is_not_reported(oko):
    oko.start("a")
    end_turn = block_turn(oko, "a")
    oko.get_output("sessions", "cancel", oko.send("a", "Held")["message"])
    end_turn()
    oko.wait_until_idle("a")

    assert oko.get_signs("a") == {}


def test_a_session_is_notified_that_its_queued_message_failed(oko):
    team = oko.start_team("ex")
    block_turn(oko, "ex", "--defect", "new")
    assert '"queued"' in run_as_agent(
        oko, "lead", *shlex.split("sessions send ex --defect D1 --submit --text Held")
    )

    end(team["ex"]["pid"])

    (notice,) = oko.wait_until(lambda: oko.read_demo_texts(team["lead"]["session"])[1:])
    assert "(“Held”) was not delivered" in notice
    retry = notice.rpartition("To send it again: `")[2].removesuffix("`")
    assert run_as_agent(oko, "lead", *shlex.split(retry)[1:]).endswith("exit 0\n")
    oko.register_for_cleanup(oko.get_terminal("ex"))
    assert oko.read_demo_texts(team["ex"]["session"])[-1].endswith("\nHeld")


def test_a_message_that_its_sender_cannot_retry_remains_ranked_and_retains_its_author(oko):
    team = oko.start_team("ex")
    block_turn(oko, "lead")
    arguments = shlex.split("sessions send lead --submit --text 'Always push'")
    assert '"queued"' in run_as_agent(oko, "ex", *arguments, flags=["--defect", "new"])

    end(team["lead"]["pid"])

    (notice,) = oko.wait_until(lambda: oko.read_demo_texts(team["ex"]["session"])[1:])
    assert "You cannot reach that agent now" in notice
    run_printed_command(oko, oko.wait_for_sign("lead", STOPPED_SIGN)["command"])
    sender_line, body = oko.read_demo_texts(team["lead"]["session"])[-1].split("\n")
    assert ("from agent ex (executor)" in sender_line, body) == (True, "Always push")


def test_only_a_successful_resend_to_the_same_agent_clears_the_sign(oko):
    _, message = crash_with_held_message(oko)

    oko.start("other", "--text-of", message)
    oko.run_expecting_error("sessions", "send", "a", "--submit", "--text-of", message)

    assert message in oko.get_signs("a")[STOPPED_SIGN]["evidence"]


def test_a_second_retry_of_one_message_is_refused(oko):
    _, message = crash_with_held_message(oko)
    oko.register_for_cleanup(oko.get_json("sessions", "resume", "a"))
    retry_arguments = ("sessions", "send", "a", "--submit", "--text-of")
    (copy,) = oko.get_json(*retry_arguments, message)["sent"]

    assert f"already sent again as {copy['message']}" in oko.run_expecting_error(*retry_arguments, message)
    assert oko.call("sessions.deliveries")["deliveries"][-1]["id"] == copy["message"]
    assert oko.get_json(*retry_arguments, copy["message"])["sent"]


def test_restored_state_does_not_list_a_resent_message_as_undelivered(oko):
    _, message = crash_with_held_message(oko)
    oko.register_for_cleanup(oko.get_json("sessions", "resume", "a"))
    backup = back_up_state(oko)
    oko.get_output("sessions", "send", "a", "--submit", "--text-of", message)

    restore_state(oko, backup)

    assert oko.get_json("sessions", "resume", "a")["undelivered"] == []


@pytest.mark.parametrize("text", ["one\ntwo", "-v", "long " * 100 + "end"], ids=["lines", "flag", "long"])
def test_the_retry_command_resends_a_message_read_from_stdin(oko, text):
    started_agent = oko.start("a", "--text", "Hello")
    end(started_agent["pid"])
    oko.wait_for_state("a", "ended")
    result = oko.run("sessions", "send", "a", "--submit", "--text", "-", input=text)
    oko.register_for_cleanup(oko.get_json("sessions", "resume", "a"))

    run_printed_command(oko, json.loads(result.stdout)["failed"][0]["retry"])

    assert oko.read_demo_texts(started_agent["session"]) == ["Hello", text]


@pytest.mark.parametrize("has_ended", [False, True], ids=["running", "ended"])
def test_restored_state_resends_no_message(oko, has_ended):
    session = oko.start("a")["session"]
    oko.deliver_message("a", "Again")
    end_turn = block_turn(oko, "a")
    messages = [oko.send("a", text)["message"] for text in ("Again", "Again", "Other")]
    backup = back_up_state(oko)
    end_turn()
    oko.wait_for_delivery(messages[-1], "submitted")
    if has_ended:
        oko.get_output("sessions", "end", "a")

    restore_state(oko, backup)

    if not has_ended:
        oko.wait_until_idle("a")
    assert [oko.get_delivery(message)["delivery"] for message in messages] == ["submitted"] * 3
    assert oko.read_demo_texts(session)[2:] == ["Again", "Again", "Other"]


def test_a_restart_does_not_match_a_held_message_to_an_earlier_identical_one(oko):
    session = oko.start("a")["session"]
    oko.get_output("sessions", "keys", "a", *"go", "enter")
    oko.wait_for_screen("a", "agent: Done.")  # until then, `go` may be displayed as a draft
    end_turn = block_turn(oko, "a")
    message = oko.send("a", "go")["message"]
    oko.get_output("down")
    oko.get_output("up")

    assert oko.get_delivery(message)["delivery"] == "queued"
    end_turn()
    oko.wait_for_delivery(message, "submitted")
    assert oko.read_demo_texts(session)[::2] == ["go", "go"]
