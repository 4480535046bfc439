"""Sessions that the user starts outside Oko, in a plain PTY."""

import json
import sys

import pytest

from tests.support.attention.fixtures import find_stall_with_output
from tests.support.capabilities import list_capable_harnesses
from tests.support.external_cli import ESCAPE_KEY, RETURN_KEY, ExternalCli, get_signs, get_states
from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis
from tests.support.service.detached_jobs import DETACH_COMMAND, Job

pytestmark = pytest.mark.timeout(600)

DIALOG_SIGN = "waiting on a dialog"
BLOCKING_COMMAND = "touch started && until [ -e enough ]; do sleep 0.2; done"
PRINTING_COMMAND = "touch printing && for i in $(seq 600); do echo $i; sleep 0.2; done"


@needs_real_clis
@pytest.mark.parametrize("harness", list_capable_harnesses("Dialogs outside Oko"))
def test_dialogs_and_calls(agent):
    if agent.profile.reports_dialogs_by_hook:
        agent.oko.get_output("hooks", "install", "--harness", agent.harness)
    agent.model.set_script("BUILD", Step(shell=BLOCKING_COMMAND, approval=True))

    with ExternalCli(agent.clis, agent.harness, "BUILD") as cli:
        check_dialog_clears_when_it_is_denied(agent.oko, cli)
        check_dialog_is_reported_with_and_without_a_service(agent.oko, cli)
        agent.oko.get_output("up")
        if agent.has_capability("Question"):
            check_question_is_a_dialog_until_it_is_dismissed(agent, cli)
        check_dialog_clears_when_its_process_is_killed(agent.oko, cli)


@needs_real_clis
@pytest.mark.parametrize("harness", list_capable_harnesses("Call output outside Oko"))
def test_a_call_with_continuous_output_stalls_only_at_the_ceiling(agent):
    oko = agent.oko
    if agent.profile.reports_dialogs_by_hook:
        oko.get_output("hooks", "install", "--harness", agent.harness)
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 8, "ceiling": 10}})
    agent.model.set_script("BUILD", Step(shell=PRINTING_COMMAND))
    oko.get_output("up")

    with ExternalCli(agent.clis, agent.harness, "BUILD", asks_permission=False) as cli:
        if sys.platform in agent.profile.outside_call_output_platforms:
            cli.wait_until(lambda: find_stall_with_output(oko))
        evidence = cli.wait_until(lambda: get_signs(oko).get("stalled call"))["evidence"]

    has_output = "past the maximum threshold of 10 s; its output last grew" in evidence
    assert has_output == (sys.platform in agent.profile.outside_call_output_platforms)


@needs_real_clis
def test_identity_and_take_over_without_hooks(agent):
    oko = agent.oko
    oko.start("other")
    job = Job(oko, "sessions", "end", "other")
    command = f"{DETACH_COMMAND} {job.command}"
    agent.model.set_script("DETACH", Step(shell=command), Step(say="Detached."))

    with ExternalCli(agent.clis, agent.harness, asks_permission=False) as cli:
        cli.send("DETACH a job")
        cli.wait_until(agent.read_texts)
        cli.wait_until_displayed("Detached.")
        assert "may not drive other" in job.run()

        check_session_is_resumed_only_with_take_over(agent, cli)


def check_dialog_clears_when_it_is_denied(oko, cli):
    cli.wait_until(cli.shows_permission_dialog)  # `get_states` would delay the replies to its queries
    cli.wait_until(lambda: get_states(oko) == ["dialog"])
    assert DIALOG_SIGN in get_signs(oko)

    cli.answer_permission_dialog(ESCAPE_KEY)

    cli.wait_until(lambda: get_states(oko) == ["idle"])
    assert get_signs(oko) == {}


def check_dialog_is_reported_with_and_without_a_service(oko, cli):
    cli.send("BUILD again")
    cli.wait_until(cli.shows_permission_dialog)
    cli.wait_until(lambda: get_states(oko) == ["dialog"])
    cli.wait_until(lambda: BLOCKING_COMMAND in get_signs(oko)[DIALOG_SIGN]["evidence"])
    assert not (oko.state / "oko.sock").exists()

    oko.get_output("up")
    assert get_states(oko) == ["dialog"]
    assert "a permission dialog" in (sign := get_signs(oko)[DIALOG_SIGN])["evidence"]
    assert BLOCKING_COMMAND in oko.get_output(*sign["command"].split()[1:])
    assert not (oko.project / "started").exists()
    with oko.open_feed() as feed:
        assert [row["state"] for row in feed.snapshot["agents"]] == ["dialog"]
        cli.answer_permission_dialog(RETURN_KEY)
        feed.wait_until(lambda event: event.get("state") == "working")
    cli.wait_until(lambda: DIALOG_SIGN not in get_signs(oko))

    oko.get_output("down")
    assert get_states(oko) == ["working"]
    (oko.project / "enough").touch()
    cli.wait_until(lambda: get_states(oko) == ["idle"])


def check_question_is_a_dialog_until_it_is_dismissed(agent, cli):
    agent.model.set_script("PAINT", Step(ask="Which colour?"))
    cli.send("PAINT")
    cli.wait_until_displayed("Which colour?")

    assert "a question dialog" in cli.wait_until(lambda: get_signs(agent.oko).get(DIALOG_SIGN))["evidence"]

    cli.press_until(ESCAPE_KEY, lambda: get_states(agent.oko) != ["dialog"])
    cli.wait_until(lambda: get_states(agent.oko) == ["idle"])


def check_dialog_clears_when_its_process_is_killed(oko, cli):
    with oko.open_feed() as feed:
        cli.send("BUILD once more")
        cli.wait_until(cli.shows_permission_dialog)
        cli.wait_until(lambda: DIALOG_SIGN in get_signs(oko))
        feed.wait_until(lambda event: event.get("state") == "dialog")

        cli.kill()

        feed.wait_until(lambda event: event.get("state") == "ended")
    oko.wait_until(lambda: get_signs(oko) == {}, "the sign to clear")


def check_session_is_resumed_only_with_take_over(agent, cli):
    oko = agent.oko
    rows = oko.get_json("sessions", "agents")["sessions"]
    (session,) = [row["session"] for row in rows if row["harness"] == agent.harness]
    descriptions = [f"process {pid}, outside Oko" for pid in cli.process.list_process_tree()]

    refusal = oko.run_expecting_error("sessions", "resume", session)
    cause = oko.send_expecting_failure(session, "Hello.")["cause"]

    for message in (refusal, cause):
        assert any(description in message for description in descriptions)
        assert f"oko sessions resume {session}" in message
    assert cli.child.poll() is None

    arguments = agent.clis.get_arguments(agent.harness)
    take_over = oko.spawn("sessions", "resume", session, "--take-over", "--json", "--", *arguments)

    cli.wait_for_exit()
    assert oko.register_for_cleanup(json.loads(take_over.communicate()[0]))["session"] == session
    oko.deliver_message(session, "From Oko.")
    assert agent.read_texts() == ["DETACH a job", "From Oko."]
