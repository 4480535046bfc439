"""Sends to agents that drop keystrokes, hang, or open a dialog during a delivery."""

import json
import os
import signal

import psutil
import pytest

from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.oko import end, read_directory_contents
from tests.support.polling import poll_until


@pytest.fixture
def start_faulty_agent(oko):
    use_faulty_agent(oko)
    return lambda *faults: oko.start("a", args=[f"--fault={fault}" for fault in faults])


def read_agent_input(oko, agent):
    return "".join(read_agent_log(oko, agent, "read"))


def wrap_agent_in_shell(oko, script):
    """Configures the faulty agent to start through `script`, in which "$@" is the agent's command."""
    use_faulty_agent(oko)
    config = oko.state / "config.toml"
    wrapper = f'command = ["sh", "-c", {json.dumps(script)}, "sh", '
    config.write_text(config.read_text().replace("command = [", wrapper))


@pytest.mark.parametrize("window", [0.1, 0.4, 1.5])
@pytest.mark.timeouts(proof=1)
def test_a_return_merged_into_the_paste_is_never_reported_as_submitted(oko, start_faulty_agent, window):
    agent = start_faulty_agent(f"paste-window={window}", "return-is-text")

    result = oko.run("sessions", "send", "a", "--submit", "--text", "Fix it.")

    report = json.loads(result.stdout)
    assert len(report["sent"]) == len(read_agent_log(oko, agent, "received")) == 1 - result.returncode
    assert read_agent_input(oko, agent).count("Fix it.") == 1


@pytest.mark.parametrize("faults", [("pause=1", "paste-window=1.5"), ("drops-return",)])
@pytest.mark.timeouts(proof=2)
def test_a_dropped_return_is_retried_without_a_second_paste(oko, start_faulty_agent, faults):
    agent = start_faulty_agent(*faults)

    assert oko.send("a", "Fix it.")["delivery"] == "submitted"
    assert read_agent_log(oko, agent, "received") == ["Fix it."]
    assert read_agent_input(oko, agent).count("Fix it.") == 1


def test_a_slow_agent_reads_each_key_separately(oko, start_faulty_agent):
    agent = start_faulty_agent("pause=0.4")

    oko.get_output("sessions", "keys", "a", "x", "y")
    oko.wait_for_screen("a", "> xy")

    assert read_agent_log(oko, agent, "read") == ["x", "y"]


def test_a_startup_spinner_does_not_queue_a_message(oko, start_faulty_agent):
    start_faulty_agent("start-up-spinner=1.5")

    assert oko.send("a", "Fix it.")["delivery"] == "submitted"


def test_a_send_fails_if_the_agent_exits_during_startup(oko, start_faulty_agent):
    agent = start_faulty_agent("start-up-spinner=600")
    sender = oko.spawn("sessions", "send", "a", "--submit", "--text", "Fix it.")
    poll_until(lambda: oko.call("sessions.deliveries")["deliveries"])

    end(agent["pid"])

    assert "its agent has ended" in sender.communicate()[1]


def test_a_command_waits_until_the_previous_message_is_submitted(oko, start_faulty_agent):
    agent = start_faulty_agent("draws-late=0.6")
    oko.call("sessions.send", id="a", text="Hello.", submit=True)

    oko.call("sessions.command", id="a", command="/clear")

    oko.wait_until(lambda: oko.get_terminal("a")["session"] != agent["session"], "a new session")


def test_a_recorded_message_still_in_the_composer_does_not_count_as_a_draft(oko, start_faulty_agent):
    agent = start_faulty_agent("draws-late=0.2")

    for text in ("One.", "Two.", "Three."):
        assert oko.call("sessions.send", id="a", text=text, submit=True)["failed"] == []

    assert read_agent_log(oko, agent, "received") == ["One.", "Two.", "Three."]


