"""What is particular to Copilot CLI: its forms and plans, its `oko_done` tool, and its limit on a paste."""

import pytest

from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.timeout(600)

FORM_FIELDS = {
    "colour": {"type": "string", "title": "Colour?", "oneOf": [{"const": "c-red", "title": "Red"}]},
    "sides": {"type": "array", "items": {"type": "string", "enum": ["ham", "egg", "jam"]}},
    "hot": {"type": "boolean"},
    "count": {"type": "integer"},
}


def open_dialog(oko, model, keyword, step):
    model.set_script(keyword, step)
    oko.send("a", keyword)
    oko.wait_for_state("a", "dialog")


def answer_dialog(oko, *arguments):
    """Returns the request, and the result of the call that made it."""

    def list_results():
        return oko.get_json("sessions", "messages", "a", "--kind", "tool_result")["messages"]

    result_count = len(list_results())
    request = oko.get_json("sessions", "answer", "a", *arguments)["dialog"]
    results = oko.wait_until(lambda: list_results()[result_count:], "the call's result")
    oko.wait_until_idle("a")
    return request, results[-1]["text"]


@needs_real_clis
def test_forms_edits_paths_and_plans_are_answered(oko, clis, model):
    oko.register_for_cleanup(
        oko.get_json("sessions", "start", "--harness", "copilot", "--name", "a", "--", "--plan")
    )
    plan_step = Step(tool=("exit_plan_mode", {"summary": "Rewrite the lexer."}))
    open_dialog(oko, model, "PLAN", plan_step)
    request, result = answer_dialog(oko, "deny", "--text", "Too broad.")
    assert ("Rewrite the lexer." in request, "Too broad." in result) == (True, True)
    open_dialog(oko, model, "PLAN", plan_step)
    assert "not approved" not in answer_dialog(oko, "allow")[1]

    form = {"message": "Your order?", "requestedSchema": {"properties": FORM_FIELDS}}
    open_dialog(oko, model, "FORM", Step(tool=("ask_user", form)))
    options = ("--option", "1", "--option", "1,3", "--option", "2", "--text")
    assert "of type integer" in oko.run_expecting_error("sessions", "answer", "a", *options, "many")
    request, result = answer_dialog(oko, *options, "42")
    assert "Your order?" in request
    assert [value for value in ("c-red", "ham", "jam", "false", "42") if value not in result] == []

    open_dialog(oko, model, "EDIT", Step(write=str(oko.project / "new.txt")))
    assert "+written" in answer_dialog(oko, "allow")[0]
    assert (oko.project / "new.txt").read_text() == "written\n"

    (outside_path := oko.home / "outside.txt").write_text("OUTSIDE")
    for _ in range(2):  # its default choice would allow the path for the whole session
        open_dialog(oko, model, "READ", Step(shell=f"cat {outside_path}"))
        request, result = answer_dialog(oko, "allow")
        assert (f"cat {outside_path}" in request, "OUTSIDE" in result) == (True, True)


@needs_real_clis
def test_a_long_typed_task_arrives_whole_and_its_tool_needs_no_approval(oko, clis, model, project):
    oko.write("config.toml", "harness.copilot.channel = false")
    task = "\n".join(["FINISH", *(f"{number} " + "żółć " * 20 for number in range(200)), "The end."])
    commit = Step(shell="git commit -q --allow-empty -m Done")
    project.trust_settings(verify="true")
    model.set_script("FINISH", commit, Step(tool=("oko_done", {"text": "Done."})))

    arguments = ("--harness", "copilot", "--name", "a", "--", "--allow-tool=shell(git:*)")
    (agent,) = oko.get_json("new", task, *arguments, env={"PATH": clis.env["PATH"]})["agents"]

    oko.register_for_cleanup(agent)
    oko.wait_until(lambda: project.get_item(agent)["state"] == "repaired", "the item to be done")
    assert [task in text for text in clis.read_operator_texts("copilot")] == [True]
