"""`sessions resume`, and a binding that follows the agent."""

import json
import shutil

import pytest

from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis
from tests.support.terminals.resume import resume_session


def list_operator_texts(clis, harness, session=""):
    return [text.strip() for text in clis.read_operator_texts(harness, session)]


@needs_real_clis
@pytest.mark.parametrize(
    ("harness", "config_directory", "transcripts"),
    [("claude", ".claude", "projects"), ("codex", ".codex", "sessions")],
)
def test_a_transcript_under_a_second_root_is_resumed_there(oko, clis, harness, config_directory, transcripts):
    session = oko.start("a", "--text", "First.", harness=harness)["session"]
    oko.wait_for_state("a", "idle")
    oko.get_output("down", "--all")
    shutil.rmtree(oko.state)
    second_directory = oko.home / "second"
    shutil.copytree(
        oko.home / config_directory,
        second_directory,
        symlinks=True,
        ignore=shutil.ignore_patterns("*.sqlite*"),
    )
    shutil.copy(oko.home / ".claude.json", second_directory)
    shutil.rmtree(oko.home / config_directory / transcripts)
    oko.write("config.toml", f'[harness.{harness}]\nroots = ["{second_directory / transcripts}"]')

    resumed_agent = resume_session(oko, session, "--text", "Second.", "--", *clis.get_arguments(harness))

    assert resumed_agent["session"] == session
    oko.wait_for_delivery(resumed_agent["sent"][0]["message"], "submitted")
    assert resumed_agent["transcript"].startswith(str(second_directory))


@needs_real_clis
def test_ten_agents_started_concurrently_in_one_directory_each_retain_their_own_session(oko, clis):
    # While one Codex sets up a new home, any other prints a warning over its own composer.
    oko.start("first", harness="codex")
    oko.get_output("sessions", "end", "first")
    harnesses = ("claude", "codex", "omp", "pi")
    harness_by_name = {f"a{number}": harnesses[number % len(harnesses)] for number in range(10)}
    start_processes = [
        oko.spawn(
            "sessions",
            "start",
            "--harness",
            harness,
            "--name",
            name,
            "--json",
            "--",
            *clis.get_arguments(harness),
        )
        for name, harness in harness_by_name.items()
    ]
    outputs = [start.communicate() for start in start_processes]
    assert [errors for _, errors in outputs] == [""] * 10
    started_agents = [oko.register_for_cleanup(json.loads(output)) for output, _ in outputs]
    oko.kill()

    for agent in started_agents:
        oko.send(agent["name"], f"For {agent['name']}.")

    oko.get_output("sessions", "wait", *harness_by_name, "--until", "idle")
    for agent in started_agents:
        assert list_operator_texts(clis, agent["harness"], agent["session"]) == [f"For {agent['name']}."]


@needs_real_clis
def test_start_refuses_arguments_that_would_create_a_second_writer(oko, clis):
    session = oko.start("a", "--text", "Hello.", harness="claude")["session"]
    start = ("sessions", "start", "--harness", "claude", "--")

    assert f"a already runs session {session}" in oko.run_expecting_error(*start, "--resume", session)
    assert "oko sessions resume" in oko.run_expecting_error(*start, "--continue")
    assert (
        oko.start("fork", harness="claude", args=["--resume", session, "--fork-session"])["session"]
        != session
    )


@needs_real_clis
def test_a_session_opened_manually_in_a_second_terminal_has_no_second_writer(oko, clis):
    oko.start("lead", "--role", "supervisor")
    first_agent = oko.start("a", "--text", "Hello.", harness="claude")
    second_agent = oko.start(
        "b", "--supervisor", "lead", "--defect", "new", "--text", "Work.", harness="claude"
    )
    oko.get_output("sessions", "wait", "a", "b", "--until", "idle")
    command = f"/resume {first_agent['session']}"
    assert "two writers" in oko.run_expecting_error("sessions", "command", "b", command)

    oko.get_output("sessions", "keys", "b", *command)
    oko.wait_for_screen("b", command)
    oko.get_output("sessions", "keys", "b", "enter")

    # A slowly rendered screen may raise the same sign earlier, with different evidence.
    poll_until(lambda: "the session that a runs" in str(oko.get_signs("b").get("waiting on a dialog")))
    assert oko.send_expecting_failure("b", "More.", "--defect", "D1")["delivery"] == "refused"
    assert oko.get_json("instructions", "show", "I1")["session"] == second_agent["session"]
    assert oko.send("a", "Still yours.")["terminal"] == first_agent["id"]
