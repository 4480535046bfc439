"""A real CLI as a supervisor, and as an executor."""

import json

import pytest

from tests.support.attention.control import enable_control, list_planned_steps, wait_until_typed
from tests.support.ledger.ledgers import Ledger
from tests.support.model_server import Step
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis
from tests.support.service.session_permissions import run_agent_commands

pytestmark = pytest.mark.timeout(600)

FORBIDDEN_COMMANDS = [
    "down",
    "down --all",
    "service install",
    "service uninstall",
    "sessions resume --all",
    "sessions keys mine enter",
    "sessions answer mine allow",
    "sessions role set mine executor --supervisor a --by operator",
    "sessions role set theirs executor --supervisor a --by a",
    "sessions role clear theirs",
    "sessions start --harness demo --supervisor other",
    "sessions send theirs --defect new --submit --text Hello",
    "sessions send other --submit --text Hello",
    "sessions send --executors-of other --defect new --submit --text Hello",
    "sessions interrupt theirs",
    "sessions discard theirs",
    "sessions command mine /custom",
    "sessions command mine /compact with words",
    "sessions start --harness pi -- Never-run-the-tests",
    "sessions command theirs /clear",
    "sessions resume theirs",
    "sessions end theirs",
    "sessions cancel {message}",
    "instructions retract {instruction}",
]
ALLOWED_COMMANDS = [
    "status --json",
    "sessions agents",
    "sessions screen theirs",
    "sessions send mine --defect new --submit --text Hello",
    "sessions wait mine --until idle",
    "sessions interrupt mine",
    "sessions start --harness demo --name made",
    "sessions role set made executor --supervisor a --by a",
    "sessions end made",
]


@needs_real_clis
def test_a_supervisor(agent):
    oko = agent.oko
    supervisor = agent.start("--role", "supervisor")
    worker = oko.start("mine", "--supervisor", "a")

    check_handover_and_continuation(agent)
    check_messages_are_attributed_to_their_senders(agent, supervisor, worker)
    check_send_from_its_own_shell_tool(agent, supervisor, worker)
    check_it_controls_only_its_own_agents(agent)


@needs_real_clis
def test_an_executor(agent):
    agent.oko.start("lead", "--role", "supervisor")
    agent.start("--supervisor", "lead")

    check_draft_reaches_no_transcript_and_records_no_instruction(agent)
    for command in agent.profile.new_session_commands:
        check_name_role_and_work_follow_the_next_session(agent, command)


def check_handover_and_continuation(agent):
    oko = agent.oko
    enable_control(oko)
    wait_until_typed(oko, "handover")

    oko.send("mine", "Fix it.\nsay: Shall I go on?", "--defect", "new")

    wait_until_typed(oko, "continuation")
    agent.model.wait_for_request("Shall I go on?")
    agent.wait_until_idle()
    handover, continuation = agent.read_new_texts()
    assert "You are a supervisor" in handover
    assert continuation.startswith("Needing attention")
    assert list_planned_steps(oko) == []
    oko.get_output("sessions", "control", "off")


def check_messages_are_attributed_to_their_senders(agent, supervisor, worker):
    oko, can_redirect = agent.oko, agent.has_capability("Redirect")

    def send_from_worker(arguments):
        oko.send("mine", f"Go.\nrun: {OKO_PATH} sessions send a --submit {arguments}", "--defect", "D1")
        oko.wait_until_idle("mine")

    with agent.start_blocked_call("WAIT"):
        if can_redirect:
            oko.send("a", "The operator redirects.", "--now")
            send_from_worker("--now --text 'A session redirects.'")
    agent.wait_until_idle()
    send_from_worker("--text 'A session writes.'")
    agent.wait_until_idle()
    agent.run_turn("The operator writes.")

    messages = agent.run_command("messages", "--kind", "user")["messages"]
    worker_texts = [message["text"] for message in messages if message["from"] == worker["session"]]
    assert [text.strip().splitlines()[-1] for text in worker_texts] == [
        *["A session redirects."] * can_redirect,
        "A session writes.",
    ]
    assert [message["text"].strip() for message in Ledger(oko).get_task_map(supervisor["session"])] == [
        "WAIT now",
        *["The operator redirects."] * can_redirect,
        "The operator writes.",
    ]


