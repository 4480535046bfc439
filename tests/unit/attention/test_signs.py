"""Each sign's positive and boundary cases, from records in every harness's format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.core.agents import derive_agent_state
from oko.core.attention.progress import DefectClaim
from oko.core.entries import ToolCall, TranscriptSource
from oko.core.governance.blockers import Blocker, BlockerState
from oko.core.intervals import count_unpaused_seconds
from oko.core.ledger.tasks import OpenTask
from oko.core.screen_state import Dialog, DialogKind
from oko.core.terminals import AgentState
from oko.core.times import format_time, parse_time
from oko.core.transcripts.activity_builder import build_activity
from oko.core.transcripts.call_categories import CallCategory, categorize_call
from oko.core.usage_limits import parse_reset_time
from oko.core.waits import parse_wait_lines
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.attention.signs import (
    CALL_IDS,
    OPEN_WORK,
    PROSE_SIGN,
    STOPPED_SIGN,
    build_terminal_status,
    evaluate_session,
    format_wait_line,
    get_sign_evidence,
    write_call,
    write_commit,
)
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter


def test_a_dialog_is_not_a_stall_and_its_duration_is_excluded(create_session):
    writer = create_session().add_tool_call("c", "rm -rf build")
    dialog_status = build_terminal_status(
        AgentState.DIALOG, Dialog(DialogKind.PERMISSION, "Proceed?", allow=(b"1",)), writer.now
    )
    assert list(get_sign_evidence(writer, 600, terminal=dialog_status)) == ["waiting on a dialog"]
    assert (
        get_sign_evidence(
            writer, 630, terminal=build_terminal_status(AgentState.WORKING, None, writer.now + 600)
        )
        == {}
    )
    assert (
        get_sign_evidence(
            writer.add_tool_result("c", "").add_answer("Do you want to proceed? 1. Yes 2. No"), 600
        )
        == {}
    )


def test_a_question_in_an_external_transcript_is_a_dialog(tmp_path):
    block = {"type": "tool_use", "id": "q", "name": "AskUserQuestion", "input": {"question": "Red?"}}
    writer = ClaudeWriter(tmp_path).add_user_message("Paint it.").add_assistant_record(block, "tool_use")
    assert get_sign_evidence(writer, 200) == {}
    assert list(get_sign_evidence(writer, 301)) == ["waiting on a dialog"]


def test_an_external_session_with_permission_prompts_has_a_higher_floor_and_sets_no_norm(tmp_path):
    edit = {"type": "tool_use", "id": "e", "name": "Edit", "input": {"file_path": "a.py"}}
    prompting_writer = (
        ClaudeWriter(tmp_path)
        .add_user_message("Fix.")
        .add_assistant_record(edit, "tool_use")
        .advance_clock(20)
        .add_tool_result("e", "Updated")
    )
    write_call(prompting_writer, "make", seconds=900).add_tool_call("c", "make")
    assert get_sign_evidence(prompting_writer, 200) == {}
    assert "the minimum threshold of 5 min" in get_sign_evidence(prompting_writer, 301)["stalled call"]
    assert (
        "the minimum threshold of 60 s"
        in get_sign_evidence(
            ClaudeWriter(tmp_path).add_user_message("Fix.").add_tool_call("c", "make"), 61, [prompting_writer]
        )["stalled call"]
    )


def test_a_wait_is_past_due_from_its_due_time_until_its_end_line(create_session):
    writer = create_session()
    write_call(writer, "stado hosts up &", format_wait_line(writer.now, due_at := writer.now + 42))
    assert get_sign_evidence(writer, 10) == {}
    assert evaluate_session(writer, 10).changes_at == pytest.approx(due_at, abs=0.01)
    evidence = get_sign_evidence(writer, 100)["wait past due"]
    assert format_time(due_at) in evidence
    assert "42s, stado hosts up" in evidence
    assert get_sign_evidence(writer, 100, pauses=[(writer.now, writer.now + 90)]) == {}
    assert (
        get_sign_evidence(
            write_call(writer, "jobs", "koniec czekania: host: build-7; trwalo: 50s; id: 4194399-1"), 100
        )
        == {}
    )


@pytest.mark.parametrize(
    ("command", "kind", "due_at"),
    [("stado x", "zgoda", 5), ("stado x", "host", None), ("cat old.log", "host", 5)],
)
def test_approval_undated_and_quoted_waits_are_never_past_due(create_session, command, kind, due_at):
    writer = create_session()
    assert (
        get_sign_evidence(
            write_call(writer, command, format_wait_line(writer.now, due_at and writer.now + due_at, kind)),
            900,
        )
        == {}
    )


def test_a_call_stalls_above_the_floor_the_norm_or_the_ceiling(create_session):
    writer = create_session().add_tool_call("c", "make test")
    assert get_sign_evidence(writer, 59) == {}
    assert evaluate_session(writer, 59).changes_at == pytest.approx(writer.now + 60, abs=0.01)
    assert (
        "`make test` has either run or waited on a dialog for 61 s, past the minimum threshold of 60 s"
        in get_sign_evidence(writer, 61)["stalled call"]
    )
    slow_writers, outlier_writer = (
        [write_call(create_session(), "make test -j2", seconds=299)],
        [write_call(create_session(), "make test", seconds=9000)],
    )
    assert get_sign_evidence(writer, 290, slow_writers) == {}
    assert "make test` call (5 min)" in get_sign_evidence(writer, 310, slow_writers)["stalled call"]
    assert (
        "the maximum threshold of 60 min" in get_sign_evidence(writer, 3601, outlier_writer)["stalled call"]
    )


def test_system_sleep_interrupted_calls_and_waits_on_oko_are_excluded_from_stalls(create_session):
    writer = create_session().add_tool_call("c", "make test")
    assert get_sign_evidence(writer, 600, pauses=[(writer.now + 10, writer.now + 590)]) == {}
    assert "stalled call" in get_sign_evidence(
        writer, 61, [write_call(create_session(), "make test", "Command aborted", 900, error=True)]
    )
    assert (
        get_sign_evidence(
            create_session().add_tool_call("c", "sleep 5; oko sessions wait --until attention"), 900
        )
        == {}
    )
    assert "stalled call" in get_sign_evidence(
        create_session().add_tool_call("c", "oko sessions agents && make"), 900
    )


def test_an_open_call_counts_as_working_regardless_of_the_screen(create_session):
    writer = create_session().add_tool_call("c", "make")
    assert derive_agent_state(save_and_read_activity(writer), None) is AgentState.WORKING
    assert get_sign_evidence(writer, 30, **OPEN_WORK) == {}


def test_five_identical_calls_and_results_are_a_loop_until_a_commit_a_claim_or_a_message(create_session):
    writer = create_session()
    for attempt in range(5):
        assert get_sign_evidence(writer) == {}
        write_call(writer, "pytest", f"1 failed in 0.{attempt}7s", error=True)
    assert "`pytest` was called 5 times" in get_sign_evidence(writer)["looping"]
    assert get_sign_evidence(writer, claims=[DefectClaim("D1", writer.now - 3)]) == {}
    assert get_sign_evidence(writer.add_user_message("Try another way.")) == {}
    assert (
        "was called 6 times"
        in get_sign_evidence(write_call(writer, "pytest", "1 failed in 0.9s", error=True))["looping"]
    )
    assert get_sign_evidence(write_call(write_commit(writer), "pytest", "1 failed in 0.9s", error=True)) == {}


def test_the_maximum_repeat_count_before_a_commit_raises_the_loop_threshold(create_session):
    writer, other_writer = create_session(), create_session()
    for _ in range(7):
        write_call(writer, "pytest", "1 failed")
        write_call(other_writer, "ls", "a")
    assert get_sign_evidence(writer, other_writers=[write_commit(other_writer)]) == {}
    assert (
        "before a commit (7)"
        in get_sign_evidence(write_call(writer, "pytest", "1 failed"), other_writers=[other_writer])[
            "looping"
        ]
    )


def test_a_cycle_is_a_loop_until_the_agent_makes_different_calls(create_session):
    writer = create_session()
    for _ in range(5):
        write_call(writer, "cat a.py", "x = 1")
        write_call(writer, "sed -i s/y/z/ a.py", "no match", error=True)
        write_call(writer, "pytest", "1 failed", error=True)
    assert "3 calls apart" in get_sign_evidence(writer)["looping"]
    for step in range(8):
        write_call(writer, f"cat {step}.py")
    assert get_sign_evidence(writer) == {}


@pytest.mark.parametrize(
    "steps",
    [
        [("tail -1 build.log", "{n}0% done")],
        [("sleep 30 && gh run view", "pending")],
        [("sleep 30", ""), ("curl localhost/health", "starting")],
        [("oko sessions attention", "Needing attention: 0")],
        [("sed -i s/a{n}/b/ a.py", ""), ("ruff check", "All checks passed!")],
    ],
)
def test_polling_and_checks_after_new_edits_are_not_loops(create_session, steps):
    writer = create_session()
    for number in range(10):
        for command, result in steps:
            write_call(writer, command.format(n=number), result.format(n=number))
    assert get_sign_evidence(writer) == {}


def test_codex_polls_are_not_a_loop_and_stall_only_without_new_output(tmp_path):
    writer = CodexWriter(tmp_path).add_user_message("Build.")

    def write_function_call(tool, arguments, output):
        writer.record(
            "response_item",
            type="function_call",
            name=tool,
            call_id=(call_id := next(CALL_IDS)),
            arguments=arguments,
        )
        text = (
            f"Chunk ID: {call_id}\nWall time: 1.{call_id} seconds\nProcess running with "
            f"session ID 7\nOutput:\n{output}"
        )
        writer.record("response_item", type="function_call_output", call_id=call_id, output=text)

    write_function_call("exec_command", '{"cmd": "make"}', "")
    for output in [*"abcdefghij", *[""] * 10]:
        write_function_call("write_stdin", '{"session_id": 7, "chars": ""}', output)
        assert get_sign_evidence(writer.advance_clock(3)) == {}
    assert "`make` has been polled with no new output" in get_sign_evidence(writer, 30)["stalled call"]


def test_three_similar_answers_are_a_loop(create_session):
    def write_answers(*answers):
        writer = create_session().add_answer(answers[0])
        for number, answer in enumerate(answers[1:]):
            writer.add_user_message(f"Order {number}").add_answer(answer)
        return writer

    similar_answers = [f"I cannot go on until the database is back, attempt {number}." for number in range(3)]
    assert "nearly the same" in get_sign_evidence(write_answers(*similar_answers))["looping"]
    assert get_sign_evidence(write_answers(*similar_answers).add_user_message("Use SQLite.")) == {}
    assert get_sign_evidence(write_answers(*similar_answers[:2])) == {}
    assert (
        get_sign_evidence(
            write_answers(similar_answers[0], "The parser is fixed, and its tests pass.", similar_answers[1])
        )
        == {}
    )
    assert get_sign_evidence(write_answers("Done.", "Done.", "Done.")) == {}


def test_a_second_blocker_on_one_item_within_the_window_raises_a_sign(create_session):
    writer = create_session().add_tool_call("c", "true").add_tool_result("c", "")

    def build_blockers(*blockers):
        unset_fields = dict.fromkeys(("reason", "cause", "cleared_at"))
        common_fields = {
            "session": "a",
            "waits_on": "D2",
            "state": BlockerState.STANDING,
            "recorded_by": "a",
            **unset_fields,
        }
        return [
            Blocker(
                id=f"B{age_seconds}", item=item, at=format_time(writer.now - age_seconds), **common_fields
            )
            for item, age_seconds in blockers
        ]

    assert (
        "2 blockers on D1"
        in get_sign_evidence(writer, blockers=build_blockers(("D1", 60), ("D1", 0)))[
            "blocker that is not one"
        ]
    )
    assert get_sign_evidence(writer, blockers=build_blockers(("D3", 60), ("D1", 0))) == {}
    assert get_sign_evidence(writer, blockers=build_blockers(("D1", 7300), ("D1", 0))) == {}


def test_the_stop_sign_requires_open_work_and_the_prose_sign_requires_a_final_answer(create_session):
    writer = create_session().add_answer("Shall I go on?")
    assert get_sign_evidence(writer) == {}
    assert list(get_sign_evidence(writer, **OPEN_WORK)) == [STOPPED_SIGN, PROSE_SIGN]
    assert "task 1 (Paint)" in get_sign_evidence(writer, open_tasks=[OpenTask("a", 1, "Paint")])[STOPPED_SIGN]
    assert get_sign_evidence(writer.refuse_stop("Go on."), **OPEN_WORK) == {}
    assert list(get_sign_evidence(writer.interrupt(), **OPEN_WORK)) == [STOPPED_SIGN]


def test_background_work_suppresses_the_stop_sign_unless_stalled(create_session):
    writer = (
        create_session()
        .add_tool_call("c", "make all")
        .add_background_result("c", "task")
        .add_answer("It builds.")
    )
    assert get_sign_evidence(writer, 10, **OPEN_WORK) == {}
    assert "`make all` has run in the background" in get_sign_evidence(writer, 100, **OPEN_WORK)[STOPPED_SIGN]
    slow_writer = (
        create_session()
        .add_tool_call("c", "make all")
        .add_background_result("c", "t")
        .advance_clock(500)
        .add_thinking("Waiting.")
        .finish_background("t")
    )
    assert get_sign_evidence(writer, 100, [slow_writer], **OPEN_WORK) == {}


def test_a_usage_limit_is_a_provider_failure_and_not_prose(create_session):
    writer = create_session().add_provider_error(
        "You have hit your usage limit. Try again in 2 hours 5 minutes."
    )
    assert list(get_sign_evidence(writer, **OPEN_WORK)) == [STOPPED_SIGN, "provider failure"]
    assert f"resets at {format_time(writer.now + 7500)[:16]}" in get_sign_evidence(writer)["provider failure"]
    assert get_sign_evidence(writer, terminal=build_terminal_status(AgentState.WORKING)) == {}
    assert (
        get_sign_evidence(writer.add_user_message("Again.").add_answer("It hit an API error: rate limit."))
        == {}
    )


def test_the_no_commit_sign_requires_five_samples_open_work_and_working_time(create_session):
    other_writer = write_commit(create_session(age_seconds=9000))
    for step in range(4):
        write_commit(write_call(other_writer, f"make {step}", seconds=100))
    writer = write_commit(create_session()).add_answer("Done.").advance_clock(900).add_user_message("Next.")
    assert get_sign_evidence(writer, 500, [other_writer], **OPEN_WORK) == {}
    write_commit(write_call(other_writer, "make 5", seconds=200))
    assert get_sign_evidence(writer, 150, [other_writer], **OPEN_WORK) == {}
    evidence = get_sign_evidence(writer, 500, [other_writer], **OPEN_WORK)["no commit in its norm"]
    assert "percentile 90 of 5 samples (3 min)" in evidence
    assert get_sign_evidence(writer, 500, [other_writer]) == {}
    assert (
        get_sign_evidence(
            writer, 500, [other_writer], claims=[DefectClaim("D1", writer.now + 400)], **OPEN_WORK
        )
        == {}
    )


def test_a_commit_with_the_quiet_flag_counts_unless_it_failed(create_session):
    writer = write_call(
        write_call(create_session(), "git commit -qm A"), "git commit -qm B", "hook failed", error=True
    )
    assert len(save_and_read_activity(write_call(writer, "git log --grep commit -q")).commits) == 1


def test_a_restored_checkpoint_yields_the_same_activity_as_an_uninterrupted_read(create_session):
    writer = write_commit(create_session()).add_tool_call("c", "make").add_background_result("c", "task")
    for _ in range(3):
        write_call(writer, "stado up", format_wait_line(writer.now - writer.now % 1000, None))
    source = TranscriptSource(str(writer.add_answer("So far.").save().path), writer.harness, writer.session)
    list((first_checkpoint := ReaderCheckpoint(source)).read_entries())
    resumed_checkpoint = ReaderCheckpoint(source, first_checkpoint.serialize_state())
    assert resumed_checkpoint.accumulator == first_checkpoint.accumulator
    expected_activity = save_and_read_activity(write_call(writer, "make", "ok").finish_background("task"))
    list(resumed_checkpoint.read_entries())
    assert build_activity(resumed_checkpoint.accumulator, source, (), None, None) == expected_activity


@pytest.mark.parametrize(
    ("failure", "reset"),
    [
        ("Claude AI usage limit reached|1767268800", "2026-01-01T12:00:00Z"),
        ("You've hit your limit · resets 3pm (Europe/Warsaw)", "2026-01-01T14:00:00Z"),
        ("5-hour limit reached ∙ resets 12:30am (UTC)", "2026-01-02T00:30:00Z"),
        ("Weekly limit reached · resets Jan 9 at 10am (UTC)", "2026-01-09T10:00:00Z"),
        ("You have hit your ChatGPT usage limit. Try again in ~37 min.", "2026-01-01T08:37:00Z"),
        ("You've hit your limit · resets Feb 31, 3pm", None),
        ("You've hit your limit · resets 3pm (No/Where)", None),
        ("Overloaded. Try again in 5 minutes", None),
        ("Usage limit reached. Try again in 1.5h", "2026-01-01T09:30:00Z"),
        ("Quota exceeded, resets in 1h2m3s", "2026-01-01T09:02:03Z"),
        ("Rate limit reached. Please try again in 500ms", None),
        ("Usage limit reached. Try again in 2 months", None),
        ("Usage limit reached. Try again in 999999d 999999d 999999d", None),
        ("Usage limit reached, resets Dec 31, 9999 at 11pm (Etc/GMT+12)", None),
    ],
)
def test_the_reset_time_is_parsed_from_a_usage_limit_message(failure, reset):
    assert parse_reset_time(failure, parse_time("2026-01-01T08:00:00Z")) == (reset and parse_time(reset))


def test_oko_wait_is_categorized_as_work():
    assert categorize_call(ToolCall("c", "Bash", {"command": "oko wait -- make"})) is CallCategory.WORK


@given(st.text("ab :\\\"'é", min_size=1), st.sampled_from(["", "x\r\n", '{"output":"', "<stdout>"]))
def test_a_wait_line_is_parsed_with_any_description_and_prefix(description, prefix):
    ((name, wait),) = parse_wait_lines(
        prefix + format_wait_line(1000, 2000).replace("host: build-7", description)
    )
    assert (name, wait.what, wait.since, wait.due) == ("4194399-1", description, 1000, 2000)


def test_a_wait_line_is_found_after_a_megabyte_of_unterminated_prefixes():
    assert [
        name for name, _ in parse_wait_lines('"czekam: ' * 120_000 + "\n" + format_wait_line(1000, 2000))
    ] == ["4194399-1"]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))), st.integers(0, 40), st.integers(0, 40))
def test_overlapping_pauses_are_subtracted_once(start_times, start, end):
    pauses = [(pause_start, pause_start + length) for pause_start, length in start_times]
    assert count_unpaused_seconds(start, end, pauses) == sum(
        not any(lower_bound <= second < upper_bound for lower_bound, upper_bound in pauses)
        for second in range(start, end)
    )
