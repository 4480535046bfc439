"""A message from a session names its sender, with an id that the receiver can check."""

import re
import shlex

from tests.support.agent_shell import run_as_agent


def send_as_session(oko, sender, arguments, flags=()):
    output = run_as_agent(oko, sender, "sessions", "send", *shlex.split(arguments), flags=flags)
    assert output.endswith("exit 0\n"), output
    oko.wait_until_idle(sender)


def test_a_supervisor_receives_a_verifiable_sender_line(oko):
    team = oko.start_team("ex")

    send_as_session(oko, "ex", "lead --submit --text 'tests pass'", flags=["--defect", "new"])

    (text,) = oko.read_demo_texts(team["lead"]["session"])
    sender_line, body = text.split("\n")
    assert "ex (executor)" in sender_line
    assert body == "tests pass"
    output = run_as_agent(oko, "lead", *re.search("`oko (.*)`", sender_line)[1].split())
    assert re.fullmatch(r"M2 from ex \(executor\) to lead, at \S+\nsubmitted\n\ntests pass\nexit 0\n", output)


def test_each_executor_receives_the_id_of_its_own_delivery(oko):
    team = oko.start_team("a", "b")

    send_as_session(oko, "lead", "--executors-of lead --defect new --submit --text Go")

    for name in "ab":
        *standing, sender_line, body = oko.read_demo_texts(team[name]["session"])[0].split("\n")
        details = oko.get_json(
            "sessions", "delivery", re.match(r"\[(M\d+) from agent lead \(supervisor\)", sender_line)[1]
        )
        assert (details["targetName"], details["record"]["delivery"], body) == (name, "submitted", "Go")
        assert standing


def test_a_session_submits_its_own_draft_by_resending_the_message(oko):
    team = oko.start_team("ex")

    send_as_session(oko, "ex", "lead --text Ready", flags=["--defect", "new"])
    send_as_session(oko, "ex", "lead --text Ready --submit", flags=["--defect", "D1"])

    (text,) = oko.read_demo_texts(team["lead"]["session"])
    assert text.count("Ready") == 1
