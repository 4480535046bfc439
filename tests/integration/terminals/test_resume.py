"""`sessions resume`, and a binding that follows the agent."""

import json
import shutil

from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.terminals.resume import resume_session


def test_a_supervisors_executors_follow_it_and_the_old_interval_is_closed(oko):
    team = oko.start_team("a")
    oko.send("lead", "Hello.")

    new_session = oko.get_json("sessions", "command", "lead", "/clear")["session"]

    assert (
        oko.get_json("sessions", "role", "show", "a")["supervisor"] == new_session != team["lead"]["session"]
    )
    history = json.loads((oko.state / "session-role-history.json").read_text())["intervals"]
    assert {item["session"] for item in history} == {agent["session"] for agent in team.values()}
    states = {item["session"]: item["state"] for item in oko.get_json("sessions", "agents")["sessions"]}
    assert (states[team["lead"]["session"]], states[new_session]) == ("ended", "idle")


def test_concurrent_resumes_start_one_agent(oko):
    session = oko.start("a", "--text", "Hello.")["session"]
    oko.get_output("sessions", "end", "a")

    resume_processes = [oko.spawn("sessions", "resume", session, "--json") for _ in range(4)]

    assert (
        len(
            {
                oko.register_for_cleanup(json.loads(process.communicate()[0]))["pid"]
                for process in resume_processes
            }
        )
        == 1
    )


def test_new_arguments_replace_those_of_the_last_launch(oko):
    use_faulty_agent(oko)
    oko.start("a", "--text", "Hello.", "--model", "m1", args=["--does=say: One."])
    oko.get_output("sessions", "end", "a")

    (args,) = read_agent_log(oko, resume_session(oko, "a", "--model", "m2", "--", "--does=say: Two."), "args")

    assert {"m1", "m2", "--does=say: One.", "--does=say: Two."}.intersection(args) == {
        "m2",
        "--does=say: Two.",
    }


def test_a_missing_transcript_or_directory_is_refused_and_opens_no_blank_session(oko):
    (directory := oko.project / "gone").mkdir()
    oko.start("a", "--text", "Hello.", "--cwd", directory)
    transcript = oko.start("b", "--text", "Hello.")["transcript"]
    oko.get_output("down", "--all")
    directory.rmdir()
    shutil.move(transcript, oko.project)

    assert f"worked in {directory}, which does not exist" in oko.run_expecting_error(
        "sessions", "resume", "a"
    )
    assert f"no longer exists at {transcript}" in oko.run_expecting_error("sessions", "resume", "b")
