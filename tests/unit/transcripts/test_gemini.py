"""Gemini CLI's transcripts, whose records repeat and copy each other."""

import json
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oko.core.entries import Entry, Kind, TranscriptSource
from oko.core.transcripts.events import RequestUsage, TokenUsage, TurnEnd
from oko.core.transcripts.search import SearchQuery
from oko.core.usage_limits import parse_reset_time
from oko.harness.gemini.decoder import GeminiDecoder
from oko.harness.gemini.rules_filter import format_heading
from oko.io.index.search import SearchCriteria, search_index
from oko.io.index.store import IndexStore
from oko.io.index.text_writer import index_batch
from oko.io.system.home import Home
from oko.io.transcripts.reader import TranscriptReader, decode_line
from tests.support.transcripts.gemini_writer import GeminiWriter
from tests.support.transcripts.readers import read_session_entries, save_and_read_activity

TEXTS = st.text('ab é\n"\\{', min_size=1, max_size=5).map("word {}.".format)
CALL_IDS = st.sampled_from(["c1", "c2"])
TEXT_METHODS = ["add_user_message", "add_thinking", "add_answer", "add_provider_error", "compact"]
SCRIPTS = st.lists(
    st.tuples(st.sampled_from(TEXT_METHODS), TEXTS)
    | st.tuples(st.sampled_from(["add_tool_call", "add_tool_result", "add_shell_escape"]), CALL_IDS, TEXTS)
    | st.tuples(st.sampled_from(["interrupt", "mark_reload"])),
    max_size=12,
)


@pytest.fixture
def writer(tmp_path):
    return GeminiWriter(tmp_path)


def read_entries(writer):
    entries, read_errors = read_session_entries(writer.save().home, writer.session)
    assert read_errors == []
    return [entry for entry in entries if entry.kind is not Kind.META]


def read_messages(writer):
    return [(entry.number, entry.text) for entry in read_entries(writer) if entry.kind is Kind.USER]


@settings(max_examples=40)
@given(SCRIPTS)
def test_a_serialized_decoder_and_a_usage_decoder_agree_with_a_plain_one(script):
    writer = GeminiWriter(Path(tempfile.gettempdir()))
    for method, *arguments in script:
        getattr(writer, method)(*arguments)
    decoder, restored_decoder = GeminiDecoder(writer.session), GeminiDecoder(writer.session)
    usage_decoder, message_texts = GeminiDecoder(writer.session, is_usage_only=True), []

    for line in writer.drain_buffer().splitlines(keepends=True):
        events = decode_line(decoder, line, 0)
        restored_decoder = msgspec.msgpack.decode(
            msgspec.msgpack.encode(restored_decoder), type=GeminiDecoder
        )

        assert decode_line(restored_decoder, line, 0) == events
        assert [event for event in decode_line(usage_decoder, line, 0) if type(event) is RequestUsage] == [
            event for event in events if type(event) is RequestUsage
        ]
        message_texts += (event.text for event in events if type(event) is Entry and event.number)

    assert message_texts == [step[1] for step in script if step[0] == "add_user_message"]


def test_a_repeated_response_gives_each_part_and_its_tokens_once(writer):
    tokens = {"input": 100, "cached": 60, "output": 5, "thoughts": 2}
    writer.add_user_message("Go.").add_response("On it.", thoughts=[{"description": "Hm."}], tokens=tokens)
    writer.schedule_calls({"c1": {"command": "git commit -m x"}})
    assert save_and_read_activity(writer).turn_open
    writer.add_tool_result("c1", "[main 1234abc] x").add_tool_result("c1", "again").add_answer("Done.")

    entries = read_entries(writer)

    assert [(entry.kind, entry.text.partition("\n")[0], len(entry.calls)) for entry in entries] == [
        *(("user", "Go.", 0), ("thinking", "Hm.", 0), ("assistant", "On it.", 0), ("assistant", "", 1)),
        *(("tool_result", "[main 1234abc] x", 0), ("assistant", "Done.", 0)),
    ]
    activity = save_and_read_activity(writer)
    assert (activity.cwd, activity.turn_end, activity.final_text) == ("/srv/app", TurnEnd.ANSWERED, "Done.")
    assert [commit.ids for commit in activity.commits] == [("1234abc",)]
    events = TranscriptReader(TranscriptSource(str(writer.path), "gemini", writer.session)).read_events()
    assert [event.tokens for event in events if type(event) is RequestUsage] == [
        *(TokenUsage(40, 7, 60), TokenUsage(10, 5))
    ]


