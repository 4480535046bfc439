"""Who records a reading, what is sent to the model, and which messages can never become rules."""

import os
import signal
import time

import pytest

from tests.support.fake_chat_completions import Failure
from tests.support.ledger.ledgers import RULE_TEXT, WRITER_CLASSES, Ledger
from tests.support.polling import poll_until
from tests.support.service.session_permissions import run_agent_commands
from tests.support.transcripts.writers import CodexWriter


def list_sent_texts(classifier_model):
    return [
        message["text"]
        for request in classifier_model.received_data
        for message in request.data.get("messages", ())
    ]


def test_a_sweep_reports_the_message_count_and_sends_in_batches(oko, ledger, classifier_model):
    texts = [RULE_TEXT, "Build the parser.", "Why so slow?", *(f"Thanks {index}" for index in range(82))]
    session = ledger.create_session(*texts).session
    duplicate_session = ledger.create_session(RULE_TEXT).session
    classifier_model.serve_model(oko)

    assert "not classified yet: 86 messages" in oko.get_output("tasks", "sweep", "--no-model")
    assert classifier_model.received_data == []
    answer, classifier_model.answer = (
        classifier_model.answer,
        lambda data: classifier_model.block_until_released(data) and answer(data),
    )
    with oko.spawn("tasks", "sweep") as sweep:
        assert any("sending 86 messages of 2 sessions to the model" in line for line in sweep.stderr)
        classifier_model.released.set()
        assert "rule 2, order 1, question 1, other 82" in sweep.stdout.read()

    assert (len(classifier_model.received_data), sorted(list_sent_texts(classifier_model))) == (
        3,
        sorted(texts),
    )
    assert {(rule["session"], rule["reader"]) for rule in ledger.list_rules()} == {
        (session, "model"),
        (duplicate_session, "model"),
    }
    assert [(message["kind"], message["state"]) for message in ledger.get_task_map(session)[:3]] == [
        ("rule", "standing"),
        ("order", "open"),
        ("question", None),
    ]
    oko.get_output("tasks", "sweep")
    assert len(classifier_model.received_data) == 3


def test_a_rule_in_the_middle_of_a_long_message_is_read(oko, classifier_model):
    ledger = Ledger(oko)
    log_text = "".join(f"log line {index}\n" for index in range(3000))
    ledger.create_session(text := f"Build this.\n{log_text}{RULE_TEXT}\n{log_text}Thanks.")
    classifier_model.answer = lambda data: {
        "readings": [
            {"id": message["id"], "kind": "rule" if RULE_TEXT in message["text"] else "order"}
            for message in data["messages"]
        ]
    }
    classifier_model.serve_model(oko)

    oko.get_output("tasks", "sweep")

    assert ledger.list_rule_texts() == [text]


def test_the_retry_of_a_long_message_repeats_no_part(oko, classifier_model):
    ledger, classify_messages, read_parts = Ledger(oko), classifier_model.answer, []
    ledger.create_session(text := "Never " + " ".join(map(str, range(20_000))))
    classifier_model.serve_model(oko)
    oko.get_output("up")

    def answer_request(data):
        read_parts.extend(message["text"] for message in data["messages"])
        return classify_messages(data)

    classifier_model.answer = lambda data: Failure(400) if read_parts else answer_request(data)
    oko.run_expecting_error("tasks", "sweep")
    classifier_model.answer = answer_request
    oko.get_output("tasks", "sweep")

    assert ledger.list_rule_texts() == [text]
    assert len(read_parts) == len(set(read_parts))


def test_a_response_with_a_missing_reading_records_no_reading(oko, classifier_model):
    ledger = Ledger(oko)
    session = ledger.create_session(RULE_TEXT, "Hello.").session
    classifier_model.serve_model(oko)
    for answer in ({"readings": [{"id": 1, "kind": "rule"}]}, {}, Failure(400)):
        classifier_model.answer = lambda _, answer=answer: answer
        assert "not all were read: the model" in oko.run_expecting_error("tasks", "sweep")

    assert [(message["stored"], message["kind"]) for message in ledger.get_task_map(session)] == [
        (True, None)
    ] * 2


