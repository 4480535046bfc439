"""What is particular to Gemini CLI."""

import json

import pytest

from tests.support.clis.profile import QUESTION_OPTIONS
from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.timeout(600)

CHOICE = {"question": "Colour?", "header": "Colour", "type": "choice", "options": QUESTION_OPTIONS}


@needs_real_clis
def test_answers_and_a_session_that_is_resumed_from_its_menu(oko, clis, model):
    first_session = oko.start("a", harness="gemini", asks_permission=True)["session"]

    check_each_kind_of_question_is_answered(oko, model)
    check_plan_is_approved(oko, model, first_session)

    oko.get_output("sessions", "command", "a", "/clear")
    oko.wait_until(lambda: oko.get_terminal("a")["session"] != first_session)
    oko.get_output("sessions", "command", "a", "/resume")
    oko.wait_for_screen("a", "FORM")
    assert oko.send_expecting_failure("a", "Not in a menu.")["delivery"] == "refused"
    oko.get_output("sessions", "keys", "a", "enter")
    oko.wait_until(lambda: oko.get_terminal("a")["session"] == first_session)
    oko.wait_until_idle("a")
    oko.deliver_message("a", "Back again.")
    assert clis.read_operator_texts("gemini", first_session)[-1] == "Back again."


def check_each_kind_of_question_is_answered(oko, model):
    questions_and_answers = [
        (CHOICE, ("--option", "2")),
        (CHOICE | {"question": "Shade?"}, ("--text", "1 teal")),
        (CHOICE | {"question": "Mix?", "multiSelect": True}, ("--option", "1,2")),
        ({"question": "Name?", "header": "Name", "type": "text"}, ("--text", "Ada")),
    ]
    questions = [question for question, _ in questions_and_answers]
    model.set_script("FORM", Step(tool=("ask_user", {"questions": questions})), Step(say="Noted."))
    oko.send("a", "FORM")

    for question, arguments in questions_and_answers:
        oko.wait_for_screen("a", question["question"])
        oko.get_output("answer", "a", *arguments)
    oko.wait_for_screen("a", "Review your answers")
    oko.get_output("answer", "a", "allow")

    oko.wait_for_screen("a", "Noted.")
    oko.wait_until_idle("a")
    response = model.requests[-1].body["contents"][-1]["parts"][0]["functionResponse"]["response"]
    assert list(json.loads(response["output"])["answers"].values()) == ["Blue", "1 teal", "Red, Blue", "Ada"]


def check_plan_is_approved(oko, model, session):
    (plans_directory := oko.home / f".gemini/tmp/project/{session}/plans").mkdir(parents=True, exist_ok=True)
    (plans_directory / "plan.md").write_text("Rename the parser.")
    model.set_script("PLAN", Step(tool=("exit_plan_mode", {"plan_filename": "plan.md"})), Step(say="Begun."))
    oko.get_output("sessions", "command", "a", "/plan")
    oko.wait_until_idle("a")
    oko.send("a", "PLAN it")
    oko.wait_for_screen("a", "manually accept edits")

    assert "Rename the parser." in oko.get_output("answer", "a", "allow")

    oko.wait_for_screen("a", "Begun.")
    oko.wait_until_idle("a")


@needs_real_clis
@pytest.mark.timeouts(done=100)
def test_a_task_waits_for_trust_and_then_runs_done_without_approval(oko, clis, model, project):
    (oko.home / ".gemini/trustedFolders.json").write_text("{}")
    project.trust_settings(verify="true")
    commit_step = Step(shell="git commit --allow-empty -m Fix")
    model.set_script("PASSING", commit_step, Step(shell="oko done"))
    env = {"PATH": clis.env["PATH"], "CI": "true"}
    oko.run("new", "PASSING", "--harness", "gemini", "--name", "a", env=env)
    oko.register_for_cleanup(oko.get_terminal("a"))

    assert "Do you trust" in oko.get_output("answer", "a", "allow")
    oko.wait_for_screen("a", "Allow execution of")
    assert "git commit" in oko.get_output("answer", "a", "allow")

    oko.wait_until(lambda: oko.get_json("defects", "show", "D1")["state"] == "repaired")
