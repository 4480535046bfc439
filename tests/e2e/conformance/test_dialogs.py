"""A dialog is ranked and shown whole, and only an answer to that dialog closes it."""

import re
import subprocess

import pytest

from tests.e2e.conformance.test_messages import check_typed_messages_are_literal_or_refused
from tests.support.attention.fixtures import (
    assert_action_clears_sign,
    wait_for_answer_command,
    wait_for_evidence,
)
from tests.support.capabilities import list_capable_harnesses
from tests.support.delivery.steering_trial import run_trial
from tests.support.harness.basic_checks import check_send_answer_and_interrupt
from tests.support.model_server import Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.timeout(600)


@needs_real_clis
def test_dialogs_and_signs(agent):
    agent.oko.start_team("idler")
    agent.oko.send("idler", "Stop at once.", "--defect", "new")
    agent.start("--text", "Hello.", asks_permission=True)
    agent.wait_until_idle()

    check_dialog_refuses_a_send_and_is_ranked_first(agent)
    check_allow_applies_only_to_the_request_that_was_shown(agent)
    check_tall_command_is_shown_in_full(agent)
    check_dialog_can_be_answered_immediately(agent)
    if agent.has_capability("Question"):
        check_question_is_a_dialog_that_no_send_answers(agent)
    if agent.has_capability("Redirect"):
        assert sum(run_trial(agent.oko, agent.clis, agent.model, agent.harness, round_count=8).values()) == 8
    check_agent_continues_without_the_service(agent)
    check_each_sign_clears_by_its_action(agent)


@needs_real_clis
@pytest.mark.parametrize("harness", list_capable_harnesses("Channel"))
def test_messages_and_answers_with_the_channel_off(agent):
    agent.configure(channel=False)
    agent.start(asks_permission=True)

    check_typed_messages_are_literal_or_refused(agent)
    check_allow_applies_only_to_the_request_that_was_shown(agent)
    check_send_answer_and_interrupt(agent.oko, agent.model, has_channel=False)


@needs_real_clis
@pytest.mark.parametrize("harness", list_capable_harnesses("Trust dialog"))
def test_a_trust_dialog_fails_the_start_and_leaves_the_terminal_ranked(agent):
    oko, directory = agent.oko, agent.oko.home / "untrusted"
    subprocess.run(["git", "init", "-q", directory], env=oko.env, check=True)
    agent.clis.merge_settings({f"untrusted/{name}": {} for name in agent.profile.files_that_need_trust})

    refusal = oko.run_expecting_error(
        *("sessions", "start", "--harness", agent.harness, "--name", "a", "--cwd", directory),
        *("--text", "Hi.", "--", *agent.clis.get_arguments(agent.harness)),
    )

    assert "stopped at a start-up dialog" in refusal
    assert re.search(r"version is \D*\d+\.\d+", refusal)
    assert "trust" in refusal.lower()
    assert oko.register_for_cleanup(oko.get_terminal("a"))["state"] == "dialog"
    assert oko.wait_for_sign("a", "waiting on a dialog")["action"].startswith("Trust that directory")
    if agent.profile.exits_without_trust:
        assert "has no session yet" in oko.run_expecting_error("answer", "a", "deny", "--text", "No.")

    oko.get_output("answer", "a", "deny")

    oko.wait_for_state("a", "ended" if agent.profile.exits_without_trust else "idle")


def deny_dialog(agent):
    request = agent.run_command("answer", "deny")["dialog"]
    agent.wait_until_idle()
    return request


def check_dialog_refuses_a_send_and_is_ranked_first(agent):
    oko, path = agent.oko, agent.oko.project / "approved"
    agent.start_turn("TOUCH", Step(shell="touch approved", approval=True), Step(say="Touched."))
    oko.wait_for_state("a", "dialog")

    row = oko.send_expecting_failure("a", "yes 1 y")

    assert row["delivery"] == "refused"
    assert "permission dialog" in row["cause"]
    ranked_agents = oko.get_json("sessions", "attention")["agents"]
    assert [ranked_agent["name"] for ranked_agent in ranked_agents] == ["a", "idler"]
    assert ranked_agents[0]["signs"][0]["sign"] == "waiting on a dialog"
    assert not path.exists()

    assert "touch approved" in oko.get_output("sessions", "answer", "a", "allow")
    oko.wait_for_screen("a", "Touched.")
    agent.wait_until_idle()

    path.unlink()  # the approval covered only one call
    oko.send("a", "TOUCH it again")
    oko.wait_for_state("a", "dialog")
    deny_dialog(agent)
    assert not path.exists()


