"""`sessions attention` and `sessions policy run`, on live agents."""

import json
import time

import pytest

from tests.support.attention.fixtures import run_action


def test_signs_are_ranked_by_priority_and_each_clears_when_its_action_is_run(oko):
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 0.3}})
    oko.start_team("talker", "staller", "asker")
    for name, step in {
        "talker": "say: Shall I go on?",
        "staller": "run: sleep 600",
        "asker": "ask: true",
    }.items():
        oko.send(name, f"Fix it.\n{step}", "--defect", "new")

    stalled_sign = oko.wait_for_sign("staller", "stalled call")
    oko.wait_for_sign("asker", "waiting on a dialog")

    ranking = oko.get_json("sessions", "attention")
    assert [(agent["name"], [sign["sign"] for sign in agent["signs"]]) for agent in ranking["agents"]] == [
        ("asker", ["waiting on a dialog"]),
        ("staller", ["stalled call"]),
        ("talker", ["stopped with open work", "prose to the operator"]),
    ]
    assert (ranking["examined"], ranking["unread"], ranking["activityUnread"]) == (4, [], [])
    assert "`sleep 600` has run for" in stalled_sign["evidence"]
    assert "the minimum threshold of 0.3 s" in stalled_sign["evidence"]
    assert "Shall I go on?" in run_action(oko, oko.get_signs("talker")["prose to the operator"])
    for name, sign in {"asker": "waiting on a dialog", "staller": "stalled call"}.items():
        run_action(oko, oko.get_signs(name)[sign])
        oko.wait_until(lambda name=name, sign=sign: sign not in oko.get_signs(name))
    oko.get_output("defects", "close", "D1")
    assert oko.get_signs("talker") == {}


def test_an_executor_that_exits_with_open_work_is_resumed_by_its_action(oko):
    session = oko.start_team("a")["a"]["session"]
    oko.send("a", "Fix it.\nrun: until test -e go; do sleep 0.1; done\ndie: 3", "--defect", "new")
    (oko.project / "go").touch()
    oko.wait_for_state("a", "ended")

    sign = oko.wait_for_sign("a", "stopped with open work")

    assert "its process exited with status 3 with open work: D1 (Fix it.)" in sign["evidence"]
    run_action(oko, sign)
    assert oko.register_for_cleanup(oko.get_terminal("a"))["session"] == session
    assert oko.read_demo_texts(session)[-1].endswith("Continue with D1: Fix it.")


def test_the_stored_ranking_is_printed_unchanged_without_a_service(oko):
    path = oko.project / "elsewhere.json"
    oko.env["OKO_ATTENTION"] = str(path)
    assert oko.run_expecting_error("sessions", "attention") == (
        f"no model policy pass has ranked the agents yet ({path} does not exist); "
        "`oko sessions policy run` runs one\n"
    )

    ranking = oko.get_json("sessions", "policy", "run")

    assert oko.get_json("sessions", "attention") == json.loads(path.read_text()) == ranking


@pytest.mark.parametrize(
    ("content", "refusal"),
    [
        ("{", "{path} is not an attention ranking: "),
        ('{"at": 1}', 'the kept attention ranking has no agents list: {{"at": 1}}'),
        (None, "{path} cannot be read: Is a directory"),
    ],
)
def test_a_corrupt_ranking_is_refused(oko, content, refusal):
    path = oko.state / "attention.json"
    path.mkdir(parents=True) if content is None else oko.write(path.name, content)

    assert oko.run_expecting_error("sessions", "attention").startswith(refusal.format(path=path))


def test_an_undeclared_sign_is_reported_as_unread(oko):
    oko.write("declarations/attention.json", {"signs": ["stalled call"]})
    oko.start("a", "--text", "ask: true")
    oko.wait_for_state("a", "dialog")

    ranking = oko.get_json("sessions", "attention")

    assert ranking["agents"] == []
    assert "attention.json declares no sign “waiting on a dialog”" in ranking["unread"][0]["cause"]


def test_the_call_of_a_sign_has_the_same_effect_as_its_command(oko):
    session = oko.start_team("a")["a"]["session"]
    oko.send("a", "Fix it.\nask: true\nsay: Shall I go on?", "--defect", "new")

    def invoke_sign_call(sign):
        call = oko.wait_for_sign("a", sign)["call"]
        return oko.call(call["method"], **call["params"])

    assert invoke_sign_call("waiting on a dialog")["answered"] == "allow"
    assert [entry["text"] for entry in invoke_sign_call("prose to the operator")["messages"]] == [
        "Shall I go on?"
    ]
    assert invoke_sign_call("stopped with open work")["sent"][0]["delivery"] == "submitted"
    assert oko.read_demo_texts(session)[-1].endswith("Continue with D1: Fix it.")


def test_a_snooze_marks_a_sign_survives_a_restart_and_ends_when_the_sign_changes(oko):
    oko.start("a", "--text", "ask: echo one\nask: echo two")
    oko.start("b", "--text", "ask: true")
    first_sign = oko.wait_for_sign("a", "waiting on a dialog")
    oko.wait_for_sign("b", "waiting on a dialog")

    assert "snoozed until" in oko.get_output("sessions", "attention", "snooze", "a", "--for", "1h")

    oko.get_output("down")
    oko.get_output("up")
    oko.wait_for_sign("a", "waiting on a dialog")
    oko.wait_for_sign("b", "waiting on a dialog")
    ranked_agents = oko.get_json("sessions", "attention")["agents"]
    assert [(agent["name"], agent["snoozed"]) for agent in ranked_agents] == [("b", False), ("a", True)]
    run_action(oko, first_sign)
    oko.wait_until(
        lambda: "echo two" in oko.get_signs("a").get("waiting on a dialog", {}).get("evidence", "")
    )
    assert oko.get_signs("a")["waiting on a dialog"]["snoozedUntil"] is None


def test_a_snooze_expires_and_requires_a_sign(oko):
    oko.start("idle")
    oko.start("a", "--text", "ask: true")
    oko.wait_for_sign("a", "waiting on a dialog")

    assert oko.get_json("sessions", "attention", "snooze", "a", "--for", "1h")["agents"][0]["snoozed"]
    started_at = time.time()
    oko.call("sessions.snooze", id="a", seconds=0.5)  # on a slow disk it may expire before the reply

    oko.wait_until(lambda: not oko.get_signs("a")["waiting on a dialog"]["snoozedUntil"])
    assert time.time() - started_at >= 0.5
    assert "idle shows no sign" in oko.run_expecting_error(
        "sessions", "attention", "snooze", "idle", "--for", "1m"
    )