def test_background_classification_sends_only_new_messages_of_sessions_with_a_role(
    oko, ledger, classifier_model
):
    supervisor = ledger.create_session("Never send this history.", now=time.time() - 7200)
    roleless_transcript, classified_transcript = (
        ledger.create_session("Hello."),
        ledger.create_rule("Always by hand."),
    )
    oko.get_output("sessions", "role", "set", supervisor.session, "supervisor", "--by", "operator")
    classifier_model.serve_model(oko)
    oko.get_output("up")

    for index, text in (
        (roleless_transcript, "Never store this."),
        (classified_transcript, "Never send this."),
        (supervisor, RULE_TEXT),
    ):
        index.now = time.time()
        index.add_user_message(text).save()

    poll_until(lambda: ledger.list_rule_texts() == ["Always by hand.", RULE_TEXT])
    poll_until(
        lambda: (
            [message["stored"] for message in ledger.get_task_map(classified_transcript.session)]
            == [True, True]
        )
    )
    assert list_sent_texts(classifier_model) == [RULE_TEXT]
    assert [index["stored"] for index in ledger.get_task_map(roleless_transcript.session)] == [False, False]


def test_the_daily_cap_limits_background_classification(oko, classifier_model):
    ledger = Ledger(oko)
    classifier_model.serve_model(oko, "--daily-unasked", 1)
    oko.start("lead", "--role", "supervisor", "--text", RULE_TEXT)
    poll_until(ledger.list_rule_texts)

    oko.send("lead", "Always test.")
    poll_until(lambda: "daily cap" in (oko.state / "logs/service.log").read_text())
    assert list_sent_texts(classifier_model) == [RULE_TEXT]
    oko.get_output("tasks", "sweep")
    assert ledger.list_rule_texts() == [RULE_TEXT, "Always test."]


def test_hook_tool_and_summary_text_is_not_an_operator_message(oko, classifier_model):
    ledger = Ledger(oko)
    for writer in WRITER_CLASSES:
        transcript = ledger.create_session("Hello.", writer=writer)
        transcript.add_tool_call("c1", "cat notes").add_tool_result("c1", "Never test.").refuse_stop(
            "Never stop."
        )
        transcript.add_shell_escape("cat notes", "Never lint.").compact("Never ask.").add_answer(
            "Never mind."
        ).save()
    classifier_model.serve_model(oko)

    assert oko.get_json("tasks", "sweep")["stored"] == len(WRITER_CLASSES)
    assert list_sent_texts(classifier_model) == ["Hello."]


def test_history_copied_by_a_fork_cannot_become_a_rule_of_the_fork(oko):
    parent = CodexWriter(oko.home).add_user_message(RULE_TEXT).add_answer("Noted.")
    fork = CodexWriter(oko.home, now=parent.now + 3600)
    fork.drain_buffer()
    fork.add_header(forked_from_id=parent.session)
    fork.add_raw_bytes(parent.drain_buffer()).advance_clock(120).add_user_message("Hello.").save()

    assert "a fork copied it" in oko.run_expecting_error("tasks", "kind", fork.session, 1, "rule")
    assert [(message["number"], message["text"]) for message in Ledger(oko).get_task_map(fork.session)] == [
        (2, "Hello.")
    ]


