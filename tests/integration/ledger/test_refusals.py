"""Rules are printed completely or not at all, and each failed session is reported with its cause."""

import pytest

from oko.io.ledger.parallel_reads import read_in_parallel
from tests.support.ledger.ledgers import RULE_TEXT, Ledger, run_hook
from tests.support.transcripts.readers import get_recent_timestamp
from tests.support.transcripts.writers import START_TIMESTAMP


def parse_causes(refusal):
    lines = (
        line.removeprefix("  session ") for line in refusal.splitlines() if line.startswith("  session ")
    )
    return dict(line.split(": ", 1) for line in lines)


def shift_timestamps(writer):
    writer.path.write_text(writer.path.read_text().replace("2026-01-01T08", "2026-01-01T09"))


def test_missing_and_unreadable_transcripts_are_each_reported(oko, ledger):
    valid_transcript, missing_transcript, corrupt_transcript, directory = (
        ledger.create_rule(),
        *(ledger.create_session(RULE_TEXT) for _ in range(3)),
    )
    for transcript in (missing_transcript, corrupt_transcript, directory):
        ledger.record_unstored_rule(transcript.session, 1)
        transcript.path.unlink()
    corrupt_transcript.path.write_text("{torn\n")
    directory.path.symlink_to(directory.path.parent)
    sessions = [
        transcript.session
        for transcript in (valid_transcript, missing_transcript, corrupt_transcript, directory)
    ] + ["nobody"]

    causes = parse_causes(
        ledger.run_expecting_refusal("rules", *(f"--session={session}" for session in sessions), "--json")
    )

    assert causes.keys() == set(sessions[1:])
    assert "is missing" in causes[missing_transcript.session]
    assert "line 1 is not a record" in causes[corrupt_transcript.session]
    assert "no transcript of session nobody" in causes["nobody"]


def test_the_session_option_rejects_an_id_prefix(oko):
    session = Ledger(oko).create_rule().session
    assert f"only the start of {session}" in oko.run_expecting_error(
        "tasks", "rules", "--session", session[:8]
    )


def test_unreconciled_sessions_refuse_rules_and_map_without_modifying_the_ledger(oko, ledger):
    valid_transcript, *retimed_transcripts = (
        ledger.create_rule(f"Rule {index}.", now=START_TIMESTAMP + 60 * index) for index in range(3)
    )
    for transcript in retimed_transcripts:
        shift_timestamps(transcript)
    assert oko.run_expecting_error("tasks", "sweep").count("unreconciled") == 2
    rows_before = [
        ledger.execute_sql(f"SELECT * FROM oko_{table} ORDER BY 1")
        for table in ("messages", "readings", "mismatches")
    ]

    for arguments in (
        ["rules", "--all"],
        [
            "map",
            *(f"--session={transcript.session}" for transcript in (valid_transcript, *retimed_transcripts)),
        ],
    ):
        causes = parse_causes(ledger.run_expecting_refusal(*arguments, "--json"))
        assert causes.keys() == {transcript.session for transcript in retimed_transcripts}
        for minute, transcript in enumerate(retimed_transcripts, 1):
            assert f"message 1 at 2026-01-01T08:0{minute}:01" in causes[transcript.session]
            assert f"transcript has it at 2026-01-01T09:0{minute}:01" in causes[transcript.session]
    context = run_hook(oko)
    assert ("could not read" in context, "Rule 0." in context, "no standing" in context) == (
        True,
        False,
        False,
    )
    assert ledger.list_rule_texts("--session", valid_transcript.session) == ["Rule 0."]
    assert "--reconcile" in oko.run("doctor").stdout
    assert rows_before == [
        ledger.execute_sql(f"SELECT * FROM oko_{table} ORDER BY 1")
        for table in ("messages", "readings", "mismatches")
    ]

    oko.get_output("tasks", "sweep", "--reconcile")
    assert [(rule["text"], rule["at"][11:13]) for rule in ledger.list_rules()] == [
        ("Rule 0.", "08"),
        ("Rule 1.", "09"),
        ("Rule 2.", "09"),
    ]


