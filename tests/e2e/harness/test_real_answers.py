"""Every kind of answer on each real CLI, checked against what the scripted model receives."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.model_server import Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

DENIAL_REASON = "Use the Makefile instead."
PLAN_FEEDBACK = "Measure twice."
FORM_HTML = """<form><p>Two things.</p>
<fieldset><legend>Toppings?</legend>
<label><input type="checkbox" name="toppings" value="ham"> Ham</label>
<label><input type="checkbox" name="toppings" value="egg"> Egg</label>
<label><input type="checkbox" name="toppings" value="leek"> Leek</label></fieldset>
<label>Name? <input type="text" name="name"></label></form>"""
PI_SELECT_EXTENSION = """\
export default function (pi) {
  pi.on("tool_call", async (call, context) => {
    if (call.input.command === "choose") {
      const choice = await context.ui.select("Topping?", ["Ham", "Egg", "Leek"]);
      return { block: true, reason: `Chosen: ${choice}` };
    }
    const isAllowed = await context.ui.confirm("Allow?", call.input.command);
    return isAllowed ? undefined : { block: true, reason: "Denied" };
  });
}
"""


def build_question(text, *labels, **fields):
    options = [{"label": label, "description": f"With {label}"} for label in labels]
    return {"question": text, "header": "Choice", "options": options, **fields}


def answer_dialog(oko, expected_text, *arguments):
    """Waits for the dialog whose request contains `expected_text`, answers it, and returns the request."""

    def has_dialog():
        return expected_text in oko.get_signs("a").get("waiting on a dialog", {}).get("evidence", "")

    oko.wait_until(has_dialog, f"a dialog with {expected_text}")
    return oko.get_json("answer", "a", *arguments)["dialog"]


def wait_for_model_input(model, text):
    encoded_text = json.dumps(text)[1:-1]
    poll_until(
        lambda: any(encoded_text in json.dumps(request.body) for request in model.requests),
        f"the model to receive {text}",
    )


def start_and_trust(oko, clis, harness, *arguments):
    """Returns the agent's directory, a repository that its CLI did not trust."""
    (directory := oko.home / "parent/untrusted").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", directory], env=oko.env, check=True)
    (directory / ".pi").mkdir()
    (directory / ".pi/settings.json").write_text("{}")
    refusal = oko.run_expecting_error(
        *("sessions", "start", "--harness", harness, "--name", "a", "--cwd", directory, "--"),
        *(arguments or clis.get_arguments(harness, asks_permission=True)),
        env={"ENABLE_TOOL_SEARCH": "false"},
    )
    oko.register_for_cleanup(oko.get_terminal("a"))
    assert "`oko sessions answer a allow|deny`" in refusal
    if harness == "pi":
        oko.get_output("sessions", "keys", "a", "down")
        oko.wait_for_screen("a", "→ Trust parent")
    assert str(directory) in answer_dialog(oko, "a start-up dialog", "allow")
    oko.wait_until(lambda: oko.get_terminal("a")["session"], "a session")
    oko.wait_until_idle("a")
    return directory


def start_turn(oko, model, keyword, *steps):
    oko.wait_until_idle("a")
    model.set_script(keyword, *steps)
    oko.send("a", f"{keyword} now")


def enter_plan_mode(oko):
    """`sessions command` returns once the output pauses, which may precede the change of mode."""
    oko.wait_until_idle("a")
    assert "Plan mode" not in oko.get_screen("a")
    oko.get_output("sessions", "command", "a", "/plan")
    oko.wait_for_screen("a", "Plan mode")


def deny_command_with_reason(oko, model, directory):
    start_turn(oko, model, "TOUCH", Step(shell="touch denied", approval=True))
    answer_dialog(oko, "touch denied", "deny", "--text", DENIAL_REASON)
    wait_for_model_input(model, DENIAL_REASON)
    assert not (directory / "denied").exists()