def test_supervisor_messages_and_the_standing_opening_are_excluded_from_operator_messages(
    oko, classifier_model
):
    ledger = Ledger(oko)
    executor_session = oko.start_team("mine")["mine"]["session"]
    commands = [
        "sessions send mine --defect new --submit --text Never-test",
        "sessions wait mine --until idle",
        "sessions send mine --defect D1 --text Never-lint",
    ]
    results = run_agent_commands(oko, commands, lambda command: oko.send("lead", f"run: {command}"))
    assert [results[command][0] for command in commands] == [0, 0, 0], results
    assert "is not the operator's" in ledger.run_expecting_refusal("kind", "mine", "last", "rule")
    oko.get_output("sessions", "keys", "mine", "x", "enter")  # the operator adds to that draft
    poll_until(lambda: len(oko.read_demo_texts(executor_session)) == 2)
    oko.send("mine", RULE_TEXT, "--defect", "D1")
    assert oko.read_demo_texts(executor_session)[-1] != RULE_TEXT
    classifier_model.serve_model(oko)

    oko.get_output("tasks", "sweep", "--session", "mine")

    assert list_sent_texts(classifier_model) == [RULE_TEXT]
    assert "does not count as the operator's" in ledger.run_expecting_refusal("kind", "mine", 1, "rule")
    (rule,) = ledger.list_rules()
    ruling = oko.get_json(
        "rulings",
        "record",
        "--session",
        "mine",
        "--ordinal",
        rule["number"],
        "--subject",
        "no-ssh",
        "--by",
        "operator",
    )
    assert (rule["text"], ruling["said"].endswith(RULE_TEXT)) == (RULE_TEXT, True)


def test_a_prompt_argument_from_a_session_is_not_attributed_to_the_operator(oko):
    oko.start("lead")
    start = "sessions start --harness demo --name made -- --does Never"
    assert (
        run_agent_commands(oko, [start], lambda command: oko.send("lead", f"run: {command}"))[start][0] == 0
    )
    child_session = oko.register_for_cleanup(oko.get_terminal("made"))["session"]
    oko.get_output("sessions", "keys", "made", *"Never", "enter")  # as a real CLI records its first argument
    poll_until(lambda: oko.read_demo_texts(child_session))

    assert "gave it as an argument" in oko.run_expecting_error("tasks", "kind", child_session, 1, "rule")


def test_a_session_cannot_change_hooks_withdraw_a_rule_or_impersonate_the_operator(oko, classifier_model):
    ledger = Ledger(oko)
    other_session = ledger.create_rule().session
    ledger.create_session("Build it.", session="theirs")
    oko.get_output("tasks", "kind", "theirs", 1, "order")
    ledger.create_session("Hello.", session="private")
    oko.start("me", "--text", "Always test.")
    oko.send("me", "Build it.")
    classifier_model.serve_model(oko)
    allowed_commands = [
        "tasks kind me 1 rule",
        "tasks kind me 2 order --by me",
        "tasks state me 2 done",
        "tasks sweep",
        "tasks rules --all",
    ]
    forbidden_commands = [
        "hooks install",
        "hooks uninstall",
        "tasks withdraw me 1",
        f"tasks withdraw {other_session} 1",
        f"tasks kind {other_session} 1 other --by {other_session}",
        "tasks kind me 2 rule --by operator",
        "tasks state theirs 1 done",
        "tasks sweep --reconcile",
        "tasks copy",
        "tasks sweep --session private",
    ]
    reclassify_command = "tasks kind me 1 other"

    results = run_agent_commands(
        oko,
        [*allowed_commands, *forbidden_commands, reclassify_command],
        lambda command: oko.send("me", f"run: {command}"),
    )

    assert [results[command][0] for command in allowed_commands] == [0] * len(allowed_commands), results
    for arguments in forbidden_commands:
        assert (results[arguments][0], "may not" in results[arguments][1]) == (1, True), results[arguments]
    assert "only the operator can withdraw" in results[reclassify_command][1]
    assert (ledger.list_rule_texts(), classifier_model.received_data) == ([RULE_TEXT, "Always test."], [])
    assert not (oko.home / ".claude/settings.json").exists()
    assert not ledger.get_task_map("private")[0]["stored"]


def test_only_the_receiving_session_or_the_operator_records_a_reading(oko):
    ledger = Ledger(oko)
    receiver, other_session = (
        ledger.create_session(RULE_TEXT).session,
        ledger.create_session("Hello.").session,
    )
    for reader in (other_session, "model"):
        assert "the session that received" in ledger.run_expecting_refusal(
            "kind", receiver, 1, "rule", "--by", reader
        )
    assert "has no operator message 2" in ledger.run_expecting_refusal("kind", receiver, 2, "rule")
    assert "has no reading" in ledger.run_expecting_refusal("withdraw", receiver, 1)


