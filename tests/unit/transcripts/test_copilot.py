"""Copilot CLI's records, of current and older versions."""

import json
import os

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oko.core.entries import Kind
from oko.core.transcripts.events import RequestUsage, TurnEnd
from oko.core.transcripts.turn_evidence import CheckOutcome
from oko.harness import get_harness
from oko.harness.copilot.decoder import CopilotDecoder
from oko.harness.copilot.workspace import parse_title
from oko.io.agent_state.recorded_dialogs import infer_recorded_statuses
from oko.io.system.home import Home
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.operator_messages import ReceivedMessageReader, extract_operator_messages
from oko.io.transcripts.roots import TranscriptRoot
from tests.support.transcripts.copilot_writer import CopilotWriter
from tests.support.transcripts.readers import (
    read_kinds_and_texts,
    read_session_entries,
    save_and_read_activity,
)

STEPS = (
    lambda writer: writer.add_user_message("Go."),
    lambda writer: writer.add_tool_call("c", "git commit -m x && pytest"),
    lambda writer: writer.add_tool_result("c", "[main 1234567] x\n<shellId: 1 completed with exit code 1>"),
    lambda writer: writer.add_background_result("c", "1"),
    lambda writer: writer.finish_background("1"),
    lambda writer: writer.add_response("", ("q", "ask_user", {})),
    lambda writer: writer.add_answer("Done."),
    lambda writer: writer.refuse_stop("Go."),
    lambda writer: writer.compact("Summary."),
    lambda writer: writer.add_event("assistant.message", content="Old.", outputTokens=3),
    lambda writer: add_exit(writer, 100, 30),
    lambda writer: writer.request_permission("p", "touch x"),
    CopilotWriter.interrupt,
    CopilotWriter.resume,
)


def add_exit(writer, input_tokens, output_tokens):
    usage = {"inputTokens": input_tokens, "outputTokens": output_tokens, "cacheReadTokens": input_tokens // 2}
    return writer.add_event("session.shutdown", modelMetrics={"claude-sonnet-4.6": {"usage": usage}})


def decode_lines(lines, *, restores_state=False, **options):
    decoder, events = CopilotDecoder("s", **options), []
    for line in lines:
        decoder.decode_line(line, events)
        if restores_state:
            decoder = msgspec.json.decode(msgspec.json.encode(decoder), type=CopilotDecoder)
    return events


def build_inventory(home):
    root = TranscriptRoot("copilot", str(home / ".copilot/session-state"))
    inventory = TranscriptInventory([root])
    for path in list(inventory.walk_paths(root.path)):
        inventory.refresh_path(path)
    return inventory


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEPS), max_size=20))
def test_a_restored_decoder_and_a_usage_decoder_emit_the_same_events(tmp_path_factory, steps):
    writer = CopilotWriter(tmp_path_factory.getbasetemp())
    for add_step in steps:
        add_step(writer)
    lines = writer.drain_buffer().splitlines()

    events = decode_lines(lines)

    assert decode_lines(lines, restores_state=True) == events
    usage_events = decode_lines(lines, is_usage_only=True)
    assert [event for event in usage_events if type(event) is RequestUsage] == [
        event for event in events if type(event) is RequestUsage
    ]


