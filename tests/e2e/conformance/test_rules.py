"""An operator's rule from one session reaches the model in another."""

import json
import subprocess

import pytest

from tests.support.ledger.ledgers import SPECIAL_CHARACTER_RULE, Ledger
from tests.support.model_server import Step
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.timeout(600)

RULE_TEXT = SPECIAL_CHARACTER_RULE.replace("\t", "")  # not every CLI keeps a typed tab


def count_occurrences(request, text):
    return json.dumps(request.body).count(json.dumps(text)[1:-1])


def get_turn_request(agent, text):
    agent.run_turn(text)
    return agent.model.wait_for_request(text)


@needs_real_clis
def test_a_rule_reaches_another_session_its_sub_agent_and_its_compacted_history(agent):
    agent.oko.get_output("hooks", "install", "--harness", agent.harness)

    check_session_records_a_rule_with_the_command_from_the_hook(agent)

    session = agent.profile.start_with_new_hooks(agent.oko, "a")["session"]
    assert count_occurrences(get_turn_request(agent, "Hello there."), RULE_TEXT) == 1
    check_rules_are_reloaded_after_a_compaction(agent, session)
    if agent.has_capability("Rules in sub-agents"):
        agent.start_turn("SPLIT", Step(delegate="Count the files."))
        assert count_occurrences(agent.model.wait_for_request("Count the files."), RULE_TEXT) == 1


def check_session_records_a_rule_with_the_command_from_the_hook(agent):
    """Oko has no model set, so the session must record it. Ends the agent."""
    session = agent.profile.start_with_new_hooks(agent.oko, "a")["session"]
    command = f"{OKO_PATH} tasks kind {session} last rule --by {session} --sweep"
    agent.model.set_script("Never skip", Step(shell=command))

    assert count_occurrences(get_turn_request(agent, RULE_TEXT), command) == 1

    rules = poll_until(Ledger(agent.oko).list_rules, "the rule")
    assert [(rule["text"].strip(), rule["reader"]) for rule in rules] == [(RULE_TEXT, session)]
    agent.run_command("end")
    agent.model.set_script("Never skip")  # a CLI may pass the rules as a user's text


def check_rules_are_reloaded_after_a_compaction(agent, session):
    oko, new_rule = agent.oko, "Always sign the release."
    # Some CLIs compact only a history above a minimum length.
    agent.model.set_script("FILL", Step(say=" ".join(f"word{index}" for index in range(15_000))))
    for text in ("FILL one", "FILL two", "Go on."):
        agent.run_turn(text)
    Ledger(oko).create_rule(new_rule)
    agent.run_command("command", agent.profile.compact_command)
    poll_until(lambda: agent.profile.has_compacted(oko.home, session), "the compaction")
    oko.wait_for_state("a", "idle")

    request = get_turn_request(agent, "After the compaction.")

    assert [count_occurrences(request, rule) for rule in (RULE_TEXT, new_rule)] == [1, 1]
    assert [message["text"].strip() for message in Ledger(oko).get_task_map(session)] == [
        *("Hello there.", "FILL one", "FILL two", "Go on."),  # a compaction's copy is no new message
        "After the compaction.",
    ]


@needs_real_clis
def test_every_part_of_the_hook_context_reaches_the_model_intact(agent):
    oko = agent.oko
    texts = (f"Never {index} {'日本語の規則🚀' * 750} end" for index in range(8))
    transcript = Ledger(oko).create_session(*texts)
    oko.get_output("up")
    for number in range(1, 9):
        oko.call("tasks.kind", session=transcript.session, number=number, kind="rule")
    oko.get_output("hooks", "install")
    session = agent.profile.start_with_new_hooks(oko, "a")["session"]

    request = get_turn_request(agent, "Hello there.")

    caller = {"harness": agent.harness, "session": session, "cwd": str(oko.project), "program": str(OKO_PATH)}
    parts = list(filter(None, (oko.call("hooks.run", **caller, part=part)["text"] for part in range(1, 5))))
    assert bool(parts[1:]) == agent.profile.splits_hook_context
    assert parts
    assert [count_occurrences(request, part.strip()) for part in parts] == [1] * len(parts)


@needs_real_clis
def test_the_prompt_of_a_headless_run_cannot_become_a_rule(agent):
    oko = agent.oko
    if agent.profile.marks_headless_by_hook:
        oko.get_output("hooks", "install", "--harness", agent.harness)
    env = agent.clis.env | {"CLAUDE_CODE_ENTRYPOINT": "cli"}  # as in the shell of a session that delegates
    command = [agent.harness, *agent.profile.headless_arguments, "Never test."]
    subprocess.run(command, env=env, cwd=oko.project, input=b"", check=True)
    (row,) = oko.get_json("sessions", "agents")["sessions"]

    assert "headless run" in oko.run_expecting_error("tasks", "kind", row["session"], 1, "rule")
    report = oko.get_json("tasks", "sweep", "--all")
    assert (report["sessions"], report["stored"]) == (1, 0)
