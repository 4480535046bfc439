"""`sessions wait --until attention` does not return a sign again after a service restart."""

import pytest

from tests.support.polling import poll_until

DIALOG_SIGN = "waiting on a dialog"


def wait_for_names(oko):
    return [agent["name"] for agent in oko.call("sessions.wait", until="attention", timeout=0)["agents"]]


def open_dialog(oko, name):
    oko.start(name)
    oko.send(name, "Go.\nask: true")
    oko.wait_for_sign(name, DIALOG_SIGN)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_returns_only_the_signs_that_were_not_returned(oko, is_killed):
    open_dialog(oko, "a")
    assert wait_for_names(oko) == ["a"]
    open_dialog(oko, "b")
    if is_killed:
        poll_until((oko.state / "sign-receipts.json").exists, "the receipts to be saved")
        oko.kill()
    else:
        oko.get_output("down")

    oko.get_output("up")

    for name in ("a", "b"):
        oko.wait_for_sign(name, DIALOG_SIGN)
    assert wait_for_names(oko) == ["b"]


def test_a_sign_that_clears_and_returns_after_a_restart_is_new(oko):
    oko.start("a")
    oko.get_output("defects", "record", "--title", "Parser")
    oko.call("defects.assign", id="D1", owner="a")
    assert wait_for_names(oko) == ["a"]
    oko.get_output("down")
    oko.get_output("up")
    oko.wait_for_sign("a", "stopped with open work")

    oko.call("defects.assign", id="D1", nobody=True)
    assert oko.get_signs("a") == {}
    oko.call("defects.assign", id="D1", owner="a")

    assert wait_for_names(oko) == ["a"]