def test_only_the_operators_messages_are_numbered(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("First.").add_answer("Done.").refuse_stop("Go on.")
    writer.add_event("user.message", content="A skill.", source="skill-pdf")
    writer.add_event("user.message", content="Continue.", isAutopilotContinuation=True)
    writer.add_event("user.message", content="An old brief.", parentToolCallId="t")
    writer.agent = "helper"
    writer.add_event("user.message", content="A brief.")
    writer.agent = None
    writer.add_shell_escape("ls", "a.txt").compact("Summary.").add_user_message("Go on.").save()

    entries, errors = read_session_entries(tmp_path, writer.session)

    assert errors == []
    assert [(entry.number, entry.text) for entry in entries if entry.kind is Kind.USER] == [
        (1, "First."),
        (2, "Go on."),
    ]
    assert [entry.text for entry in entries if entry.kind is Kind.STOP_REFUSAL] == ["Go on."]


def test_a_sub_agents_answer_does_not_end_the_turn(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("Go.").add_response("", ("t", "task", {}))
    writer.agent = "helper"
    writer.add_response("", ("e", "create", {"path": "/srv/app/a.py"})).add_tool_result("e", "Created")

    activity = save_and_read_activity(writer.add_answer("Helped."))

    assert (activity.turn_open, activity.turn_evidence.files) == (True, ("a.py",))
    writer.agent = None
    activity = save_and_read_activity(writer.add_tool_result("t", "Helped.").add_answer("Done."))
    assert (activity.turn_end, activity.final_text) == (TurnEnd.ANSWERED, "Done.")


def test_a_forks_copies_are_marked_and_cost_nothing(tmp_path):
    writer = CopilotWriter(tmp_path).advance_clock(-100).add_user_message("Old.").add_answer("Copied.")
    writer.advance_clock(200).add_user_message("New.").add_answer("Own.")

    assert save_and_read_activity(writer).tokens.output == 5
    entries, _ = read_session_entries(tmp_path, writer.session)
    assert [entry.text for entry in entries if entry.copied] == ["Old.", "Copied."]


@pytest.mark.parametrize("second_totals", [(400, 70), (500, 100)], ids=["restarted", "cumulative"])
def test_an_old_versions_totals_count_once(tmp_path, second_totals):
    writer = CopilotWriter(tmp_path).add_event("assistant.message", content="One.", outputTokens=20)
    add_exit(writer, 100, 30).resume().add_event("assistant.message", content="Two.", outputTokens=70)

    tokens = save_and_read_activity(add_exit(writer, *second_totals)).tokens

    assert (tokens.input, tokens.cache_read, tokens.output) == (250, 250, 100)


def test_a_background_check_has_no_outcome_until_it_exits(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("Go.").add_tool_call("c", "git commit -m x && pytest")
    status_line = "<command with shellId: 7 is still running after 30 seconds. Use read_bash.>"

    activity = save_and_read_activity(writer.add_tool_result("c", f"{'.' * 900}\n{status_line}"))

    assert (len(activity.background), activity.turn_evidence.check_outcome) == (1, CheckOutcome.RAN)
    writer.finish_background("7", 1).add_response("", ("r", "read_bash", {"shellId": "7"}))
    writer.add_tool_result("r", "[main 1234567] x\n<shellId: 7 completed with exit code 1>")
    activity = save_and_read_activity(writer)
    assert (activity.background, activity.turn_evidence.check_outcome) == ((), CheckOutcome.FAILED)
    assert [commit.ids for commit in activity.commits] == [("1234567",)]


def test_a_headless_prompt_is_not_the_operators_also_after_a_resume(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("Typed.").add_user_message("Typed too.")
    writer.resume().add_user_message("Headless.", is_headless=True)
    writer.resume().add_event("user.message", content="Not yet known.").save()
    reader = ReceivedMessageReader(writer.session)
    reader.read_sources(build_inventory(tmp_path).list_sources(writer.session))

    result = extract_operator_messages(Home(str(tmp_path)), reader)

    assert [message.text for message in result.messages] == ["Typed.", "Typed too."]
    assert "headless run" in result.withheld[3]
    assert [message.text for message in result.unverified_messages] == ["Not yet known."]


def test_a_recorded_dialog_is_open_only_while_its_process_runs(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("Go.").add_tool_call("c", "touch x")
    writer.request_permission("p", "touch x").save()

    def infer_status():
        return infer_recorded_statuses([save_and_read_activity(writer)])[writer.session]

    assert infer_status().dialog is None
    (lock_path := writer.path.with_name(f"inuse.{os.getpid()}.lock")).touch()
    assert infer_status().dialog.text == "touch x"
    os.utime(lock_path, (1, 1))  # as if the pid had been reused
    assert (infer_status().dialog, infer_status().is_running) == (None, False)
    lock_path.touch()
    writer.complete_permission("p")
    assert (infer_status().dialog, len(infer_status().closed_dialogs)) == (None, 1)


def test_a_legacy_document_is_read(tmp_path):
    result = {"type": "success", "log": "no\n<exited with exit code 2>"}
    timeline = [
        {"type": "user", "text": "List."},
        {"type": "tool_call_completed", "callId": "c", "name": "bash", "arguments": {}, "result": result},
        {"type": "copilot", "text": "Failed."},
    ]
    path = tmp_path / ".copilot/history-session-state/session_old-1_1759000000000.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"startTime": "2025-09-27T10:00:00.000Z", "timeline": timeline}, indent=2))

    assert read_kinds_and_texts(tmp_path, "old-1") == [
        *((Kind.USER, "List."), (Kind.ASSISTANT, "")),
        *((Kind.TOOL_RESULT, result["log"]), (Kind.ASSISTANT, "Failed.")),
    ]


@pytest.mark.parametrize(
    ("name", "session"),
    [("a/events.jsonl", "a"), ("b.jsonl", "b"), ("a/files/events.jsonl", None), ("a/data.jsonl", None)],
)
def test_an_agents_own_files_are_not_transcripts(name, session):
    transcripts, path = get_harness("copilot").transcripts, f"/h/.copilot/session-state/{name}"

    assert (
        transcripts.get_owner_from_path(path).session if transcripts.is_transcript(path) else None
    ) == session


@pytest.mark.parametrize(
    ("field", "title"),
    [
        ("name: Fix it", "Fix it"),
        ("summary: 'It''s: here'", "It's: here"),
        ('name: "a \\"b\\""', 'a "b"'),
        ("name: |-\n  A prompt\n  of two lines", None),
        ('name: "a\\nb"', None),
    ],
)
def test_parse_title(field, title):
    assert parse_title(f"id: a\n{field}\nuser_named: false\n") == title


def test_the_title_is_read_from_the_workspace_file(tmp_path):
    writer = CopilotWriter(tmp_path).add_user_message("Go.").save()
    writer.path.with_name("workspace.yaml").write_text("name: Parser fix\nuser_named: true\n")

    assert build_inventory(tmp_path).titles == {writer.session: "Parser fix"}


def test_a_first_message_is_the_operators_once_a_later_read_shows_the_mode(tmp_path):
    writer = CopilotWriter(tmp_path).add_event("user.message", content="Always test.")
    writer.save()
    reader = ReceivedMessageReader(writer.session)
    reader.read_sources(build_inventory(tmp_path).list_sources(writer.session)).clear_messages()
    writer.add_event("system.message", content="You are a terminal assistant.").save()

    reader.read_sources(build_inventory(tmp_path).list_sources(writer.session))

    messages = extract_operator_messages(Home(str(tmp_path)), reader).messages
    assert ([message.text for message in messages], reader.has_invalidated_files) == (["Always test."], True)
