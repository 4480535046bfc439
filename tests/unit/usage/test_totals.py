"""Each request counts once, in the right group, whatever the cache holds."""

import json
import random
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from attrs import astuple

from oko.core.times import parse_time
from oko.core.usage.groupings import GroupBy, WorkStart, group_by_day, group_by_work
from oko.io.usage.report import build_transcript_grouping
from oko.io.usage.request_logs import load_current_logs, remove_obsolete_logs, update_logs
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.usage import add_claude_response, add_token_count, add_usage_record
from tests.support.transcripts.writers import WRITER_CLASSES, ClaudeWriter, CodexWriter, PiWriter
from tests.support.usage import open_cache, read_logs, save_source, sum_groups


def sum_input_tokens(*writers, **options):
    return {key: usage_total.tokens.input for key, usage_total in sum_groups(*writers, **options).items()}


def count_tokens_independently(path):
    """With the standard library alone. Returns the input and the output."""
    usage_by_id = {}
    for index, record in enumerate(map(json.loads, path.read_text().splitlines())):
        message, counts = record.get("message", {}), record.get("payload", {}).get("info")
        if counts:  # Codex's running total
            usage_by_id["total"] = counts["total_token_usage"]
        elif message.get("usage"):
            usage_by_id[message.get("id", index)] = message["usage"]
    return tuple(
        sum(usage.get(name) or usage.get(f"{name}_tokens", 0) for usage in usage_by_id.values())
        for name in ("input", "output")
    )


@pytest.mark.parametrize("writer_class", WRITER_CLASSES)
def test_totals_equal_an_independent_count_after_each_append(tmp_path, writer_class):
    generator, writer = random.Random(1), writer_class(tmp_path).add_user_message("go").add_answer("ok")
    steps = [
        lambda: writer.add_user_message('a text with "usage" and "token_count"'),
        lambda: writer.add_thinking("hmm"),
        lambda: writer.add_tool_call("c1", "ls").add_tool_result("c1", "x" * 500),
        lambda: writer.add_answer("done"),
        lambda: writer.compact("summary"),
        lambda: writer.add_provider_error("overloaded"),
        writer.interrupt,
    ]
    for _ in range(20):
        for step in generator.choices(steps, k=4):
            step()
        tokens = sum_groups(writer)[writer.session].tokens

        assert astuple(tokens)[:2] == count_tokens_independently(writer.path)
    assert tokens == save_and_read_activity(writer).tokens


def test_a_response_that_a_sub_agent_or_a_resumed_session_copied_counts_once(tmp_path):
    copied_id = "msg_01234567890123456789abcd"
    original_response = add_claude_response(ClaudeWriter(tmp_path, "original"), copied_id, input_tokens=100)
    sub_agent, resumed_writer = ClaudeWriter(tmp_path, "original"), ClaudeWriter(tmp_path, "a-resumed")
    sub_agent.path = original_response.path.with_suffix("") / "subagents/agent-a1.jsonl"
    for writer, input_tokens in (sub_agent, 20), (resumed_writer, 3):
        add_claude_response(writer, copied_id, input_tokens=100)
        add_claude_response(writer, f"own-{input_tokens}", input_tokens=input_tokens)

    assert sum_input_tokens(sub_agent, resumed_writer, original_response) == {"original": 120, "a-resumed": 3}


def test_a_short_response_id_counts_in_each_session(tmp_path):
    writers = [add_claude_response(ClaudeWriter(tmp_path, name), "msg_1", input_tokens=1) for name in "ab"]

    assert sum_input_tokens(*writers) == {"a": 1, "b": 1}


def test_records_that_a_compaction_appends_again_count_once(tmp_path):
    claude = ClaudeWriter(tmp_path)
    for index in range(40):
        add_claude_response(claude, f"m{index}", input_tokens=1)
    history = bytes(claude.unsaved_bytes)
    sum_groups(claude)

    assert sum_input_tokens(claude.compact("summary").add_raw_bytes(history)) == {claude.session: 40}