@needs_real_clis
def test_claude_receives_every_kind_of_answer(oko, clis, model):
    directory = start_and_trust(oko, clis, "claude", "--permission-mode=acceptEdits")
    # The dialogs of the command and the write below show that an approval does not restore `acceptEdits`.
    oko.get_output("sessions", "command", "a", "/plan")
    plan_call = ("ExitPlanMode", {})
    steps = (
        Step(shell="ls"),
        Step(tool=plan_call, gate=(gate := Gate())),
        Step(tool=plan_call, gate=(second_gate := Gate())),
    )
    start_turn(oko, model, "PLAN", *steps)
    gate.wait_until_reached()
    plan_path = Path(re.search(r"/[\w/.-]+/plans/[\w-]+\.md", str(model.requests[-1].body))[0])
    plan_path.parent.mkdir(exist_ok=True)
    plan_path.write_text("First measure.")
    gate.open()
    answer_dialog(oko, "First measure.", "deny", "--text", PLAN_FEEDBACK)
    wait_for_model_input(model, PLAN_FEEDBACK)
    plan_path.write_text("Second attempt.")
    second_gate.open()
    answer_dialog(oko, "Second attempt.", "allow")
    wait_for_model_input(model, "approved your plan")

    questions = [
        build_question("Toppings?", "Ham", "Egg", "Leek", multiSelect=True),
        build_question("Name?", "Al", "Bo", multiSelect=False),
    ]
    start_turn(oko, model, "CHOOSE", Step(tool=("AskUserQuestion", {"questions": questions})))
    answer_dialog(oko, "Toppings?", "--option", "1,3", "--text", "Zoë")
    wait_for_model_input(model, '"Toppings?"="Ham, Leek", "Name?"="Zoë"')

    deny_command_with_reason(oko, model, directory)

    start_turn(oko, model, "WRITE", Step(write=str(directory / "new.txt")))
    assert f"+++ {directory}/new.txt\n@@ -0,0 +1 @@\n+written" in answer_dialog(oko, "+written", "allow")
    poll_until((directory / "new.txt").exists, "the file")


@needs_real_clis
def test_codex_receives_every_kind_of_answer(oko, clis, model):
    directory = start_and_trust(oko, clis, "codex")
    deny_command_with_reason(oko, model, directory)

    questions = [
        build_question("Topping?", "Ham", "Egg", id="topping"),
        build_question("Name?", "Al", "Bo", id="name"),
    ]
    start_turn(oko, model, "CHOOSE", Step(tool=("request_user_input", {"questions": questions})))
    answer_dialog(oko, "Topping?", "--option", "2", "--text", "Cy")
    wait_for_model_input(model, '"topping":{"answers":["Egg"]}')
    wait_for_model_input(model, '"name":{"answers":["Cy"]}')

    enter_plan_mode(oko)
    long_plan = "\n".join(f"- Step {number}." for number in range(60))
    model.set_script(PLAN_FEEDBACK, Step(say="<proposed_plan>\nSecond attempt.\n</proposed_plan>"))
    start_turn(oko, model, "PLAN", Step(say=f"Here.\n<proposed_plan>\n{long_plan}\n</proposed_plan>"))
    assert long_plan in answer_dialog(oko, "Step 0.", "deny", "--text", PLAN_FEEDBACK)
    answer_dialog(oko, "plan? Second attempt.", "allow")
    model.wait_for_request("Implement the plan")


@needs_real_clis
def test_omp_receives_every_kind_of_answer(oko, clis, model):
    oko.start("a", harness="omp", asks_permission=True)
    deny_command_with_reason(oko, model, oko.project)

    start_turn(oko, model, "CHOOSE", Step(tool=("_ask", {"html": FORM_HTML, "i": "Scripted"})))
    request = answer_dialog(oko, "Toppings?", "--option", "1,3", "--text", "Zoë")
    assert request == "Two things.\nToppings? (one or more)\n1. Ham\n2. Egg\n3. Leek\nName?"
    wait_for_model_input(
        model, json.dumps({"toppings": ["ham", "leek"], "name": "Zoë"}, indent=2, ensure_ascii=False)
    )

    def build_plan_steps(content):
        write_call = ("_write", {"path": "local://demo-plan.md", "content": content, "i": "Scripted"})
        return Step(tool=write_call), Step(shell="propose demo")

    enter_plan_mode(oko)
    model.set_script(PLAN_FEEDBACK, *build_plan_steps("Second attempt."))
    start_turn(oko, model, "PLAN", *build_plan_steps("First measure."))
    answer_dialog(oko, "demo: First measure.", "deny", "--text", PLAN_FEEDBACK)
    answer_dialog(oko, "demo: Second attempt.", "allow")
    wait_for_model_input(model, "Plan approved")


@needs_real_clis
def test_pi_receives_every_kind_of_answer(oko, clis, model):
    (oko.home / "confirm.js").write_text(PI_SELECT_EXTENSION)
    directory = start_and_trust(oko, clis, "pi")
    assert json.loads((oko.home / ".pi/agent/trust.json").read_text()) == {str(directory): True}
    deny_command_with_reason(oko, model, directory)

    start_turn(oko, model, "CHOOSE", Step(shell="choose"))
    oko.wait_for_screen("a", "→ Ham")
    assert "takes an --option, not --text" in oko.run_expecting_error("answer", "a", "--text", "Tofu")
    answer_dialog(oko, "2. Egg", "--option", "2")
    wait_for_model_input(model, "Chosen: Egg")
