"""`oko tasks rules`: its output, and which transcripts it reads."""

import os
import subprocess
import time

import pytest

from tests.support.ledger.ledgers import RULE_TEXT, SPECIAL_CHARACTER_RULE, WRITER_CLASSES, Ledger
from tests.support.transcripts.writers import START_TIMESTAMP


def corrupt_transcript(writer):
    writer.path.write_text("no longer a transcript\n")


def test_stored_and_live_reads_return_the_same_text_number_and_reader(oko, ledger):
    texts = [f"{SPECIAL_CHARACTER_RULE} \0 {writer.harness}" for writer in WRITER_CLASSES]
    sessions = [
        ledger.create_session("Hello.", text, writer=writer, now=START_TIMESTAMP - 100 * index).session
        for index, (writer, text) in enumerate(zip(WRITER_CLASSES, texts, strict=True))
    ]
    for session in sessions:
        ledger.record_unstored_rule(session, 2, "--by", session)
    session_arguments = [argument for session in sessions for argument in ("--session", session)]

    live_rules = ledger.list_rules(*session_arguments)
    assert oko.get_json("tasks", "rules", "--all") == {"rules": [], "unstored": sorted(sessions)}
    assert oko.get_json("tasks", "sweep")["stored"] == 8

    expected = [
        (session_id, 2, text, session_id, str(oko.project))
        for session_id, text in zip(sessions, texts, strict=True)
    ][::-1]
    assert [
        (rule["session"], rule["number"], rule["text"], rule["reader"], rule["cwd"]) for rule in live_rules
    ] == expected
    assert (
        ledger.list_rules("--all")
        == ledger.list_rules(*session_arguments)
        == ledger.list_rules("--open")
        == live_rules
    )
    oko.get_output("up")
    assert ledger.list_rules("--all") == live_rules


def test_rules_prints_time_session_number_reader_and_full_text(oko, ledger):
    assert oko.get_output("tasks", "rules", "--all") == "no standing rules in scope\n"
    session = ledger.create_rule(SPECIAL_CHARACTER_RULE, now=START_TIMESTAMP).session

    heading = f"2026-01-01T08:00:01.000Z  {session} #1  read by the session  in {oko.project}  (global)"
    assert oko.get_output("tasks", "rules", "--all") == f"{heading}\n{SPECIAL_CHARACTER_RULE}\n"


def test_keywords_do_not_determine_the_kind_of_a_message(oko, ledger):
    session = ledger.create_session("Never, ever, always: this is a RULE.", "Blue.").session
    oko.get_output("tasks", "sweep")
    oko.get_output("tasks", "kind", session, 2, "RULE")

    assert [(rule["text"], rule["reader"]) for rule in ledger.list_rules()] == [("Blue.", "operator")]


def test_a_transcript_is_read_only_for_a_rule_that_is_not_stored(oko, ledger):
    stored_transcript, unclassified_transcript, partly_stored_transcript = (
        ledger.create_rule(),
        ledger.create_session("Hello."),
        ledger.create_rule("First."),
    )
    partly_stored_transcript.add_user_message("Second.").save()
    ledger.record_unstored_rule(partly_stored_transcript.session, 2)
    corrupt_transcript(stored_transcript)
    corrupt_transcript(unclassified_transcript)

    assert ledger.list_rule_texts("--open") == [RULE_TEXT, "First.", "Second."]
    assert ledger.list_rule_texts("--session", unclassified_transcript.session) == []

    corrupt_transcript(partly_stored_transcript)
    stored_transcript.path.unlink()
    assert ledger.list_rule_texts("--session", stored_transcript.session) == [RULE_TEXT]
    assert ledger.list_rule_texts("--all") == [RULE_TEXT, "First."]
    assert str(partly_stored_transcript.path) in ledger.run_expecting_refusal("rules", "--open")


