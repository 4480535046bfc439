"""An executor that ends its own work raises a sign, and its supervisor receives one message."""

import os
import subprocess

import pytest

from tests.support.agent_shell import block_turn, run_command, start_command
from tests.support.attention.control import enable_control, list_planned_steps, wait_until_typed
from tests.support.oko import TIMEOUT_SECONDS, back_up_state, end, restore_state

REVIEW_SIGN = "work to review"
REPAIR_COMMAND = "oko defects repaired D1 --revision .@HEAD"


@pytest.fixture
def team(oko):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "First"]):
        subprocess.run(["git", *identity, *arguments], cwd=oko.project, env=oko.env, check=True)
    os.mkfifo(oko.project / "gate")
    return oko.start_team("ex")


def list_reports(oko):
    return [
        text for text in oko.read_demo_texts(oko.get_terminal("lead")["session"]) if "Review the work" in text
    ]


def wait_for_report(oko):
    report, *duplicate_reports = oko.wait_until(lambda: list_reports(oko), "the supervisor's report")
    assert duplicate_reports == []
    return report


@pytest.mark.parametrize("is_control_on", [False, True])
def test_an_idle_supervisor_receives_one_report_of_a_repair(oko, team, is_control_on):
    if is_control_on:
        enable_control(oko)
        wait_until_typed(oko, "handover")

    run_command(oko, "ex", REPAIR_COMMAND, "--defect", "new")

    assert "marked defect D1 as repaired" in wait_for_report(oko)
    assert oko.get_signs("ex").keys() == {REVIEW_SIGN}
    assert oko.call("sessions.deliveries", id="lead")["deliveries"][-1]["sender"] == team["ex"]["session"]
    assert "continuation" not in dict(list_planned_steps(oko))
    oko.kill()
    oko.get_output("up")
    assert oko.wait_for_sign("ex", REVIEW_SIGN)["command"] == "oko defects show D1"
    oko.get_output("defects", "close", "D1")
    assert oko.get_signs("ex") == {}
    assert len(list_reports(oko)) == 1


def test_a_supervisor_that_waits_during_its_turn_receives_the_sign_and_then_the_message(oko, team):
    get_result = start_command(
        oko, "lead", f"oko sessions wait ex --until attention --timeout {TIMEOUT_SECONDS}"
    )

    run_command(oko, "ex", REPAIR_COMMAND, "--defect", "new")

    assert f"{REVIEW_SIGN}: it marked defect D1 as repaired" in get_result()[1]
    assert "D1" in wait_for_report(oko)
    oko.wait_until_idle("ex")
    oko.send("ex", "Next.\nrun: cat gate", "--defect", "new")
    assert oko.get_signs("ex") == {}


@pytest.mark.parametrize("blocking_state", ["dialog", "ended", "killed while busy"])
def test_an_unavailable_supervisor_receives_the_report_later(oko, team, blocking_state):
    oko.send("lead", "ask: true" if blocking_state == "dialog" else "run: cat gate")
    oko.wait_for_state("lead", "dialog" if blocking_state == "dialog" else "working")
    if blocking_state == "ended":
        oko.get_output("sessions", "end", "lead")

    run_command(oko, "ex", REPAIR_COMMAND, "--defect", "new")
    assert REVIEW_SIGN in oko.get_signs("ex")
    if blocking_state == "killed while busy":
        end(team["lead"]["pid"])
        oko.wait_for_state("lead", "ended")
    oko.wait_until_idle("ex")
    oko.get_output("sessions", "command", "ex", "/clear")
    if blocking_state == "dialog":
        oko.get_output("sessions", "answer", "lead", "allow")
    else:
        oko.register_for_cleanup(oko.get_json("sessions", "resume", "lead"))

    assert "D1" in wait_for_report(oko)


def test_a_repair_starts_a_stopped_service(oko, team):
    get_result = start_command(oko, "ex", f"cat gate; {REPAIR_COMMAND}", "--defect", "new")
    oko.get_output("down")

    (oko.project / "gate").write_text("")

    assert get_result()[0] == 0
    assert (oko.state / "oko.sock").exists()
    assert "D1" in wait_for_report(oko)


@pytest.mark.parametrize(
    ("command", "expected_summary"),
    [
        ("assign D2 --nobody", "left defect D2 open, with no owner"),
        ("close D2", "marked defect D2 as closed"),
        ("withdraw D2 --reason SECRET", "marked defect D2 as withdrawn"),
    ],
)
def test_every_command_that_ends_an_owned_defect_is_reported(oko, team, command, expected_summary):
    own_defect = "oko defects record --title SECRET && oko defects assign D2 --owner ex"

    run_command(oko, "ex", f"{own_defect} && oko defects {command}", "--defect", "new")

    assert expected_summary in oko.get_signs("ex")[REVIEW_SIGN]["evidence"]
    report = wait_for_report(oko)
    assert expected_summary in report
    assert "SECRET" not in report


@pytest.mark.parametrize("command", ["state {} 1 done", "kind {0} 1 question --by {0}"])
def test_an_executor_that_ends_its_task_is_reported(oko, command):
    oko.start("lead", "--role", "supervisor")
    session = oko.start("ex", "--text", "Build the parser.")["session"]
    oko.wait_until_idle("ex")
    oko.get_output("tasks", "kind", session, 1, "order", "--by", session)
    oko.call("sessions.role_set", id="ex", role="executor", supervisor="lead")

    run_command(oko, "ex", f"oko tasks {command.format(session)}", "--defect", "new")

    assert REVIEW_SIGN in oko.get_signs("ex")
    assert "ended task 1" in wait_for_report(oko)


def test_a_repair_by_the_operator_sends_no_message(oko, team):
    oko.send("ex", "Go.", "--defect", "new")
    oko.wait_until_idle("ex")

    oko.get_output(*REPAIR_COMMAND.split()[1:])

    assert oko.get_signs("ex") == {}
    assert oko.call("sessions.deliveries", id="lead")["deliveries"] == []


def test_a_restored_state_directory_does_not_repeat_a_report(oko, team):
    end_turn = block_turn(oko, "lead")
    run_command(oko, "ex", REPAIR_COMMAND, "--defect", "new")
    backup = back_up_state(oko)
    end_turn()
    wait_for_report(oko)

    restore_state(oko, backup)

    run_command(oko, "ex", "oko defects repaired D2 --revision .@HEAD", "--defect", "new")
    oko.wait_until(lambda: any("D2" in text for text in list_reports(oko)))
    assert len(list_reports(oko)) == 2
