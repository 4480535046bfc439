"""`sessions send` and the records that it writes to the registers, on demo agents."""

import json
import os
import shlex

import pytest


def test_a_fan_out_records_an_intervention_and_a_pending_instruction_for_each_executor(oko):
    team = oko.start_team("a", "b")
    sessions = [team[name]["session"] for name in "ab"]

    text = "Fix the parser\nIt drops the last line."
    output = oko.get_output(
        "sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text", text
    )

    rows = json.loads(output)["sent"]
    assert [(row["target"], row["terminal"], row["defect"], row["delivery"]) for row in rows] == [
        (team[name]["session"], team[name]["id"], "D1", "submitted") for name in "ab"
    ]
    defect = oko.get_json("defects", "show", "D1")
    assert (defect["title"], defect["state"], defect["owner"]) == ("Fix the parser", "open", None)
    assert [(item["target"], item["sender"], item["intervention"]) for item in defect["interventions"]] == [
        (session, "operator", "message") for session in sessions
    ]
    instructions = oko.get_json("instructions", "list")["instructions"]
    assert sorted((item["session"], item["state"]) for item in instructions) == sorted(
        (item, "pending") for item in sessions
    )
    for instruction in instructions:
        assert oko.read_demo_texts(instruction["session"]) == [instruction["text"]]
        assert instruction["text"].endswith(text)


def test_a_failed_target_prints_a_retry_command_that_runs_unmodified(oko):
    team = oko.start_team("a", "b")
    oko.get_output("sessions", "keys", "b", "x")

    argv = ("--executors-of", "lead", "--defect", "new", "--submit", "--text", "It's broken")
    failure = oko.run_expecting_error("sessions", "send", *argv)

    assert failure.startswith(f"completed {team['a']['session']} (a); failed: {team['b']['session']} (b): ")
    oko.get_output("sessions", "keys", "b", "backspace")
    oko.get_output(*shlex.split(failure.partition("To retry b alone: oko ")[2]))
    for name in "ab":
        (text,) = oko.read_demo_texts(team[name]["session"])
        assert text.endswith("It's broken")


def test_assign_makes_the_executor_the_owner_and_end_releases_its_role_and_work(oko):
    team = oko.start_team("a")
    oko.get_json("defects", "record", "--title", "The lexer loops")

    oko.send("a", "Yours.", "--defect", "d1", "--assign", "--intervention", "approval")

    defect = oko.get_json("defects", "show", "D1")
    assert (defect["owner"], defect["interventions"][0]["intervention"]) == (team["a"]["session"], "approval")
    released_items = oko.get_json("sessions", "end", "a")["released"]
    assert released_items == {"role": "executor", "instructions": ["I1"], "defects": ["D1"]}
    assert oko.get_json("defects", "show", "D1")["owner"] is None
    assert oko.get_json("sessions", "role", "show", "lead")["executors"] == []


def test_held_messages_are_delivered_in_order_and_can_be_cancelled(oko):
    session = oko.start("a")["session"]
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        rows = [oko.send("a", text) for text in ("one", "two", "three")]
        assert [row["delivery"] for row in rows] == ["queued"] * 3
        held_deliveries = oko.get_json("sessions", "deliveries", "a", "--held")["deliveries"]
        assert [delivery["text"] for delivery in held_deliveries] == ["one", "two", "three"]
        assert oko.get_json("sessions", "cancel", rows[1]["message"])["delivery"] == "refused"

    oko.wait_for_delivery(rows[2]["message"], "submitted")
    assert oko.read_demo_texts(session) == ["run: cat gate", "one", "three"]
    assert "is not waiting" in oko.run_expecting_error("sessions", "cancel", rows[0]["message"])


def test_a_held_message_is_revalidated_before_delivery(oko):
    session = oko.start_team("a")["a"]["session"]
    os.mkfifo(oko.project / "gate")
    oko.send("a", "Wait.\nrun: cat gate", "--defect", "new")
    with open(oko.project / "gate", "w"):
        row = oko.send("a", "More on it.", "--defect", "D1")
        oko.get_output("defects", "close", "D1")

    oko.wait_for_delivery(row["message"], "refused")
    assert "D1 was closed" in oko.get_delivery(row["message"])["cause"]
    assert len(oko.read_demo_texts(session)) == 1


@pytest.mark.parametrize(
    ("input_text", "expected_text"),
    [
        ("\ufeffone\r\ntwo\r\n", "one\ntwo"),
        ("bell\x07 and \x1b[31mred", "bell␇ and ␛[31mred"),
        ("/exit", "Message:\n/exit"),
        ("--looks like a flag", "--looks like a flag"),
        ("żółć 漢字 🙂\tend", "żółć 漢字 🙂\tend"),
    ],
)
def test_a_message_is_delivered_as_plain_text_from_an_argument_and_from_stdin(oko, input_text, expected_text):
    session = oko.start("a")["session"]

    oko.send("a", input_text)
    oko.get_output("sessions", "send", "a", "--submit", "--text", "-", input=input_text)

    assert oko.read_demo_texts(session) == [expected_text] * 2


def test_a_message_at_the_size_limit_is_delivered_and_a_larger_one_is_refused(oko):
    session = oko.start("a")["session"]
    largest_text = "x" * 2**20

    oko.get_output("sessions", "send", "a", "--submit", "--text", "-", input=largest_text)
    refusal = oko.run_expecting_error(
        "sessions", "send", "a", "--submit", "--text", "-", input=largest_text + "x", code=2
    )

    assert oko.read_demo_texts(session) == [largest_text]
    assert "limit of 1,048,576 bytes" in refusal


def test_start_returns_after_the_initial_message_is_in_the_transcript(oko):
    started_agent = oko.start("a", "--text", "Begin.")

    assert started_agent["delivery"] == "submitted"
    assert os.path.exists(started_agent["transcript"])
    assert oko.read_demo_texts(started_agent["session"]) == ["Begin."]


def test_a_message_being_submitted_is_never_listed_as_a_draft(oko):
    oko.start("a")
    for number in range(20):
        oko.call("sessions.send", id="a", text=f"Number {number}.", submit=True)
        assert not oko.get_terminal("a")["draft"]
        oko.call("sessions.wait", ids=["a"], until="idle")

    oko.call("sessions.send", id="a", text="A draft.")

    assert oko.get_terminal("a")["draft"]
