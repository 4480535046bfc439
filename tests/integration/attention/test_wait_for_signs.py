"""`sessions wait --until attention` returns each sign once to each caller."""

import json
import select
import socket

import pytest

from tests.support.agent_shell import start_command
from tests.support.oko import TIMEOUT_SECONDS

DIALOG_SIGN = "waiting on a dialog"


def open_dialog(oko, name, *send_flags):
    oko.send(name, "Go.\nask: true", *send_flags)
    oko.wait_for_sign(name, DIALOG_SIGN)


def wait_for_names(oko, timeout_seconds=0, **params):
    return [
        agent["name"]
        for agent in oko.call("sessions.wait", until="attention", timeout=timeout_seconds, **params)["agents"]
    ]


def test_each_sign_is_returned_once(oko):
    oko.start("a")
    oko.start("b")
    open_dialog(oko, "a")

    assert DIALOG_SIGN in oko.get_output("sessions", "wait", "--until", "attention", "--timeout", "3s")
    assert "no new sign" in oko.run_expecting_error(
        "sessions", "wait", "--until", "attention", "--timeout", "0"
    )
    open_dialog(oko, "b")
    assert wait_for_names(oko, ids=["a"]) == []
    assert wait_for_names(oko) == ["b"]


def test_a_sign_that_clears_and_returns_between_two_waits_is_new(oko):
    oko.start("a")
    oko.get_output("defects", "record", "--title", "Parser")
    for _ in range(2):
        oko.call("defects.assign", id="D1", owner="a")
        assert wait_for_names(oko) == ["a"]
        oko.call("defects.assign", id="D1", nobody=True)
        assert oko.get_signs("a") == {}


def test_concurrent_waits_both_return_a_new_sign(oko):
    oko.start("a")
    with oko.open_feed() as feed:
        for request_id in ("first", "second"):
            request = {"id": request_id, "method": "sessions.wait", "params": {"until": "attention"}}
            feed.socket.send(json.dumps(request))
        feed.request("sessions.attention")
        oko.send("a", "ask: true")
        replies = [feed.wait_until(lambda event: event.get("id") in ("first", "second")) for _ in range(2)]

    assert [response["result"]["agents"][0]["name"] for response in replies] == ["a", "a"]


def test_a_session_has_its_own_receipts_and_retains_them_across_clear(oko):
    oko.start_team("ex")
    open_dialog(oko, "ex", "--defect", "new")
    assert wait_for_names(oko) == ["ex"]
    command = "oko sessions wait --executors-of lead --until attention --timeout 0"

    assert start_command(oko, "lead", command)()[0] == 0
    oko.wait_until_idle("lead")
    oko.get_output("sessions", "command", "lead", "/clear")
    status, output = start_command(oko, "lead", command)()
    assert (status, "no new sign" in output) == (1, True)


@pytest.mark.parametrize("is_reply_written", [False, pytest.param(True, marks=pytest.mark.linux)])
def test_a_sign_is_returned_again_if_the_caller_disconnects_without_reading(oko, is_reply_written):
    oko.start("a")
    open_dialog(oko, "a")
    request = {"id": 1, "method": "sessions.wait", "params": {"until": "attention", "timeout": 0}}

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(oko.state / "oko.sock"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        if is_reply_written:
            select.select([connection], [], [], 30)

    assert wait_for_names(oko, TIMEOUT_SECONDS) == ["a"]


def test_an_executor_that_starts_during_the_wait_is_included(oko):
    oko.start_team("first")
    with oko.open_feed() as feed:
        params = {"until": "attention", "executorsOf": "lead", "timeout": TIMEOUT_SECONDS}
        feed.socket.send(json.dumps({"id": "wait", "method": "sessions.wait", "params": params}))
        feed.request("sessions.attention")
        oko.start("second", "--supervisor", "lead", "--defect", "new", "--text", "Go.\nask: true")
        reply = feed.wait_until(lambda event: event.get("id") == "wait")

    assert [agent["name"] for agent in reply["result"]["agents"]] == ["second"]