def test_a_later_service_sweep_detects_changes_in_transcripts_and_in_the_ledger(oko, ledger):
    unchanged_session, appended_session, retimed_session, emptied_session, erased_session, altered_session = (
        sessions
    ) = [ledger.create_session(RULE_TEXT, now=int(get_recent_timestamp())) for _ in range(6)]
    with open(unchanged_session.path, "a") as file:
        file.write("{torn\n")
    oko.get_output("up")
    assert oko.get_json("tasks", "sweep")["stored"] == len(sessions)
    appended_session.add_user_message("More.").save()
    retimed_session.path.write_text(retimed_session.path.read_text().replace(".000Z", ".500Z"))
    emptied_session.path.write_text("")
    ledger.execute_sql("DELETE FROM oko_messages WHERE session = ?", erased_session.session)
    ledger.execute_sql(
        "UPDATE oko_messages SET words = ? WHERE session = ?", b"Do force-push.", altered_session.session
    )

    for stored_count in (2, 0):
        report = oko.call("tasks.sweep")

        assert report["stored"] == stored_count
        assert {failure["source"] for failure in report["failed"]} == {
            transcript.session for transcript in (retimed_session, emptied_session, altered_session)
        }
        assert [failure["source"] for failure in report["unread"]] == [str(unchanged_session.path)]


def test_an_in_place_edit_is_detected_after_an_append(oko):
    ledger = Ledger(oko)
    writer = ledger.create_rule("Never force-push.").add_answer("At length. " * 1000).save()
    oko.get_output("up")
    oko.get_output("tasks", "sweep")
    oko.get_output("sessions", "search", "force")
    with open(writer.path, "r+b") as file:
        file.seek(file.read().index(b"Never"))
        file.write(b"Again")
    writer.add_user_message("More.").save()

    assert "different text" in oko.run_expecting_error("tasks", "sweep")
    oko.get_output("down")
    assert [agent["title"] for agent in oko.get_json("sessions", "agents")["sessions"]] == [
        "Again force-push."
    ]


def test_reconciling_renumbers_readings_by_text_and_quotes_orphaned_readings(oko, ledger):
    writer = ledger.create_session("Dropped rule.", "Hello.", RULE_TEXT)
    for number in (1, 3):
        oko.get_output("tasks", "kind", writer.session, number, "rule", "--sweep")
    lines = writer.path.read_text().splitlines(keepends=True)
    writer.path.write_text("".join(line for line in lines if "Dropped rule." not in line))

    assert "no operator message 3" in oko.run("tasks", "sweep").stderr
    assert "no longer holds its text: Dropped rule." in oko.get_output("tasks", "sweep", "--reconcile")
    assert [(rule["number"], rule["text"]) for rule in ledger.list_rules()] == [(2, RULE_TEXT)]


def test_an_unstored_rule_is_never_read_from_another_message(oko, ledger):
    writer = ledger.create_session(RULE_TEXT, "Hello.")
    ledger.record_unstored_rule(writer.session, 1)
    writer.path.write_text(writer.path.read_text().replace(f'{RULE_TEXT}"', "torn"))

    assert "unreconciled" in ledger.run_expecting_refusal("rules", "--open")
    assert "unreconciled" in oko.run_expecting_error("tasks", "sweep")
    assert ledger.execute_sql("SELECT count(*) FROM oko_messages") == [(0,)]


def test_every_unreconciled_session_can_be_reconciled(oko):
    ledger = Ledger(oko)
    deleted_transcript, truncated_transcript = (
        ledger.create_rule(now=START_TIMESTAMP),
        ledger.create_session("Hello."),
    )
    original_content = truncated_transcript.path.read_bytes()
    truncated_transcript.add_user_message("Cut off.").save()
    oko.get_output("tasks", "kind", truncated_transcript.session, 2, "rule")
    truncated_transcript.path.write_bytes(original_content)
    shift_timestamps(deleted_transcript)
    assert oko.run_expecting_error("tasks", "sweep").count("unreconciled") == 2
    deleted_transcript.path.unlink()

    assert "Cut off." in oko.get_output("tasks", "sweep", "--reconcile")
    assert oko.get_json("tasks", "rules", "--all")["unstored"] == []
    assert ledger.list_rule_texts() == [RULE_TEXT]


def test_a_deleted_transcript_is_not_a_mismatch(oko, ledger):
    writer = ledger.create_rule()
    writer.path.unlink()

    oko.get_output("tasks", "sweep", "--reconcile")
    assert (
        ledger.list_rule_texts()
        == [message["text"] for message in ledger.get_task_map(writer.session)]
        == [RULE_TEXT]
    )


