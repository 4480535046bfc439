"""One sequence of events decodes identically for every harness."""

import pytest

from oko.core.entries import TranscriptSource
from oko.core.fingerprints import compute_fingerprint
from oko.core.token_totals import TokenTotals
from oko.core.transcripts.events import TurnEnd
from oko.io.system.home import Home
from oko.io.transcripts.commits import read_commit_calls
from oko.io.transcripts.operator_messages import ReceivedMessageReader, extract_operator_messages
from tests.support.transcripts.readers import (
    read_kinds_and_texts,
    read_session_entries,
    save_and_read_activity,
)
from tests.support.transcripts.writers import WRITER_CLASSES, ClaudeWriter, CodexWriter


@pytest.fixture(params=WRITER_CLASSES, ids=lambda writer_class: writer_class.harness)
def writer(request, tmp_path):
    return request.param(tmp_path)


def test_a_turn_is_decoded_completely_and_in_order(writer, tmp_path):
    writer.add_user_message("fix it").add_thinking("where?").add_tool_call(
        "c1", "ls missing"
    ).add_tool_result("c1", "no such file", error=True)
    writer.add_tool_call("c2", "ls").add_tool_result("c2", "a.py").add_answer("done").refuse_stop(
        "work remains"
    ).save()

    entries, read_error_causes = read_session_entries(tmp_path, writer.session)

    assert [(entry.kind, entry.text, entry.call, entry.error) for entry in entries] == [
        ("user", "fix it", None, False),
        ("thinking", "where?", None, False),
        ("assistant", "", None, False),
        ("tool_result", "no such file", "c1", True),
        ("assistant", "", None, False),
        ("tool_result", "a.py", "c2", False),
        ("assistant", "done", None, False),
        ("stop_refusal", "work remains", None, False),
    ]
    (call,) = entries[2].calls
    assert (call.id, call.tool) == ("c1", entries[3].tool)
    assert "ls missing" in str(call.arguments)
    assert read_error_causes == []


def test_only_sent_messages_are_numbered(writer, tmp_path):
    writer.add_user_message("again").interrupt().add_shell_escape("ls", "a.py").compact(
        "so far"
    ).add_user_message("again").save()

    entries, _ = read_session_entries(tmp_path, writer.session)

    sender = None if writer.harness == "pi" else "operator"  # pi does not record that a prompt was typed
    assert [(entry.number, entry.ordinal, entry.sender) for entry in entries if entry.kind != "meta"] == [
        (1, 1, sender),
        (2, 2, sender),
    ]
    assert any("so far" in entry.text for entry in entries)
    assert any("a.py" in entry.text for entry in entries)


def test_a_provider_failure_is_not_decoded_as_an_answer(writer, tmp_path):
    activity = save_and_read_activity(writer.add_user_message("go").add_provider_error("429 slow down"))

    assert (activity.turn_end, activity.final_text) == (TurnEnd.FAILED, "429 slow down")
    assert read_kinds_and_texts(tmp_path, writer.session)[1:] == [("provider_failure", "429 slow down")]


def test_the_turn_state_tracks_the_records(writer):
    running_activity = save_and_read_activity(
        writer.add_user_message("go").add_tool_call("c1", "cd app && cargo test --all")
    )
    assert running_activity.turn_open
    assert [call.shape.split()[1:] for call in running_activity.running] == [["cargo", "test"]]

    interrupted_activity = save_and_read_activity(writer.interrupt())
    assert (interrupted_activity.turn_end, interrupted_activity.running) == (TurnEnd.INTERRUPTED, ())

    answered_activity = save_and_read_activity(writer.add_user_message("on").add_answer("all done"))
    assert (answered_activity.turn_end, answered_activity.final_text) == (TurnEnd.ANSWERED, "all done")
    assert save_and_read_activity(writer.refuse_stop("not yet")).turn_open