@pytest.mark.timeouts(proof=0.5)
def test_retries_are_bounded_and_a_late_arrival_updates_the_record(oko, start_faulty_agent):
    agent = start_faulty_agent("drops-return=3")

    row = oko.send_expecting_failure("a", "Fix it.")

    assert (row["delivery"], row["retry"]) == ("unknown", None)
    assert len(read_agent_input(oko, agent).partition("\x1b[201~")[2]) == 3
    oko.get_output("sessions", "keys", "a", "enter")
    oko.wait_for_delivery(row["message"], "submitted")


def test_a_long_message_read_in_1_kb_chunks_is_delivered_as_one_message(oko, start_faulty_agent):
    agent = start_faulty_agent("reads=1024")
    lines = [f"{number}\tzażółć 🙂 " + "x" * 120 for number in range(150)]

    oko.get_output(
        "sessions",
        "send",
        "a",
        "--submit",
        "--text",
        "-",
        input="\r\n".join(lines[:70]) + "\n" + "\n".join(lines[70:]),
    )

    assert read_agent_log(oko, agent, "received") == ["\n".join(lines)]


@pytest.mark.timeouts(paste=1)
def test_a_message_whose_prefix_was_dropped_is_not_submitted(oko, start_faulty_agent):
    agent = start_faulty_agent("reads=1024", "drops-read")

    assert oko.send_expecting_failure("a", "The start matters. " + "x" * 3000)["delivery"] == "typed"
    assert read_agent_log(oko, agent, "received") == []


@pytest.mark.timeouts(proof=2)
def test_a_matching_suffix_does_not_prove_a_delivery(oko, start_faulty_agent):
    start_faulty_agent("loses-start")

    row = oko.send_expecting_failure("a", "The start matters. " + "x" * 3000)

    assert row["delivery"] == "unknown"
    assert "not this whole text" in row["cause"]


def test_an_executor_follows_a_supervisor_that_switched_session_during_its_startup(oko):
    wrap_agent_in_shell(oko, 'test -e gate && cat gate; exec "$@"')
    previous_session = oko.start("lead", "--role", "supervisor")["session"]
    os.mkfifo(oko.project / "gate")
    params = {"harness": "demo", "name": "a", "cwd": str(oko.project), "supervisor": "lead"}
    oko.register_for_cleanup(oko.call("sessions.start", **params, wait=False))
    oko.get_output("sessions", "command", "lead", "/clear")
    oko.wait_until(lambda: oko.get_terminal("lead")["session"] != previous_session, "a new session")

    (oko.project / "gate").write_text("")

    oko.wait_until(lambda: oko.get_terminal("a")["session"], "its session")
    assert oko.get_json("sessions", "role", "show", "a")["supervisor"] == oko.get_terminal("lead")["session"]


def test_a_send_to_a_starting_agent_is_queued_until_startup_ends(oko):
    wrap_agent_in_shell(oko, 'cat gate; exec "$@"')
    os.mkfifo(oko.project / "gate")
    oko.get_output("up")
    agent = oko.register_for_cleanup(
        oko.call("sessions.start", harness="demo", name="a", cwd=str(oko.project), wait=False)
    )

    row = oko.send("a", "x" * 9000)

    assert row["delivery"] == "queued"
    (oko.project / "gate").write_text("")
    oko.wait_for_delivery(row["message"], "submitted")
    assert read_agent_log(oko, agent, "received") == ["x" * 9000]


@pytest.mark.parametrize("faults", [(), ("new-spinner",)])
def test_a_busy_agent_receives_no_input_and_later_one_copy(oko, start_faulty_agent, faults):
    agent = start_faulty_agent(*faults)
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        previous_input = read_agent_input(oko, agent)
        row = oko.send("a", "Next.")
        assert (row["delivery"], oko.get_terminal("a")["state"]) == ("queued", "working")
        assert read_agent_input(oko, agent) == previous_input

    oko.wait_for_delivery(row["message"], "submitted")
    assert read_agent_log(oko, agent, "received") == ["run: cat gate", "Next."]
    assert read_agent_input(oko, agent) == previous_input + "\x1b[200~Next. \x1b[201~\r"