def test_a_fork_does_not_count_its_copied_history_when_the_parent_is_deleted(tmp_path):
    claude = ClaudeWriter(tmp_path, "claude").add_user_record("old", promptId="new", turnPromptId="old")
    add_claude_response(claude, "copied", input_tokens=100)
    claude.add_user_record("new", promptId="new", turnPromptId="new")
    add_claude_response(claude, "own", input_tokens=7)

    codex = CodexWriter(tmp_path, "codex")
    codex.drain_buffer()
    codex.add_header(forked_from_id="parent")
    add_token_count(codex.add_event("task_started", started_at=1000), 100)
    add_usage_record(codex.add_event("task_started", started_at=int(codex.now) + 5), "own", 7)

    pi = PiWriter(tmp_path, "pi")
    pi.drain_buffer()
    pi.add_header(parentSession="parent")
    pi.advance_clock(-100).add_message("assistant", model="model-1", usage={"input": 100})
    pi.advance_clock(200).add_message("assistant", model="model-1", usage={"input": 7})

    assert sum_input_tokens(claude, codex, pi) == {"claude": 7, "codex": 7, "pi": 7}


def write_timed_requests(home, *request_times):
    """The requests have 1, 10, 100... input tokens."""
    claude = ClaudeWriter(home, "s")
    for index, text in enumerate(request_times):
        add_claude_response(claude, f"m{index}", input_tokens=10**index, record_fields={"timestamp": text})
    return claude


def test_days_end_at_local_midnight_also_when_records_are_out_of_order(tmp_path):
    """Warsaw's 2026-03-29 has 23 hours."""
    request_times = ("03-28T22:59:59.999", "03-28T23:00:00", "03-29T22:00:00", "03-29T21:59:59")
    claude = write_timed_requests(tmp_path, *(f"2026-{time_text}Z" for time_text in request_times))
    grouping = partial(group_by_day, ZoneInfo("Europe/Warsaw"))

    assert sum_input_tokens(claude, grouping=grouping) == {
        "2026-03-28": 1,
        "2026-03-29": 1010,
        "2026-03-30": 100,
    }
    assert sum_input_tokens(claude, since_time=parse_time("2026-03-29T21:59:59Z")) == {"s": 1100}


@pytest.mark.parametrize(
    ("time_zone", "expected_day"),
    [
        (":Asia/Tokyo", "2027-07-02"),
        ("JST-9", "2027-07-02"),
        ("CET-1", "2027-07-01"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2027-07-02"),
        ("", "2027-07-01"),
    ],
)
def test_the_days_follow_each_form_of_the_callers_tz(time_zone, expected_day):
    grouping = build_transcript_grouping(GroupBy.DAY, time_zone)
    assert grouping("session", "model", parse_time("2027-07-01T22:30:00Z"))[0] == expected_day


def test_a_session_with_several_work_items_is_split_at_each_recording(tmp_path):
    claude = write_timed_requests(tmp_path, *(f"2026-01-01T0{hour}:00:00Z" for hour in range(1, 5)))
    work_starts = [WorkStart(parse_time(f"2026-01-01T0{hour}:00:00Z"), f"D{hour}", "") for hour in (2, 4, 5)]
    other_session = PiWriter(tmp_path).add_answer("ok")

    totals = sum_input_tokens(claude, other_session, grouping=partial(group_by_work, {"s": work_starts}))

    assert totals == {"D2": 111, "D4": 1000, None: 10}


def test_an_unchanged_file_is_not_read_again_and_a_rewritten_one_is(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=100)
    read_logs(claude)
    assert load_current_logs(open_cache(tmp_path), [save_source(claude)])[1] == {}

    claude.path.write_bytes(b"")
    assert sum_input_tokens(claude) == {}
    assert sum_input_tokens(add_claude_response(claude, "m2", input_tokens=7)) == {claude.session: 7}


def test_a_corrupt_cache_entry_is_rebuilt_and_an_obsolete_one_is_removed(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=0x4142)
    read_logs(claude)
    (entry_path,) = (tmp_path / ".oko/usage").iterdir()
    entry_path.write_bytes(entry_path.read_bytes().replace(b"BA\0", b"ZZ\0"))
    assert sum_input_tokens(claude) == {claude.session: 0x4142}

    remove_obsolete_logs(open_cache(tmp_path), [])
    assert not entry_path.exists()


def test_a_malformed_record_and_a_missing_file_are_reported(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=1)
    add_claude_response(claude, "m2", input_tokens="many")
    add_claude_response(claude, "m3", input_tokens=2, record_fields={"timestamp": "never"})
    sources = [save_source(claude), save_source(pi := PiWriter(tmp_path))]
    pi.path.unlink()

    causes = [error.cause for error in update_logs(open_cache(tmp_path), sources).read_errors]

    assert (causes[0].startswith("line 3 is not a record"), causes[1]) == (True, "No such file or directory")
    assert sum_input_tokens(claude) == {claude.session: 3}