def test_malformed_messages_refuse_with_the_decoders_cause(oko, ledger):
    faults = {
        ("words", b"\xff\xfe"): "can't decode byte 0xff",
        ("words", b""): "its text is empty",
        ("words", b"Never force-pull."): "does not match its checksum",
        ("said_at", "yesterday"): "'yesterday' is not RFC 3339",
        ("session", "stranger"): "a different session, stranger",
    }
    sessions = [ledger.create_rule().session for _ in faults]
    for session, (column, value) in zip(sessions, faults, strict=True):
        ledger.execute_sql(f"UPDATE oko_messages SET {column} = ? WHERE session_key = ?", value, session)

    causes = parse_causes(ledger.run_expecting_refusal("rules", "--all"))

    for session, cause in zip(sessions, faults.values(), strict=True):
        assert cause in causes[session]
    oko.get_output("tasks", "sweep", "--reconcile")
    assert ledger.list_rule_texts() == [RULE_TEXT] * len(faults)


def test_a_zero_number_is_refused_and_an_absent_time_is_not(oko, ledger):
    ledger.create_rule()
    ledger.execute_sql("UPDATE oko_messages SET said_at = NULL")
    assert [rule["at"] for rule in ledger.list_rules()] == [None]

    for table in ("oko_messages", "oko_readings"):
        ledger.execute_sql(f"UPDATE {table} SET number = 0")
    assert "malformed" in ledger.run_expecting_refusal("rules", "--all")


def test_each_failed_query_is_reported_with_its_session(oko, ledger):
    sessions = {ledger.create_rule().session for _ in range(3)}
    ledger.execute_sql("ALTER TABLE oko_messages RENAME TO moved")

    causes = parse_causes(ledger.run_expecting_refusal("rules", "--all"))

    assert causes.keys() == sessions
    assert all("oko_messages" in cause for cause in causes.values())


def test_a_missing_readings_table_is_an_error_and_not_an_empty_result(oko, ledger):
    ledger.create_rule()
    ledger.execute_sql("DROP TABLE oko_readings")
    assert "no set of rule readings came back" in ledger.run_expecting_refusal("rules", "--all")


def test_an_older_format_is_migrated_with_its_rules(oko, ledger):
    ledger.create_rule()
    ledger.execute_sql("DROP TABLE oko_origins")
    for column in ("scope", "repository", "checksum"):
        ledger.execute_sql(f"ALTER TABLE oko_readings DROP COLUMN {column}")
    ledger.execute_sql("ALTER TABLE oko_messages DROP COLUMN checksum")
    ledger.execute_sql("DROP TABLE oko_machines")
    ledger.execute_sql("DELETE FROM oko_format WHERE version > 1")

    assert ledger.list_rule_texts() == [RULE_TEXT]
    assert ledger.execute_sql("SELECT count(*) FROM oko_machines") == [(0,)]


def test_a_ledger_that_is_emptied_or_newer_is_refused(oko, ledger):
    ledger.create_rule()
    ledger.execute_sql("INSERT INTO oko_format VALUES (99)")
    assert "upgrade Oko" in ledger.run_expecting_refusal("rules", "--all")

    ledger.execute_sql("DROP TABLE oko_format")
    assert "its tables are missing" in ledger.run_expecting_refusal("rules", "--all")


@pytest.mark.parametrize("has_service", [False, True])
def test_a_corrupt_or_deleted_ledger_file_is_refused_and_not_modified(oko, has_service):
    ledger, path = Ledger(oko), oko.state / "ledger.db"
    ledger.create_rule()
    if has_service:
        oko.get_output("up")
    path.write_bytes(b"damaged" * 1000)

    assert "not a database" in ledger.run_expecting_refusal("rules", "--all")
    assert "not a database" in ledger.run_expecting_refusal("sweep")
    assert path.read_bytes() == b"damaged" * 1000
    path.unlink()
    assert "existed and is missing" in ledger.run_expecting_refusal("rules", "--all")
    assert "existed and is missing" in run_hook(oko)


def test_a_crashed_read_reports_its_operation_and_payload():
    faults = {"words": RuntimeError("it broke"), "other": RuntimeError(b"\0", 7), "none": MemoryError()}

    def read_session(session):
        if session in faults:
            raise faults[session]
        return session

    results, failures = read_in_parallel("reading", [*faults, *"abcdefgh"], read_session)

    assert results.keys() == set("abcdefgh")
    assert failures == {
        "words": "reading crashed: RuntimeError: it broke",
        "other": "reading crashed: RuntimeError, with a payload of type bytes, int",
        "none": "reading crashed: MemoryError, with no payload",
    }


@pytest.mark.parametrize("query", ["password=top&hush", "password:hush", "conninfo=hush"])
def test_an_unknown_parameter_of_the_url_is_refused_and_not_quoted(oko, query):
    stderr = Ledger(oko, f"postgresql://127.0.0.1:1/x?{query}").run_expecting_refusal("rules", "--all")
    assert ("libpq does not know" in stderr, "hush" in stderr) == (True, False)