def test_the_activity_contains_the_session_metadata(writer):
    activity = save_and_read_activity(
        writer.add_user_message("fix the parser\nplease")
        .add_tool_call("c", "ls")
        .add_tool_result("c", "")
        .add_answer("ok")
    )

    assert (activity.cwd, activity.model, activity.title) == ("/srv/app", "model-1", "fix the parser please")
    assert activity.tokens == TokenTotals(20, 10)
    assert [message.fingerprint for message in activity.received] == [
        compute_fingerprint("fix the parser\nplease")
    ]


def test_background_work_continues_after_the_turn_ends(writer):
    writer.add_user_message("go").add_tool_call("c", "make").add_background_result("c", "task").add_answer(
        "started"
    )

    assert len(save_and_read_activity(writer).background) == 1
    assert save_and_read_activity(writer.finish_background("task")).background == ()


def test_a_commit_counts_only_in_the_result_of_a_git_commit_call(writer, tmp_path):
    writer.add_user_message("go").add_tool_call("c1", "git add . && git commit -m fix").add_tool_result(
        "c1", "[main 0bd28d5] fix\n 1 file"
    )
    writer.add_tool_call("c2", "cat notes").add_tool_result("c2", "[main 71ce322] quoted").save()

    assert [
        commit for entry in read_session_entries(tmp_path, writer.session)[0] for commit in entry.commits
    ] == ["0bd28d5"]


def test_message_numbers_continue_in_a_second_file_of_the_session(writer, tmp_path):
    writer.add_user_message("first").add_user_message("second").save()
    subsequent_writer = type(writer)(tmp_path, writer.session, now=writer.now + 60)
    subsequent_writer.path = subsequent_writer.path.parent / "0" / subsequent_writer.path.name
    subsequent_writer.add_user_message("third").save()

    entries, _ = read_session_entries(tmp_path, writer.session)

    assert [(entry.number, entry.text) for entry in entries] == [(1, "first"), (2, "second"), (3, "third")]


def test_a_commit_that_completes_after_its_script_is_attributed_to_the_session(tmp_path):
    codex = (
        CodexWriter(tmp_path)
        .add_user_message("go")
        .add_tool_call("c", "make && git commit -m x")
        .add_tool_result("c", "running")
    )
    for command in ("git log", "make && git commit -m x"):
        output = f"[main {'0123abc' if 'make' in command else '4567def'}] x"
        argv = ["/bin/bash", "-lc", command]
        codex.add_item("CommandExecution", id="exec-2", command=argv, exit_code=0, aggregated_output=output)

    assert [commit.ids for commit in save_and_read_activity(codex).commits] == [("0123abc",)]
    (call,) = read_commit_calls(TranscriptSource(str(codex.path), "codex", codex.session))
    assert (call.printed_ids, call.ended_at) == (("0123abc",), codex.now)


def test_a_commit_at_the_end_of_a_long_script_counts(writer):
    writer.add_tool_call("c", f"cat > notes <<EOF\n{'git ' * 50_000}\nEOF\ngit commit -m x")

    assert [
        commit.ids
        for commit in save_and_read_activity(writer.add_tool_result("c", "[main 0123abc] x")).commits
    ] == [("0123abc",)]


def test_programmatic_messages_are_excluded_from_operator_messages(tmp_path):
    codex = CodexWriter(tmp_path).add_user_message("typed").add_answer("ok")
    codex.add_event("task_started", turn_attribution={"turn_trigger": "exec"}).add_message("user", "scripted")
    claude = ClaudeWriter(tmp_path).add_user_record("typed", entrypoint="claude-vscode", promptSource="sdk")
    claude.add_user_record("scripted", entrypoint="sdk-py", promptSource="sdk")

    for writer in (codex, claude):
        source = TranscriptSource(
            str(writer.add_user_message("typed again").save().path), writer.harness, writer.session
        )
        extracted_messages = extract_operator_messages(
            Home(str(tmp_path)), ReceivedMessageReader(writer.session).read_sources([source])
        )
        assert (
            [message.text for message in extracted_messages.messages],
            list(extracted_messages.withheld),
        ) == (
            ["typed", "typed again"],
            [2],
        )
