"""The terminal UI, with real keys in a PTY, against each real CLI."""

import json
import re
from pathlib import Path

from tests.e2e.harness.test_real_answers import PI_SELECT_EXTENSION, enter_plan_mode
from tests.support.model_server import Gate, Step
from tests.support.real_clis import needs_real_clis
from tests.support.tui.pty_ui import DETACH_KEY, PtyUi

DENIAL_REASON = "Use another file."
ALLOWED_STEP, DENIED_STEP = (
    Step(shell=f"python3 -c \"open('{name}', 'w')\"", approval=True) for name in ("allowed", "denied")
)
OMP_FORM = """<form><fieldset><legend>Which colour?</legend>
<label><input type="radio" name="colour" value="red">Red</label>
<label><input type="radio" name="colour" value="blue">Blue</label></fieldset></form>"""


def wait_for_model_input(ui, model, text):
    encoded_text = json.dumps(text)[1:-1]
    ui.wait_until(lambda: any(encoded_text in json.dumps(request.body) for request in model.requests))


def answer_each_dialog_kind(ui, oko, model, option, expected_result):
    """Answers `ALLOWED_STEP`, a question whose second choice is `option`, and `DENIED_STEP`."""
    ui.answer_request("open('allowed'", "a allow", b"a")
    ui.answer_request(f"2 {option}", "1-9 choose", b"2")
    wait_for_model_input(ui, model, expected_result)
    ui.answer_request("open('denied'", "a allow", f"D{DENIAL_REASON}\r".encode())
    wait_for_model_input(ui, model, DENIAL_REASON)
    assert [(oko.project / name).exists() for name in ("allowed", "denied")] == [True, False]


def reply_and_attach(ui, model):
    model.set_script("AGAIN", Step(say="The reply arrived."))
    ui.wait_until_displayed("r reply")
    ui.write(b"rAGAIN please\r")
    ui.wait_until_all_displayed("submitted", "Finished", "The reply arrived.")

    ui.attach_selected("AGAIN please")
    ui.write(b"typed while attached")
    ui.wait_until_displayed("typed while attached")
    ui.write(DETACH_KEY)
    ui.wait_until_all_displayed("? keys", "typed while attached")  # now in the live screen


def start_in_plan_mode(oko, model, harness, *plan_steps):
    oko.start("a", harness=harness, asks_permission=True)
    enter_plan_mode(oko)
    model.set_script("PLAN", *plan_steps)
    oko.send("a", "PLAN it")


@needs_real_clis
def test_claude_is_driven_by_keys(oko, clis, model):
    arguments = ["--permission-mode=plan", "--settings", '{"permissions": {"ask": ["Bash(python3:*)"]}}']
    oko.start("a", harness="claude", args=arguments, env={"ENABLE_TOOL_SEARCH": "false"})
    plan_step = Step(tool=("ExitPlanMode", {}), gate=(gate := Gate()))
    model.set_script(
        "PLAN", Step(shell="ls"), plan_step, ALLOWED_STEP, Step(ask="Which colour?"), DENIED_STEP
    )
    oko.send("a", "PLAN it")
    gate.wait_until_reached()
    plan_path = Path(re.search(r"/[\w/.-]+/plans/[\w-]+\.md", str(model.requests[-1].body))[0])
    plan_path.parent.mkdir(exist_ok=True)
    plan_path.write_text("First measure.")
    gate.open()

    with PtyUi.run_oko(oko) as ui:
        ui.answer_request("First measure.", "a approve", b"a")
        answer_each_dialog_kind(ui, oko, model, "Blue", '="Blue"')
        reply_and_attach(ui, model)


@needs_real_clis
def test_codex_is_driven_by_keys(oko, clis, model):
    model.set_script("Implement the plan", ALLOWED_STEP, Step(ask="Which colour?"), DENIED_STEP)
    start_in_plan_mode(oko, model, "codex", Step(say="<proposed_plan>\nFirst measure.\n</proposed_plan>"))

    with PtyUi.run_oko(oko) as ui:
        ui.answer_request("First measure.", "a approve", b"a")
        answer_each_dialog_kind(ui, oko, model, "Blue", '"choice":{"answers":["Blue"]}')
        reply_and_attach(ui, model)


@needs_real_clis
def test_omp_is_driven_by_keys(oko, clis, model):
    question = Step(tool=("_ask", {"html": OMP_FORM, "i": "Scripted"}))
    model.set_script("Plan approved", ALLOWED_STEP, question)
    model.set_script(answer := '"colour": "blue"', DENIED_STEP)  # OMP sends an answer as a new message
    plan_file = {"path": "local://demo-plan.md", "content": "First measure.", "i": "Scripted"}
    start_in_plan_mode(oko, model, "omp", Step(tool=("_write", plan_file)), Step(shell="propose demo"))

    with PtyUi.run_oko(oko) as ui:
        ui.answer_request("First measure.", "a approve", b"a")
        answer_each_dialog_kind(ui, oko, model, "Blue", answer)
        reply_and_attach(ui, model)


@needs_real_clis
def test_pi_is_driven_by_keys(oko, clis, model):
    """pi has no plan mode."""
    (oko.home / "confirm.js").write_text(PI_SELECT_EXTENSION)
    oko.start("a", harness="pi", asks_permission=True)
    model.set_script("BEGIN", ALLOWED_STEP, Step(shell="choose"), DENIED_STEP)
    oko.send("a", "BEGIN now")

    with PtyUi.run_oko(oko) as ui:
        answer_each_dialog_kind(ui, oko, model, "Egg", "Chosen: Egg")
        reply_and_attach(ui, model)