def test_twenty_concurrent_sends_are_delivered_as_twenty_intact_messages(oko, start_faulty_agent):
    agent = start_faulty_agent()
    texts = [f"message {number} " + "x" * 500 for number in range(20)]

    senders = [oko.spawn("sessions", "send", "a", "--submit", "--text", text) for text in texts]

    assert [sender.communicate()[1] for sender in senders] == [""] * 20
    oko.get_output("sessions", "wait", "a", "--until", "idle")
    assert sorted(read_agent_log(oko, agent, "received")) == sorted(texts)
    assert "\x03" not in read_agent_input(oko, agent)


def test_a_dialog_that_opens_before_or_after_the_paste_is_not_answered(oko, start_faulty_agent):
    agent = start_faulty_agent("dialog-on-paste")

    first_row, second_row = (
        oko.send_expecting_failure("a", "Fix it."),
        oko.send_expecting_failure("a", "Fix it."),
    )

    assert (first_row["delivery"], second_row["delivery"]) == ("typed", "refused")
    assert (
        f"the text reached terminal {agent['id']} but Return was not pressed: a dialog" in first_row["cause"]
    )
    assert read_agent_log(oko, agent, "answered") == []


@pytest.mark.timeouts(proof=2)
def test_a_retry_does_not_answer_the_dialog_of_an_unresponsive_agent(oko, start_faulty_agent):
    agent = start_faulty_agent("hangs-on-return", "hang=4")  # midway between Oko's second key and its timeout

    assert oko.send("a", "ask: touch approved")["delivery"] == "submitted"

    oko.wait_until(lambda: oko.get_terminal("a")["state"] == "dialog")
    oko.get_output("sessions", "keys", "a", "x")
    poll_until(lambda: read_agent_input(oko, agent).endswith("x"))  # all earlier input has then been read too
    assert read_agent_input(oko, agent).endswith("\r\x13x")
    assert read_agent_log(oko, agent, "answered") == []


def test_a_shell_that_outlives_its_agent_receives_no_input(oko):
    wrap_agent_in_shell(oko, '"$@"; exec bash --norc -i')
    oko.start("a")
    oko.get_output("sessions", "command", "a", "/exit")
    oko.wait_for_screen("a", "bash-")

    assert oko.send_expecting_failure("a", "touch marker")["delivery"] == "refused"
    assert "touch marker" not in oko.get_screen("a")
    assert not (oko.project / "marker").exists()


def test_an_unknown_screen_counts_as_a_dialog_and_is_included_in_the_refusal(oko, start_faulty_agent):
    agent = start_faulty_agent()
    oko.get_output("sessions", "keys", "a", *"/menu", "enter")
    oko.wait_for_state("a", "dialog")
    previous_input = read_agent_input(oko, agent)

    row = oko.send_expecting_failure("a", "Fix it.")

    assert (row["delivery"], oko.get_terminal("a")["state"]) == ("refused", "dialog")
    assert "does not recognise the screen of demo (version: demo 1)" in row["cause"]
    assert "Pick up where you left off?" in row["cause"]
    assert "no choice that means only" in oko.run_expecting_error("sessions", "answer", "a", "allow")
    assert read_agent_input(oko, agent) == previous_input


def test_output_that_resembles_a_dialog_is_not_classified_as_a_dialog(oko, start_faulty_agent):
    start_faulty_agent()

    oko.send("a", "say: Allow this command? 1: this once, 2: no")

    oko.wait_for_state("a", "idle")
    assert oko.send("a", "Go on.")["delivery"] == "submitted"


