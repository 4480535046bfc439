"""A sign's action is always one that the caller is authorized to run."""

import json
import os

import pytest

from tests.support.agent_shell import run_command, run_json_command, start_command
from tests.support.attention.control import enable_control, wait_until_typed

DIALOG_SIGN, STOPPED_SIGN = "waiting on a dialog", "stopped with open work"


def get_signs(ranking):
    return {(agent["name"], sign["sign"]): sign for agent in ranking["agents"] for sign in agent["signs"]}


@pytest.mark.parametrize(("supervisors_answer", "expected_verb"), [(False, "screen"), (True, "answer")])
def test_a_supervisor_can_run_the_action_for_a_dialog(oko, supervisors_answer, expected_verb):
    oko.write("config.toml", f"supervisorsAnswer = {json.dumps(supervisors_answer)}")
    oko.start_team("ex")
    oko.send("ex", "Go.\nask: true", "--defect", "new")
    assert oko.wait_for_sign("ex", DIALOG_SIGN)["call"]["method"] == "sessions.answer"

    sign = get_signs(run_json_command(oko, "lead", "oko sessions attention"))["ex", DIALOG_SIGN]
    run_command(oko, "lead", sign["command"])

    assert sign["call"]["method"] == f"sessions.{expected_verb}"
    assert sign["action"].endswith(sign["command"])


def test_a_policy_run_and_a_wait_restrict_their_actions_too(oko):
    oko.start_team("ex")
    oko.send("ex", "Go.\nask: true", "--defect", "new")
    oko.wait_for_sign("ex", DIALOG_SIGN)

    for command in ("policy run", "wait --until attention --timeout 1"):
        signs = get_signs(run_json_command(oko, "lead", f"oko sessions {command}"))
        assert signs["ex", DIALOG_SIGN]["command"] == "oko sessions screen ex"


def test_a_session_can_run_every_action_in_the_ranking(oko):
    oko.write("config.toml", "supervisorsAnswer = true")
    oko.start_team("stopped", "drafted", "typed")
    for name in ("stranger", "asker", "dead"):
        oko.start(name)
    oko.call("sessions.role_set", id="dead", role="supervisor")
    oko.send("dead", "die: 1")
    oko.send("asker", "ask: true")
    oko.send("drafted", "Go.", "--defect", "new")
    for name in ("stopped", "drafted", "typed", "stranger", "dead"):
        oko.call("defects.assign", id=oko.call("defects.record", title="Parser")["id"], owner=name)
    oko.wait_until_idle("drafted")
    oko.get_output("sessions", "send", "drafted", "--defect", "D1", "--text", "From Oko")
    oko.get_output("sessions", "keys", "typed", "x")
    oko.wait_until(lambda: oko.get_terminal("typed")["draft"] and oko.get_terminal("drafted")["draft"])
    oko.wait_for_sign("asker", DIALOG_SIGN)
    oko.wait_for_state("dead", "ended")

    signs = get_signs(run_json_command(oko, "lead", "oko sessions attention"))
    run_command(oko, "lead", " && ".join(sign["command"] for sign in signs.values()))

    assert {
        name: ranked_sign["call"]["method"]
        for (name, sign), ranked_sign in signs.items()
        if sign in (DIALOG_SIGN, STOPPED_SIGN)
    } == {
        "stopped": "sessions.send",
        "drafted": "sessions.discard",
        "typed": "sessions.screen",
        "stranger": "sessions.screen",
        "asker": "sessions.screen",
        "dead": "sessions.messages",
    }


def test_the_stored_ranking_is_restricted_while_the_service_is_down(oko):
    oko.start_team("ex")
    oko.send("ex", "Go.\nask: true", "--defect", "new")
    oko.wait_for_sign("ex", DIALOG_SIGN)
    gate = oko.project / "gate"
    os.mkfifo(gate)
    get_result = start_command(oko, "lead", "cat gate; oko sessions attention")

    oko.get_output("down")
    gate.write_text("")

    assert "this shows its screen: oko sessions screen ex" in get_result()[1]


def test_a_continuation_offers_no_discard_of_a_draft_that_the_user_typed(oko):
    supervisor = oko.start_team("ex")["lead"]["session"]
    oko.get_output("sessions", "keys", "ex", "x")
    oko.wait_until(lambda: oko.get_terminal("ex")["draft"])
    oko.call("defects.assign", id=oko.call("defects.record", title="Parser")["id"], owner="ex")

    enable_control(oko)
    wait_until_typed(oko, "continuation")

    (action,) = (line for line in oko.read_demo_texts(supervisor)[-1].splitlines() if "action: " in line)
    assert action.endswith("oko sessions screen ex")
