"""What is particular to OpenCode: its kinds of answers, and its rules outside Oko."""

import json

import pytest

from oko.io.system.agent_process import LocalProcess
from tests.support.clis.profile import QUESTION_OPTIONS
from tests.support.external_cli import ExternalCli
from tests.support.ledger.ledgers import Ledger
from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.timeout(600)


@needs_real_clis
def test_answers_and_reasons_reach_the_model(oko, clis, model):
    questions = [
        {"question": text, "header": text, "options": QUESTION_OPTIONS, "multiple": text == "Both?"}
        for text in ("One?", "Both?", "Other?")
    ]
    path = oko.project / "new.txt"
    model.set_script(
        "ASK", Step(tool=("question", {"questions": questions})), Step(write=str(path)), Step(say="Ended.")
    )
    oko.start("a", "--text", "ASK", harness="opencode", asks_permission=True)
    oko.wait_for_state("a", "dialog")

    oko.get_output("answer", "a", "--option", "2", "--option", "1,2", "--text", "Green")
    oko.wait_for_screen("a", "Permission required")
    oko.wait_for_state("a", "dialog")
    request = oko.get_output("answer", "a", "deny", "--text", "Not that file.")

    assert (str(path) in request, "+written" in request, path.exists()) == (True, True, False)
    oko.wait_for_screen("a", "Ended.")
    body = json.dumps(model.requests[-1].body).replace('\\"', "")
    assert [
        text
        for text in ("One?=Blue", "Both?=Red, Blue", "Other?=Green", "Not that file.")
        if text not in body
    ] == []


@needs_real_clis
def test_a_session_outside_oko_gets_the_rules_and_marks_its_prompts(oko, clis, model):
    Ledger(oko).create_rule("Always sign the release.")
    oko.get_output("hooks", "install", "--harness", "opencode")

    with ExternalCli(clis, "opencode", "Hello there.") as cli:
        cli.wait_until(lambda: model.requests)
        process = LocalProcess(cli.child.pid, "", "", clis.env)
        binding = cli.wait_until(lambda: cli.driver.find_binding(process))

    assert json.dumps(model.requests[0].body).count("Always sign the release.") == 1
    messages = oko.get_json("sessions", "messages", binding.session, "--kind", "user")["messages"]
    assert [(message["text"], message["from"]) for message in messages] == [("Hello there.", "operator")]
