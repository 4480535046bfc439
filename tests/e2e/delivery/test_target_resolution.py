"""A command affects only the agent and the session that its caller addressed."""

import json
import shlex

from tests.support.model_server import Gate, Step
from tests.support.real_clis import needs_real_clis


@needs_real_clis
def test_a_held_message_does_not_follow_claudes_resume(oko, clis, model):
    other_session = oko.start("other", "--text", "Unrelated", harness="claude")["session"]
    oko.get_output("sessions", "end", "other")
    intended_session = oko.start("a", harness="claude")["session"]
    gate = Gate()
    model.set_script("Work", Step(say="Done", gate=gate))
    oko.deliver_message("a", "Work")
    message = oko.send("a", "For the first session")["message"]

    oko.get_output("sessions", "keys", "a", *"/resume", "space", *other_session, "enter")
    gate.open()

    oko.wait_until(lambda: oko.get_delivery(message)["stage"] == "done")
    assert clis.read_operator_texts("claude", other_session) == ["Unrelated"]
    has_arrived = "For the first session" in clis.read_operator_texts("claude", intended_session)
    assert oko.get_delivery(message)["delivery"] == ("submitted" if has_arrived else "refused")


@needs_real_clis
def test_an_executor_at_a_trust_dialog_has_a_failed_row_and_a_working_retry_command(oko, clis):
    oko.start_team("ready")
    (untrusted_directory := oko.home / "untrusted").mkdir()
    start_argv = ["sessions", "start", "--harness", "claude", "--name", "asking", "--supervisor", "lead"]
    assert "start-up dialog" in oko.run_expecting_error(*start_argv, "--cwd", untrusted_directory)
    oko.register_for_cleanup(oko.get_terminal("asking"))

    result = oko.run(
        "sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text", "Go"
    )

    report = json.loads(result.stdout)
    assert (result.returncode, [sent_row["name"] for sent_row in report["sent"]]) == (1, ["ready"])
    (row,) = report["failed"]
    assert (row["name"], row["delivery"]) == ("asking", "refused")
    assert "start-up dialog" in row["cause"]

    oko.get_output("answer", "asking", "allow")
    oko.wait_until(lambda: oko.get_terminal("asking")["session"], "a session")
    oko.wait_for_state("asking", "idle")
    (retried_row,) = json.loads(oko.get_output(*shlex.split(row["retry"])[1:]))["sent"]
    assert retried_row["defect"] == "D1"
    assert retried_row["standingTone"]
