"""A declared harness that extends a built-in one: a wrapper with a second account."""

import json

from oko.harness.demo.driver import DemoDriver

WRAPPER_SCRIPT = 'echo "$TOKEN" >> "$ACCOUNT/launches"; HOME="$ACCOUNT" exec "$@"'


def declare_account(oko, *, with_env=True):
    (account := oko.home / "account").mkdir(exist_ok=True)
    command = ["sh", "-c", WRAPPER_SCRIPT, "wrapper", *DemoDriver.command]
    env = 'env = { ACCOUNT = "~/account", TOKEN = "secret" }'
    if not with_env:
        command, env = ["env", f"ACCOUNT={account}", "TOKEN=inline", *command], ""
    table = f'extends = "demo"\ncommand = {json.dumps(command)}\nroots = ["~/account/.oko-demo"]\n{env}'
    oko.write("config.toml", f'defaultHarness = "second"\n[harness.second]\n{table}')
    return account


def list_harnesses(oko):
    return [row["harness"] for row in oko.get_json("ls", "--all")["sessions"]]


def test_a_second_account_is_a_full_harness_that_needs_no_restart_of_the_service(oko):
    oko.get_output("up")
    account = declare_account(oko)
    assert oko.get_output("sessions", "names", "--harnesses", "sec") == "second\n"
    assert oko.call("sessions.harnesses")["default"] == "second"
    (agent,) = oko.get_json("new", "--name", "box")["agents"]
    oko.register_for_cleanup(agent)
    oko.deliver_message("box", "Hello.")
    oko.wait_until_idle("box")
    assert list(account.glob(f".oko-demo/sessions/*{agent['session']}.jsonl"))
    assert list_harnesses(oko) == ["second"]
    assert oko.register_for_cleanup(oko.get_json("restart", "box"))["session"] == agent["session"]
    assert (account / "launches").read_text() == "secret\nsecret\n"

    oko.write("config.toml", 'defaultHarness = "second"')
    assert "is 'second', which is none of" in oko.run_expecting_error("new")
    assert oko.call("sessions.harnesses")["default"] is None
    oko.get_output("down")
    oko.get_output("up")
    oko.deliver_message("box", "Still there?")
    assert list_harnesses(oko) == ["second"]
    error = oko.run_expecting_error("restart", "box", "--now")
    assert "keeps running" in error
    assert "restore [harness.second]" in error
    assert not any(b"secret" in path.read_bytes() for path in oko.state.glob("oko.db*"))

    oko.write("config.toml", '[harness.second]\nextends = "dmeo"')
    assert "extends 'dmeo'" in oko.run_expecting_error("new", "--harness", "second")


def test_a_session_from_outside_oko_resumes_with_the_harness_of_its_root(oko):
    with oko.create_peer("home/account") as peer:
        session = peer.start("outside", "--text", "Hello.")["session"]
    oko.get_output("up")
    account = declare_account(oko, with_env=False)
    assert list_harnesses(oko) == ["second"]
    agent = oko.register_for_cleanup(oko.get_json("sessions", "resume", session))
    assert (agent["harness"], agent["session"]) == ("second", session)

    oko.get_output("end", agent["name"])
    oko.write("config.toml", "")
    assert oko.register_for_cleanup(oko.get_json("sessions", "resume", session))["harness"] == "second"
    assert (account / "launches").read_text() == "inline\ninline\n"