def test_open_selects_live_sessions_and_hours_uses_the_file_mtime(oko):
    ledger = Ledger(oko)
    for hours in (0, 5, 50):
        os.utime(ledger.create_rule(f"{hours} h").path, (time.time() - 3600 * hours,) * 2)
    oko.start("gone", "--text", "ended")
    oko.get_output("tasks", "kind", "gone", 1, "rule")
    assert "ended" in ledger.list_rule_texts("--open")
    oko.get_output("sessions", "end", "gone")

    for _ in ("with the service", "without"):
        assert ledger.list_rule_texts("--open") == ["0 h", "5 h"]
        assert ledger.list_rule_texts("--open", "--hours", 1) == ["0 h"]
        assert ledger.list_rule_texts("--session", "gone") == ["ended"]
        oko.get_output("down", "--all")
    assert ledger.list_rule_texts("--open", "--hours", 60) == ["0 h", "5 h", "50 h"]


def test_a_session_is_found_by_its_key_regardless_of_prefix(oko, ledger):
    transcript = ledger.create_rule()
    prefixed_id = f"2026-01-01T08-00-00-000Z_{transcript.session}"
    ledger.execute_sql("UPDATE oko_readings SET session = ?", prefixed_id)

    assert ledger.list_rule_texts("--all") == ledger.list_rule_texts("--session", prefixed_id) == [RULE_TEXT]


def test_two_sessions_that_share_a_key_are_never_mixed(oko, ledger):
    ledger.create_rule(session="one_1")
    ledger.create_session("Another's words.", session="two_1")

    assert "another session, one_1" in oko.run_expecting_error("tasks", "sweep")
    assert ledger.list_rule_texts() == [RULE_TEXT]


def test_here_selects_one_repository_with_its_worktrees(oko):
    ledger, worktree = Ledger(oko), oko.home / "tree"
    assert "is in none" in oko.run_expecting_error("tasks", "rules", "--all", "--here")
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "First"], ["worktree", "add", worktree]):
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        subprocess.run(git, cwd=oko.project, env=oko.env, check=True, capture_output=True)
    for directory in (oko.project / "deleted", worktree, f"{oko.project}-other"):
        ledger.create_rule(str(directory), cwd=str(directory))

    expected_directories = [str(oko.project / "deleted"), str(worktree)]
    assert (
        ledger.list_rule_texts("--all", "--here")
        == ledger.list_rule_texts("--open", "--here")
        == expected_directories
    )


def test_the_operator_withdraws_a_rule_and_can_restore_it(oko, ledger):
    session = ledger.create_rule().session
    assert "only the operator" in ledger.run_expecting_refusal("kind", session, 1, "other", "--by", session)
    assert "oko tasks withdraw" in ledger.run_expecting_refusal("state", session, 1, "done")

    oko.get_output("tasks", "withdraw", session, 1)
    assert ledger.list_rule_texts("--all") == ledger.list_rule_texts("--open") == []
    assert [(message["state"], message["stateBy"]) for message in ledger.get_task_map(session)] == [
        ("withdrawn", "operator")
    ]
    assert "withdrew" in ledger.run_expecting_refusal("kind", session, 1, "rule", "--by", session)

    oko.get_output("tasks", "kind", session, 1, "rule")
    assert ledger.list_rule_texts() == [RULE_TEXT]


@pytest.mark.parametrize(
    ("words", "expected_error"),
    [
        ("rules", "requires --open, --session <id> or --all"),
        ("rules --here", "requires --open"),
        ("rules --all --open", "only one of"),
        ("rules --all --hours 3", "--hours requires --open"),
        ("rules --open --hours nan", "got nan"),
        ("map", "requires --session"),
        ("kind s 0 rule", "above 0"),
        ("kind s 1 law", "invalid choice"),
    ],
)
def test_invalid_arguments_are_a_usage_error(oko, words, expected_error):
    assert expected_error in oko.run_expecting_error("tasks", *words.split(), code=2)


def test_reading_creates_no_ledger(oko):
    oko.get_output("up")
    assert oko.get_json("tasks", "rules", "--open")["rules"] == []
    assert not (oko.state / "ledger.db").exists()
