"""The configuration's `notify` command."""

import json
import os
import sys

import pytest


@pytest.fixture
def read_notification(oko):
    """Yields a function that reads the next event passed to the `notify` command."""
    os.mkfifo(pipe := oko.home / "events")
    oko.write("config.toml", 'notify = ["sh", "-c", "cat > ~/events"]')
    with open(os.open(pipe, os.O_RDWR), encoding="utf-8") as events:
        yield lambda: json.loads(events.readline())


def test_the_notify_command_runs_once_per_new_sign_and_not_again_after_a_restart(oko, read_notification):
    for name in "abc":
        oko.start(name)
    text = "ask: echo '$(touch pwned)'"
    oko.send("a", text)
    first_notification = read_notification()
    assert (first_notification["name"], first_notification["sign"]) == ("a", "waiting on a dialog")
    assert "$(touch pwned)" in first_notification["evidence"]
    assert first_notification["command"].startswith("oko sessions answer a allow")

    oko.send("b", text)
    assert read_notification()["name"] == "b"

    oko.kill()
    oko.get_output("up")
    oko.send("c", text)
    assert read_notification()["name"] == "c"

    oko.call("sessions.answer", id="a", decision="deny")
    oko.wait_until(lambda: not oko.get_signs("a") and oko.get_terminal("a")["state"] == "idle")
    oko.send("a", text)
    repeated_notification = read_notification()
    assert (repeated_notification["name"], repeated_notification["id"] != first_notification["id"]) == (
        "a",
        True,
    )
    assert not (oko.home / "pwned").exists()


@pytest.mark.parametrize(
    ("step", "other_sign"), [("say: It is done.", "prose to the operator"), ("fail: 529", "provider failure")]
)
def test_one_turn_end_produces_one_notification(oko, read_notification, step, other_sign):
    oko.start_team("ex")
    oko.send("ex", f"Go.\n{step}", "--defect", "new")
    first_notification = read_notification()

    oko.send("lead", "ask: true")

    assert (first_notification["sign"], read_notification()["name"]) == ("stopped with open work", "lead")
    assert [sign["sign"] for sign in first_notification["otherSigns"]] == [other_sign]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["no-such-program"], "cannot be run"),
        ([sys.executable, "-c", "import sys; sys.exit('no network')"], "exited with status 1: no network"),
    ],
)
def test_a_failing_notify_command_is_reported_and_crashes_no_actor(oko, words, cause):
    oko.start("a")
    oko.write("config.toml", f"notify = {json.dumps(words)}")  # while the service runs

    oko.send("a", "ask: true")

    while not (failure := oko.call("sessions.notices")["failure"]):
        pass
    assert cause in failure
    assert cause in (oko.state / "logs/service.log").read_text()
    assert not any(actor["restarts"] for actor in oko.call("service.status")["actors"])