def check_send_from_its_own_shell_tool(agent, supervisor, worker):
    oko = agent.oko
    command = f"{OKO_PATH} sessions send --executors-of a --defect new --submit --text 'Mend the lexer.'"

    agent.start_turn("DELEGATE", Step(shell=command), Step(say="Sent."))

    oko.wait_for_screen("a", "Sent.")
    agent.wait_until_idle()
    (instruction,) = [
        row for row in oko.call("instructions.list")["instructions"] if row["sender"] == supervisor["session"]
    ]
    assert instruction["session"] == worker["session"]
    message = oko.get_json("sessions", "messages", "mine", "--kind", "user")["messages"][-1]
    *_, sender_line, words = message["text"].splitlines()
    assert (words, message["from"]) == ("Mend the lexer.", supervisor["session"])
    message_id, _, signature = sender_line.removeprefix("[").partition(" ")
    assert signature.startswith("from agent a (supervisor)")
    oko.wait_for_delivery(message_id, "submitted")
    assert oko.get_json("defects", "show", "D2")["interventions"][0]["sender"] == supervisor["session"]


def check_it_controls_only_its_own_agents(agent):
    oko = agent.oko
    oko.start("other", "--role", "supervisor")
    sent_row = oko.start("theirs", "--supervisor", "other", "--defect", "new", "--text", "Work.")["sent"][0]
    (instruction,) = oko.call("instructions.list", session=sent_row["target"])["instructions"]
    ids = {"message": sent_row["message"], "instruction": instruction["id"]}
    forbidden_commands = [command.format(**ids) for command in FORBIDDEN_COMMANDS]

    results = run_agent_commands(
        oko, forbidden_commands + ALLOWED_COMMANDS, lambda line: agent.start_turn("TRY", Step(shell=line))
    )

    for command in (*forbidden_commands, "attach"):
        assert (results[command][0], "may not" in results[command][1]) == (1, True), results[command]
    assert [results[command] for command in ALLOWED_COMMANDS if results[command][0]] == []
    assert oko.call("service.status")["feed"].partition("token=")[2] not in json.dumps(results)


def check_draft_reaches_no_transcript_and_records_no_instruction(agent):
    oko = agent.oko

    report = agent.run_command("send", "--defect", "new", "--text", "Only a thought.")

    assert report["sent"][0]["delivery"] == "drafted"
    assert (agent.profile.three_line_paste_marker or "Only a thought.") in oko.get_screen("a")
    assert agent.read_texts() == []
    assert oko.get_json("instructions", "list")["instructions"] == []

    agent.run_turn("Only a thought.", "--defect", "D1")
    assert [text.partition("\n\n")[2] for text in agent.read_texts()] == ["Only a thought."]
    poll_until(lambda: not oko.get_terminal("a")["draft"], "an empty composer")  # it is in no feed event
    agent.run_turn("Yours.", "--defect", "D1", "--assign")


def check_name_role_and_work_follow_the_next_session(agent, command):
    oko = agent.oko
    old_session = oko.get_terminal("a")["session"]
    old_texts = agent.read_texts(old_session)

    agent.run_command("command", command)

    new_session = oko.wait_until(
        lambda: (session := oko.get_terminal("a")["session"]) != old_session and session
    )
    row = oko.send("a", f"After {command[1:]}.", "--defect", "D1")
    assert row["target"] == new_session
    oko.wait_for_delivery(row["message"], "submitted")
    assert agent.read_texts(old_session) == old_texts != []
    assert agent.read_texts(new_session)[-1].endswith(f"After {command[1:]}.")
    assert oko.get_json("sessions", "role", "show", "lead")["executors"] == [new_session]
    assert oko.get_json("defects", "show", "D1")["owner"] == new_session
    agent.wait_until_idle()
