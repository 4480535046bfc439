"""A command affects only the agent and the session that its caller addressed."""

import shlex

import pytest

from tests.support.agent_shell import block_turn
from tests.support.faulty_agent import use_faulty_agent

MUTATING_COMMANDS = [
    "sessions end {}",
    "sessions send {} --submit --text Hello",
    "sessions interrupt {}",
    "sessions keys {} enter",
    "sessions command {} /clear",
    "sessions discard {}",
    "sessions answer {} allow",
    "sessions resume {}",
    "sessions role set {} supervisor --by operator",
    "sessions role clear {}",
    "sessions start --harness demo --supervisor {}",
    "sessions send --executors-of {} --defect new --submit --text Hello",
    "defects assign D1 --owner {}",
]


def test_only_read_only_commands_accept_a_name_prefix(oko):
    started_agent = oko.start("worker-10", "--role", "supervisor")
    oko.deliver_message("worker-10", "First")
    oko.get_output("defects", "record", "--title", "It fails")

    for command in MUTATING_COMMANDS:
        assert "only the start of worker-10" in oko.run_expecting_error(
            *command.format("worker-1").split()
        ), command
    assert "at least 4 characters" in oko.run_expecting_error("sessions", "end", started_agent["session"][:2])

    for command in ("screen", "messages", "deliveries"):
        assert "First" in oko.get_output("sessions", command, "worker-1")
    assert oko.read_demo_texts(started_agent["session"]) == ["First"]
    assert oko.get_json("sessions", "end", started_agent["session"][:8])["id"] == started_agent["id"]


@pytest.mark.parametrize("switch_command", ["clear", "resume"])
def test_a_held_message_does_not_follow_a_session_switch(oko, switch_command):
    use_faulty_agent(oko)
    other_session = oko.start("other")["session"]
    oko.deliver_message("other", "Unrelated")
    oko.get_output("sessions", "end", "other")
    intended_session = oko.start("a", args=["--fault=switches"] * (switch_command == "clear"))["session"]
    end_turn = block_turn(oko, "a")
    message = oko.send("a", "For the first session")["message"]
    if switch_command == "resume":
        oko.get_output("sessions", "keys", "a", *"/resume", "space", *other_session, "enter")

    end_turn()

    oko.wait_until(lambda: oko.get_delivery(message)["stage"] == "done")
    record = oko.get_delivery(message)
    assert (record["delivery"], record["target"]) == ("refused", intended_session)
    assert "For the first session" not in oko.read_demo_texts(oko.get_terminal("a")["session"])
    # `/clear` transfers the name and the failed message to the new session.
    retry_target = oko.get_terminal("a")["session"] if switch_command == "clear" else intended_session
    sign = oko.wait_for_sign(retry_target, "stopped with open work")
    assert f"{message} (“For the first session”) was not delivered" in sign["evidence"]
    oko.get_output(*shlex.split(sign["command"])[1:])
    assert oko.read_demo_texts(retry_target)[-1] == "For the first session"
    oko.wait_until(lambda: not oko.get_signs(retry_target))


def test_a_role_does_not_move_between_unrelated_sessions(oko):
    use_faulty_agent(oko)
    team = oko.start_team("ex")
    oko.deliver_message("ex", "Work", "--defect", "new")
    oko.get_output("sessions", "command", "ex", "/exit")
    oko.wait_for_state("ex", "ended")
    own_session = oko.start("a")["session"]
    oko.deliver_message("a", "Hello")

    for session in (team["ex"]["session"], own_session):
        end_turn = block_turn(oko, "a", "--defect", "D1") if session == own_session else block_turn(oko, "a")
        oko.get_output("sessions", "keys", "a", *"/resume", "space", *session, "enter")
        end_turn()
        oko.wait_until(lambda expected=session: oko.get_terminal("a")["session"] == expected)

    assert oko.get_json("sessions", "role", "show", "lead")["executors"] == [team["ex"]["session"]]


def test_resume_all_resumes_only_the_most_recent_team(oko):
    for names in (["old-1", "old-2"], ["new-1", "new-2"]):
        for name in names:
            oko.start(name, "--text", "Hello")
        oko.get_output("down", "--all")

    resumed_names = [
        oko.register_for_cleanup(agent)["name"]
        for agent in oko.get_json("sessions", "resume", "--all")["resumed"]
    ]

    assert sorted(resumed_names) == ["new-1", "new-2"]
    assert oko.get_json("sessions", "resume", "--all")["resumed"] == []
