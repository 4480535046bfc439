"""`oko answer` at each kind of dialog of a demo agent."""

import json

from tests.support.agent_shell import run_as_agent

QUESTIONS_STEP = "question: Colour? | Red | Blue ;; Name? ;; Toppings? + Ham + Egg + Leek"


def read_tool_results(oko):
    paths = oko.home.glob(".oko-demo/sessions/*.jsonl")
    records = (json.loads(line) for path in paths for line in path.read_bytes().split(b"\n")[:-1])
    messages = (record.get("message", {}) for record in records)
    return [message["content"][0]["text"] for message in messages if message.get("role") == "toolResult"]


def test_each_kind_of_dialog_is_printed_in_full_and_the_agent_receives_its_answer(oko):
    (oko.project / "notes.txt").write_text("kept\nold\n")
    session = oko.start("a")["session"]
    long_step = "Then measure again. " * 20 + "End."
    oko.send("a", f"edit: notes.txt kept\\nnew\n{QUESTIONS_STEP}\nplan: First measure.\\n{long_step}")

    oko.wait_for_screen("a", "Allow this edit?")
    assert "with no question" in oko.run_expecting_error("answer", "a", "--option", "1")
    assert "@@ -1,2 +1,2 @@\n   kept\n  -old\n  +new" in oko.get_output("answer", "a", "allow")

    oko.wait_for_screen("a", "Toppings?")
    assert "--option N --text TEXT --option N[,N...]" in oko.run_expecting_error("answer", "a", "allow")
    assert "no --option" in oko.run_expecting_error("answer", "a", "deny", "--option", "1", code=2)
    output = oko.get_output("answer", "a", "--option", "2", "--text", "-", "--option", "1,3", input="Zoë, 2")
    assert output.endswith("Answer 1: Blue\nAnswer 2: Zoë, 2\nAnswer 3: Ham, Leek\n")

    oko.wait_for_screen("a", "Approve this plan?")
    reply = oko.get_json("answer", "a", "deny", "--text", "Skip the second step.")
    assert reply["dialog"] == f"Approve this plan?\nFirst measure.\n{long_step}"
    oko.wait_for_delivery(reply["message"], "submitted")

    assert oko.read_demo_texts(session)[-1] == "Skip the second step."
    assert read_tool_results(oko) == ["Approved", "Colour? Blue\nName? Zoë, 2\nToppings? Ham, Leek", "Denied"]
    assert (oko.project / "notes.txt").read_text() == "kept\nnew\n"


def test_a_supervisors_reason_is_validated_first_and_arrives_with_its_sender_line(oko):
    oko.write("config.toml", "supervisorsAnswer = true")
    session = oko.start_team("mine")["mine"]["session"]
    oko.send("mine", "Go.\nquestion: Colour? | Red | Blue", "--defect", "new")
    oko.wait_for_state("mine", "dialog")
    deny_arguments = ("answer", "mine", "deny", "--text", "Decide yourself.")

    assert "would take for its user's" in run_as_agent(oko, "lead", "answer", "mine", "--text", "Green")
    assert "requires --defect" in run_as_agent(oko, "lead", *deny_arguments)
    reply = json.loads(
        run_as_agent(oko, "lead", *deny_arguments, "--defect", "D1", "--json").removesuffix("exit 0\n")
    )

    oko.wait_for_delivery(reply["message"], "submitted")
    sender_line, reason = oko.read_demo_texts(session)[-1].split("\n")[-2:]
    assert sender_line.startswith(f"[{reply['message']} from agent lead (supervisor);")
    assert reason == "Decide yourself."