def test_no_copy_or_echo_of_a_message_is_a_message(writer):
    writer.add_user_message("Same.").add_answer("One.").compact("Summary").refuse_stop("Not yet.")
    for text in (writer.format_context(), "Same."):  # a truncated history, or a checkpoint
        writer.add_message("user", [{"text": text}])
    writer.add_line({"$patch": {"removeIds": []}}).mark_reload().add_user_message("Same.")

    assert read_messages(writer) == [(1, "Same."), (2, "Same.")]
    assert [entry.text for entry in read_entries(writer) if entry.kind is Kind.STOP_REFUSAL] == ["Not yet."]


def test_a_message_is_the_text_that_was_typed(writer):
    writer.add_message("user", [{"text": "Padded."}], displayContent=[{"text": "Padded.   "}])
    parts = [{"text": "See @src/a.py"}, {"text": "--- Content from referenced files ---"}]
    writer.add_message("user", parts, displayContent=[{"text": "See @a.py"}])
    writer.add_message("user", [{"text": "A command's prompt."}], displayContent=[{"text": "/review"}])

    assert read_messages(writer) == [(1, "Padded."), (2, "See @a.py")]


@pytest.mark.parametrize(("is_interactive", "sender"), [(True, "operator"), (False, "program")])
def test_only_the_hook_shows_who_sent_a_prompt(writer, is_interactive, sender):
    context = f"<hook_context>{format_heading(writer.session, is_interactive=is_interactive)}</hook_context>"
    writer.add_message("user", [{"text": "One."}, {"text": context}], displayContent=[{"text": "One."}])
    writer.add_user_message("Two.").mark_reload().add_user_message("Three.").save()

    events = TranscriptReader(TranscriptSource(str(writer.path), "gemini", writer.session)).read_events()

    assert [(event.text, event.sender) for event in events if type(event) is Entry and event.number] == [
        *(("One.", sender), ("Two.", sender), ("Three.", None))
    ]


def test_the_evidence_has_the_edit_and_the_check_and_no_cancelled_call(writer):
    writer.add_user_message("Go.").add_response("").schedule_calls({"c1": {"file_path": "a.py"}}, "replace")
    writer.finish_calls({"c1": {"output": "Modified."}})
    writer.add_tool_call("c2", "pytest").add_tool_result("c2", "x\n" * 500, error=True)
    writer.add_tool_call("c3", "make test").finish_calls(
        {"c3": {"error": "[Operation Cancelled]"}}, "cancelled"
    )

    activity = save_and_read_activity(writer.interrupt())

    evidence = activity.turn_evidence
    assert (evidence.files, evidence.check, evidence.check_outcome) == (("a.py",), "pytest", "failed")
    assert activity.turn_end is TurnEnd.INTERRUPTED
    assert "run_shell_command make test" not in activity.longest_calls


def test_a_quota_failure_has_a_reset_time(writer):
    writer.add_user_message("Go.").add_provider_error("Your quota will reset after 1h2m3s.")

    activity = save_and_read_activity(writer)

    assert (activity.turn_end, parse_reset_time(activity.final_text, 1000.0)) == (TurnEnd.FAILED, 4723.0)


def test_search_finds_each_part_of_a_repeated_response_once(writer):
    writer.add_response("needle text", thoughts=[{"description": "needle thought"}])
    writer.schedule_calls({"c1": {"command": "needle"}, "c2": {"command": "true"}})
    writer.finish_calls({"c1": {"output": "needle first"}, "c2": {"output": "needle second"}}).save()
    store = IndexStore(Home(str(writer.home)))
    index_batch(store, [TranscriptSource(str(writer.path), "gemini", writer.session)], in_background=False)

    matches = search_index(store, SearchCriteria(query=SearchQuery.parse("needle"), limit=10)).matches

    assert sorted(match.kind for match in matches) == [*["assistant"] * 2, "thinking", *["tool_result"] * 2]
    assert {match.text for match in matches if match.kind == "tool_result"} == {
        "needle first",
        "needle second",
    }


def test_an_older_document_is_read_until_it_is_converted(writer):
    writer.add_user_message("Old.").add_tool_call("c1", "ls").add_tool_result("c1", "a.py").add_answer(
        "Done."
    )
    messages = [
        message for message in writer.history[1:] if "functionResponse" not in str(message["content"])
    ]
    document = {"sessionId": writer.session, "startTime": "2026-01-01T08:00:00.000Z", "messages": messages}
    writer.path.parent.mkdir(parents=True)
    writer.path.with_suffix(".json").write_text(json.dumps(document, indent=2))

    entries, read_errors = read_session_entries(writer.home, writer.session)

    assert ([entry.kind for entry in entries], read_errors) == (
        ["user", "assistant", "tool_result", "assistant"],
        [],
    )
    assert read_messages(writer.add_user_message("New.")) == [(1, "Old."), (2, "New.")]