def test_an_exited_and_a_stopped_agent_are_refused_with_their_cause(oko):
    team = oko.start_team("dead", "stopped", "well")
    end(team["dead"]["pid"])
    os.kill(team["stopped"]["pid"], signal.SIGSTOP)
    poll_until(lambda: psutil.Process(team["stopped"]["pid"]).status() == psutil.STATUS_STOPPED)

    result = oko.run(
        "sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text", "Go."
    )

    report = json.loads(result.stdout)
    assert [(row["name"], row["delivery"]) for row in report["sent"] + report["failed"]] == [
        ("well", "submitted"),
        ("dead", "refused"),
        ("stopped", "refused"),
    ]
    assert [
        instruction["session"] for instruction in oko.get_json("instructions", "list")["instructions"]
    ] == [team["well"]["session"]]


@pytest.mark.parametrize("words", [("--now",), ("--intervention", "redirect")])
def test_a_redirect_is_delivered_to_the_running_turn_before_held_messages(oko, start_faulty_agent, words):
    agent = start_faulty_agent()
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with open(oko.project / "gate", "w"):
        held_delivery, redirect = oko.send("a", "Later."), oko.send("a", "Stop that.", *words)
        assert redirect["delivery"] == "queued"
        assert read_agent_input(oko, agent).endswith("Stop that. \x1b[201~\x13")

    oko.wait_for_delivery(held_delivery["message"], "submitted")
    assert oko.get_delivery(redirect["message"])["delivery"] == "submitted"
    assert read_agent_log(oko, agent, "received") == ["run: cat gate", "Stop that.", "Later."]


@pytest.mark.parametrize(
    ("fault", "delivery", "expected_texts"),
    [("rests-after-abort=1.5", "submitted", ["Stop that."]), ("forgets-redirects", "unknown", [])],
)
def test_an_agent_is_not_idle_while_a_redirect_is_pending(
    oko, start_faulty_agent, fault, delivery, expected_texts
):
    agent = start_faulty_agent(fault)
    oko.send("a", "run: sleep 600")
    redirect = oko.send("a", "Stop that.", "--now")
    oko.get_output("sessions", "interrupt", "a")

    oko.get_output("sessions", "wait", "a", "--until", "idle")

    assert read_agent_log(oko, agent, "received") == ["run: sleep 600", *expected_texts]
    oko.wait_for_delivery(redirect["message"], delivery)


def test_a_message_waits_for_the_turn_of_a_pending_redirect(oko, start_faulty_agent):
    agent = start_faulty_agent("rests-after-abort=2")
    oko.send("a", "run: sleep 600")
    oko.send("a", "Stop that.", "--now")
    oko.get_output("sessions", "interrupt", "a")

    oko.deliver_message("a", "Later.")

    assert read_agent_log(oko, agent, "received") == ["run: sleep 600", "Stop that.", "Later."]


def test_a_dropped_redirect_blocks_no_message_on_a_constantly_changing_screen(oko, start_faulty_agent):
    agent = start_faulty_agent("forgets-redirects", "ticks=0.3")
    oko.send("a", "run: sleep 600")
    oko.send("a", "Stop that.", "--now")
    held_delivery = oko.send("a", "Later.")

    oko.get_output("sessions", "interrupt", "a")

    oko.wait_for_delivery(held_delivery["message"], "submitted")
    assert read_agent_log(oko, agent, "received") == ["run: sleep 600", "Later."]


def test_the_callers_session_variables_do_not_reach_the_agent(oko):
    use_faulty_agent(oko)
    markers = {"CLAUDE_CODE_CHILD_SESSION": "1", "CLAUDECODE": "1", "CODEX_THREAD_ID": "x", "TMUX": "y"}

    agent = oko.start("a", env=markers | {"API_KEY": "made-up-secret"})

    (env,) = read_agent_log(oko, agent, "env")
    assert env["API_KEY"] == "made-up-secret"
    assert markers.keys().isdisjoint(env)
    assert b"made-up-secret" not in b"".join(read_directory_contents(oko.state).values())