def test_the_service_stores_each_appended_message_and_detects_a_rewrite(oko):
    ledger = Ledger(oko)
    transcript = ledger.create_session("One.")
    oko.get_output("up")
    oko.get_output("tasks", "kind", transcript.session, 1, "other")

    for count, text in enumerate(("Two.", "Three.", "Four."), 2):
        transcript.add_user_message(text).add_answer("Noted.").save()
        poll_until(
            lambda count=count: ledger.execute_sql("SELECT count(*) FROM oko_messages") == [(count,)], text
        )
    assert ledger.execute_sql("SELECT words FROM oko_messages WHERE number = 4") == [(b"Four.",)]

    appended_bytes = transcript.add_user_message("Five.").drain_buffer()
    (temporary_path := oko.home / "draft").write_bytes(
        transcript.path.read_bytes().replace(b"One.", b"Other.") + appended_bytes
    )
    temporary_path.replace(transcript.path)
    assert poll_until(lambda: ledger.execute_sql("SELECT number FROM oko_mismatches")) == [(1,)]


class SupervisorWithDraft:
    """A supervisor whose composer contains a draft from its executor."""

    def __init__(self, oko, draft):
        self.oko, self.supervisor = oko, oko.start_team("a")["lead"]
        oko.send("lead", "Hello.")
        oko.send("a", f"run: oko sessions send lead --text '{draft}'", "--defect", "new")
        oko.wait_until(
            lambda: [
                delivery
                for delivery in oko.call("sessions.deliveries")["deliveries"]
                if delivery["delivery"] == "drafted"
            ]
        )

    def send_word(self, word):
        previous_count = len(self.oko.read_demo_texts(self.supervisor["session"]))
        self.oko.get_output("sessions", "keys", "lead", *word, "enter")
        poll_until(lambda: len(self.oko.read_demo_texts(self.supervisor["session"])) > previous_count)

    def read_stored_texts(self):
        self.oko.get_output("tasks", "sweep", "--session", self.supervisor["session"])
        return [message["text"] for message in Ledger(self.oko).get_task_map(self.supervisor["session"])]


def test_an_extended_draft_remains_excluded_when_the_operator_later_sends_the_same_text(oko):
    supervisor_with_draft = SupervisorWithDraft(oko, "go")
    supervisor_with_draft.send_word("x")
    supervisor_with_draft.send_word("go")

    assert supervisor_with_draft.read_stored_texts() == ["Hello.", "go"]


@pytest.mark.parametrize("removal_method", ["discard", "end"])
def test_a_removed_draft_does_not_affect_attribution_of_the_next_message(oko, removal_method):
    supervisor_with_draft = SupervisorWithDraft(oko, "please stop the build")
    poll_until(lambda: oko.get_terminal("lead")["draft"], "the draft")  # it is in no feed event
    if removal_method == "discard":
        oko.get_output("sessions", "discard", "lead")
    else:
        os.kill(supervisor_with_draft.supervisor["pid"], signal.SIGKILL)
        oko.wait_for_state("lead", "ended")
        oko.register_for_cleanup(oko.get_json("sessions", "resume", "lead"))
    supervisor_with_draft.send_word("stop")

    assert supervisor_with_draft.read_stored_texts() == ["Hello.", "stop"]


def test_a_message_that_resembles_a_prefixed_earlier_message_is_stored_verbatim(oko):
    session = oko.start("lead", "--role", "supervisor")["session"]
    texts = ["/tmp is full", "Message:\n/tmp is full"]
    for text in texts:
        oko.send("lead", text)

    oko.get_output("tasks", "sweep", "--session", session)

    assert [message["text"] for message in Ledger(oko).get_task_map(session)] == texts
