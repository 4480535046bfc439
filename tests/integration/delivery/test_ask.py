"""`oko ask`, with demo agents."""

import json
import os
import shlex


def test_a_queued_question_receives_its_own_answer_and_no_agent_fails_another(oko):
    oko.start("busy")
    oko.start("failing", args=["--does=fail: Overloaded"])
    oko.start("dying", args=["--does=die: 3"])
    oko.start("asking", args=["--does=ask: true"])
    os.mkfifo(oko.project / "gate")
    oko.deliver_message("busy", "run: cat gate\nsay: The earlier answer.")
    oko.wait_for_state("busy", "working")

    with oko.spawn("ask", "nobody,busy,failing,dying,asking", "say: The answer.", "--json") as process:
        oko.wait_until(lambda: oko.get_json("sessions", "deliveries", "busy", "--held")["deliveries"])
        oko.send("busy", "say: The later answer.")
        (oko.project / "gate").write_text("")
        output, errors = process.communicate()

    report = json.loads(output)
    failures = {row["name"]: row for row in report["failed"]}
    assert process.returncode == 1
    oko.wait_until(lambda: "The earlier answer." in oko.get_output("inbox"))
    assert [(row["name"], row["text"]) for row in report["replies"]] == [("busy", "The answer.")]
    assert list(failures) == ["nobody", "failing", "dying", "asking"]
    assert "failing did not answer: its provider failed: Overloaded" in errors
    assert failures["dying"]["command"].startswith("oko sessions resume dying && oko ask dying --text-of M")
    assert (failures["asking"]["pending"], "dialog" in failures["asking"]["cause"]) == (True, True)

    oko.get_output("sessions", "answer", "asking", "allow")
    oko.wait_until_idle("asking")
    assert oko.get_output(*shlex.split(failures["asking"]["command"])[1:]) == "The answer.\n"


def test_a_question_to_executors_records_no_defect_and_outlives_its_timeout(oko):
    oko.start_team("a", "b")
    os.mkfifo(oko.project / "gate")

    output = oko.get_output("ask", "--executors-of", "lead", "say: Yes.")
    errors = oko.run_expecting_error("ask", "a", "run: cat gate\nsay: Late.", "--timeout", "0")
    (oko.project / "gate").write_text("")

    assert sorted(output.split("\n  Yes.\n")) == ["", "a:", "b:"]
    assert "to wait for the answer: oko ask --message M3" in errors
    assert oko.get_output("ask", "--message", "M3") == "Late.\n"
    assert oko.call("defects.list")["defects"] == oko.call("instructions.list")["instructions"] == []


def test_two_agents_that_ask_each_other_do_not_deadlock(oko):
    team = oko.start_team("a")
    (oko.project / "question").write_text("run: oko ask lead Which? 2> errors\nsay: Done here.")

    oko.get_output("ask", "lead", "run: oko ask a - < question > answer")

    assert (oko.project / "answer").read_text() == "Done here.\n"
    assert "it is waiting for your answer" in (oko.project / "errors").read_text()
    assert "from agent lead (supervisor)" in oko.read_demo_texts(team["a"]["session"])[0]