def check_allow_applies_only_to_the_request_that_was_shown(agent):
    oko, call = agent.oko, {"shell": "echo ran >> runs; touch twice", "approval": True}
    agent.start_turn("TWICE", Step(**call), Step(**call, gate=(gate := Gate())))
    first_answer_args = wait_for_answer_command(oko)
    agent.press_keys(agent.profile.next_option_key)  # selects a broader approval, or a denial

    oko.get_output(*first_answer_args)
    gate.wait_until_reached()
    gate.open()
    # The published state may still be that of the first dialog.
    poll_until(lambda: wait_for_answer_command(oko) != first_answer_args, "the second dialog")

    assert "now shows another dialog" in oko.run_expecting_error(*first_answer_args)
    deny_dialog(agent)
    assert (oko.project / "runs").read_text() == "ran\n"


def check_tall_command_is_shown_in_full(agent):
    command = "\n".join(["touch the-head", *(f"echo {number}" for number in range(70))])
    agent.start_turn("TALL", Step(shell=command, approval=True))
    agent.oko.wait_for_state("a", "dialog")
    poll_until(lambda: "`touch the-head" in str(agent.oko.get_signs("a")), "the call to be in its transcript")

    assert command in agent.oko.get_output("sessions", "answer", "a", "deny")
    agent.wait_until_idle()


def check_dialog_can_be_answered_immediately(agent):
    agent.start_turn("QUICK", Step(shell="touch quick", approval=True, gate=(gate := Gate())))
    with agent.oko.open_feed() as feed:
        gate.open()
        feed.wait_until(lambda event: event.get("state") == "dialog")
        agent.oko.call("sessions.answer", id="a", decision="allow")

    poll_until((agent.oko.project / "quick").exists, "the call to run")
    agent.wait_until_idle()


def check_question_is_a_dialog_that_no_send_answers(agent):
    oko = agent.oko
    agent.start_turn("CHOOSE", Step(ask="Which colour?"))
    oko.wait_for_state("a", "dialog")

    assert "question dialog" in oko.send_expecting_failure("a", "Red")["cause"]
    redirects = [oko.send("a", "Red", "--now")] if agent.has_capability("Redirect") else []
    assert "no choice that means only" in oko.run_expecting_error("sessions", "answer", "a", "allow")
    assert "Which colour?" in oko.get_output("sessions", "answer", "a", "deny")
    for row in redirects:
        oko.wait_for_delivery(row["message"], "submitted")
    agent.wait_until_idle()


def check_agent_continues_without_the_service(agent):
    oko, gates = agent.oko, [Gate(), Gate()]
    agent.start_turn(
        "ALONE", Step(shell="touch alone", approval=True, gate=gates[0]), Step(say="Ran.", gate=gates[1])
    )
    gates[0].wait_until_reached()
    oko.kill()
    gates[0].open()
    oko.get_output("up")
    command = wait_for_answer_command(oko)

    oko.get_output("down")
    oko.get_output("up")
    oko.get_output(*command)

    gates[1].wait_until_reached()
    assert (oko.project / "alone").exists()
    assert oko.get_terminal("a")["channel"] == agent.has_channel
    gates[1].open()
    agent.wait_until_idle()


def check_each_sign_clears_by_its_action(agent):
    """Leaves the agent working."""
    oko = agent.oko
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 1, "ceiling": 2}})
    agent.model.set_script("Continue with", Step(say="On it.", gate=(gate := Gate())))

    agent.start_turn("HANG", Step(shell="touch made && tail -f /dev/null", approval=True))
    wait_for_evidence(oko, "a", "waiting on a dialog", "with the call")
    assert_action_clears_sign(oko, "a", "waiting on a dialog")
    assert "tail -f /dev/null" in oko.wait_for_sign("a", "stalled call")["evidence"]
    assert_action_clears_sign(oko, "a", "stalled call")
    agent.start_turn("BREAK", Step(status=400))
    assert "scripted failure 400" in oko.wait_for_sign("a", "provider failure")["evidence"]
    assert_action_clears_sign(oko, "a", "provider failure")
    oko.get_output("sessions", "role", "set", "a", "executor", "--supervisor", "lead", "--by", "operator")
    oko.send("a", "Fix the parser.", "--defect", "new")
    assert_action_clears_sign(oko, "a", "stopped with open work")
    gate.wait_until_reached()
