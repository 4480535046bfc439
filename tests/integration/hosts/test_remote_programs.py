"""A plain program on a host, through a real sshd."""

from tests.support.agent_shell import run_as_agent
from tests.support.polling import poll_until

SHELL_CONFIG = '[harness.shell]\ncommand = ["sh", "-i"]\nidleAfter = 0.3'


def test_a_shell_on_a_host_has_a_row_an_inbox_item_and_unconfirmed_sends(oko, hosts):
    dev = hosts.add_host("dev")
    dev.write("config.toml", SHELL_CONFIG)
    dev.register_for_cleanup(dev.get_json("sessions", "start", "--harness", "shell", "--name", "box"))
    (row,) = oko.wait_until(lambda: oko.call("sessions.live")["sessions"])
    assert (row["name"], row["session"], row["tokens"]) == ("box@dev", None, None)
    assert "box@dev" in oko.get_output("sessions", "agents", "--harness", "shell")

    (message,) = oko.get_json("send", "box@dev", "echo once >> log")["sent"]
    oko.wait_for_delivery(message["message"], "unconfirmed")
    log_path = dev.project / "log"
    assert poll_until(lambda: log_path.exists() and log_path.read_text()) == "once\n"
    (item,) = oko.wait_until(lambda: oko.call("inbox.list")["items"])
    assert (item["kind"], item["command"]) == ("finished", "oko sessions screen box@dev")
    assert "plain program" in oko.run_expecting_error("ask", "box@dev", "Why?")

    # As an executor it still gets only the operator's own text.
    oko.start_team()
    oko.get_output(
        "sessions", "role", "set", "box@dev", "executor", "--supervisor", "lead", "--by", "operator"
    )
    assert "acceptsMessages" in run_as_agent(oko, "lead", "send", "box@dev", "echo session >> log")
    (record,) = (row for row in dev.call("sessions.deliveries")["deliveries"] if row["sender"] != "operator")
    assert record["delivery"] == "refused"
    arguments = ("sessions", "send", "box@dev", "--defect", "new", "--submit")
    assert "--as-standing" in oko.run_expecting_error(*arguments, "--as-standing", "--text", "true")
    (message,) = oko.get_json(*arguments, "--text", "echo twice >> log")["sent"]
    oko.wait_for_delivery(message["message"], "unconfirmed")
    assert oko.get_delivery(message["message"])["opening"] == ""
    poll_until(lambda: log_path.read_text() == "once\ntwice\n")

    # The host's setting admits a session's text.
    dev.write("config.toml", f"{SHELL_CONFIG}\nacceptsMessages = true")
    dev.wait_until_idle("box")
    assert "exit 0" in run_as_agent(oko, "lead", "send", "box@dev", "true", "--defect", "new")
