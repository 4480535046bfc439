"""Very large, truncated, rewritten and forked transcript files."""

import pytest

from oko.core.token_totals import TokenTotals
from tests.support.transcripts.readers import (
    read_session_entries,
    save_and_read_activity,
)
from tests.support.transcripts.writers import (
    WRITER_CLASSES,
    CodexWriter,
)


@pytest.mark.parametrize("has_new_timestamps", [False, True])
def test_a_forked_rollouts_history_counts_once(tmp_path, has_new_timestamps):
    parent = (
        CodexWriter(tmp_path)
        .add_user_message("old")
        .add_tool_call("c", "ls")
        .add_tool_result("c", "a.py")
        .add_answer("was")
    )
    fork = CodexWriter(tmp_path, now=parent.now + 3600)
    fork.drain_buffer()
    fork.add_header(forked_from_id=parent.session)
    history = parent.save().path.read_bytes()
    fork.add_raw_bytes(
        history.replace(b'"2026-01-01T08:00:', b'"2026-01-01T09:01:') if has_new_timestamps else history
    )
    fork.answers = parent.answers
    fork.advance_clock(120).add_user_message("new").add_answer("is")

    assert (save_and_read_activity(parent).tokens, save_and_read_activity(fork).tokens) == (
        TokenTotals(20, 10),
        TokenTotals(10, 5),
    )
    assert [entry.text for entry in read_session_entries(tmp_path, fork.session)[0] if not entry.copied] == [
        "new",
        "is",
    ]


@pytest.mark.parametrize("kind", WRITER_CLASSES)
def test_a_record_concatenated_to_a_truncated_or_complete_line_is_recovered(tmp_path, kind):
    writer = kind(tmp_path).add_user_message("first").save()
    truncated_record = writer.add_thinking("lost").drain_buffer()[:-40]
    joined_records = (
        writer.add_thinking("after the tear").add_thinking("one").drain_buffer().replace(b"\n", b"", 1)
    )
    pair = writer.add_thinking("two").add_thinking("three").drain_buffer().replace(b"\n", b"", 1)
    writer.add_raw_bytes(truncated_record + joined_records + pair).save()

    entries, (cause,) = read_session_entries(tmp_path, writer.session)

    assert [entry.text for entry in entries] == ["first", "after the tear", "one", "two", "three"]
    assert "is not a record" in cause
