"""One send, one answer and one interrupt on a real CLI."""

import json
import os

from tests.support.model_server import Step
from tests.support.polling import poll_until

LONG_TEXT = "\n".join(f"Line {number}:\tindented." for number in range(60))


def start_configured_agent(oko, harness, has_channel, command=None):
    lines = [
        f"channel = {json.dumps(has_channel)}",
        *([f"command = {json.dumps(command)}"] if command else []),
    ]
    oko.write("config.toml", "\n".join([f"[harness.{harness}]", *lines]))
    started_agent = oko.start("a", harness=harness, asks_permission=True)
    poll_until(lambda: oko.get_terminal("a")["channel"] == has_channel, "the channel")
    oko.wait_for_state("a", "idle")  # a CLI may show a spinner at its start
    return started_agent


def check_send_answer_and_interrupt(oko, model, has_channel):
    text = LONG_TEXT if has_channel else LONG_TEXT.expandtabs()  # not every CLI keeps a typed tab
    oko.deliver_message("a", text)
    received_text = "\n".join(model.wait_for_request("Line 59").user_texts)
    assert text in received_text if has_channel else " ".join(text.split()) in " ".join(received_text.split())
    oko.wait_until_idle("a")

    os.mkfifo(oko.project / "gate")
    model.set_script("WAIT", Step(shell="touch approved; cat gate", approval=True))
    oko.send("a", "WAIT for it")
    oko.wait_for_state("a", "dialog")
    assert "touch approved" in oko.get_json("sessions", "answer", "a", "allow")["dialog"]
    with open(oko.project / "gate", "w"):  # this returns once the call runs
        if has_channel:
            redirect = oko.send("a", "Change course.", "--now")
        else:
            assert "it has no channel" in oko.send_expecting_failure("a", "Change course.", "--now")["cause"]
        assert oko.get_json("sessions", "interrupt", "a")["interrupted"]
        if has_channel:
            oko.wait_for_delivery(redirect["message"], "submitted")
        oko.wait_until_idle("a")
    oko.deliver_message("a", "Afterwards.")
