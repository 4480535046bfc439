"""System sleep, and forward and backward jumps of the wall clock."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from oko.actors.attention.clock_tracker import ClockTracker
from oko.core.attention.clock import ClockHistory, ClockSample
from oko.core.attention.norms import Norms
from oko.core.attention.ranking import evaluate_signs
from oko.core.attention.sign_input import EvaluationContext, SignInput
from oko.core.attention.snoozes import Snooze
from oko.core.attention.timestamp_correction import TimestampCorrector
from oko.core.control.rate_limits import ControlHistoryEntry, check_back_off, check_hourly_cap
from oko.core.intervals import count_unpaused_seconds
from oko.core.terminals import AgentState
from oko.io.storage.attention_files import load_attention_declaration
from oko.io.system.home import Home
from tests.support.attention.signs import build_terminal_status, format_wait_line, write_call
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import START_TIMESTAMP, ClaudeWriter

YEAR_SECONDS = 365 * 86400
JUMP_SECONDS = [300, YEAR_SECONDS, -300, -YEAR_SECONDS]


@pytest.fixture
def declaration(tmp_path):
    return load_attention_declaration(Home(str(tmp_path)))


@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from([0, *JUMP_SECONDS])), max_size=8))
def test_sleeps_are_never_in_the_future_and_unpaused_time_never_exceeds_elapsed_time(steps):
    clock = ClockHistory(ClockSample("boot", START_TIMESTAMP, 0))
    for seconds, jump_seconds in steps:
        last_sample = clock.last
        clock = clock.apply_sample(
            ClockSample("boot", last_sample.wall + seconds + jump_seconds, last_sample.steady + seconds)
        )
        assert all(start <= end <= clock.last.wall for start, end in clock.sleeps)
        assert count_unpaused_seconds(last_sample.wall, clock.last.wall, clock.sleeps) <= seconds
    assert count_unpaused_seconds(clock.last.wall, clock.last.wall + 60, clock.sleeps) == 60


@pytest.mark.parametrize(
    ("boot", "wall_seconds", "uptime_seconds", "expected_remaining_seconds"),
    [
        ("boot", YEAR_SECONDS, 600, 3000),
        ("boot", -YEAR_SECONDS, 600, 3000),
        ("boot", 300, 600, 3000),
        ("boot", 7200, 7200, -3600),
        ("other", 1000, 20, 2600),
    ],
    ids=["forward", "back", "back by less than its age", "sleep", "reboot"],
)
def test_a_snooze_ages_during_sleep_but_not_when_the_clock_is_set(
    boot, wall_seconds, uptime_seconds, expected_remaining_seconds
):
    start_sample = ClockSample("boot", START_TIMESTAMP, 0, 0)
    sample = ClockSample(boot, START_TIMESTAMP + wall_seconds, 600, uptime_seconds)
    clock = ClockHistory(start_sample).apply_sample(sample)

    snooze = Snooze("a", "looping", "0", START_TIMESTAMP, 3600, start_sample).correct_start_time(clock)

    assert snooze.expires_at - sample.wall == expected_remaining_seconds
    assert snooze.correct_start_time(clock) == snooze


def test_a_reboot_is_not_recorded_as_a_sleep():
    assert (
        ClockHistory(ClockSample("one", START_TIMESTAMP, 900))
        .apply_sample(ClockSample("two", START_TIMESTAMP + 3600, 20))
        .sleeps
        == ()
    )


@pytest.mark.parametrize("jump_seconds", JUMP_SECONDS)
def test_a_clock_jump_preserves_sign_timing_and_occasions(tmp_path, declaration, jump_seconds):
    writer = ClaudeWriter(tmp_path).add_user_message("Fix.")
    write_call(writer, "stado up &", format_wait_line(writer.now, writer.now + 1000))
    for _ in range(5):
        write_call(writer, "pytest", "1 failed")
    activity, timestamp_corrector = (
        save_and_read_activity(writer.add_tool_call("c", "make")),
        TimestampCorrector(),
    )
    sign_input = SignInput(
        label="a", state=AgentState.WORKING, activity=activity, printed_waits=activity.waits
    )
    clock = ClockHistory(ClockSample("boot", writer.now, 0))

    def get_occasions(elapsed_seconds, jump_seconds):
        nonlocal clock
        clock = clock.apply_sample(
            ClockSample("boot", writer.now + elapsed_seconds + jump_seconds, elapsed_seconds)
        )
        corrected_input = timestamp_corrector.correct_timestamps(
            "a", evolve(sign_input, pauses=clock.sleeps), clock
        )
        evaluation = evaluate_signs(corrected_input, EvaluationContext(declaration, Norms(), clock.last.wall))
        return {sign.sign: sign.occasion for sign in evaluation.signs}

    occasions_before = get_occasions(30, 0)
    assert list(occasions_before) == ["looping"]
    assert get_occasions(31, jump_seconds) == get_occasions(55, jump_seconds) == occasions_before
    assert (
        list(get_occasions(65, jump_seconds))
        == list(get_occasions(900, jump_seconds))
        == ["stalled call", "looping"]
    )
    assert next(iter(get_occasions(1001, jump_seconds))) == "wait past due"


def test_a_call_made_after_a_backward_jump_is_ordered_after_the_launch(tmp_path, declaration):
    status = build_terminal_status(AgentState.WORKING, None, START_TIMESTAMP + YEAR_SECONDS)
    status = evolve(status, launch=evolve(status.launch, started_at=START_TIMESTAMP + YEAR_SECONDS))
    writer = ClaudeWriter(tmp_path).add_user_message("Fix.").add_tool_call("c", "make")
    sign_input = SignInput(
        label="a", state=AgentState.WORKING, activity=save_and_read_activity(writer), terminal=status
    )
    clock = ClockHistory(ClockSample("boot", writer.now + 61, 0))

    (sign,) = evaluate_signs(
        TimestampCorrector().correct_timestamps("a", sign_input, clock),
        EvaluationContext(declaration, Norms(), clock.last.wall),
    ).signs

    assert "has run for 61 s" in sign.evidence


def test_control_history_from_before_a_backward_jump_does_not_extend_rate_limits(declaration):
    rate_limits, future_entries = (
        declaration.control,
        [ControlHistoryEntry(str(number), START_TIMESTAMP + YEAR_SECONDS + number) for number in range(12)],
    )
    recent_entries = [ControlHistoryEntry("new", START_TIMESTAMP - 1)]
    assert check_hourly_cap([entry.at for entry in future_entries], rate_limits, START_TIMESTAMP) is None
    assert check_back_off(future_entries[:2], [0.0], rate_limits, START_TIMESTAMP) is None
    assert (
        "no commit"
        in check_back_off(
            future_entries, [START_TIMESTAMP + YEAR_SECONDS - 5], rate_limits, START_TIMESTAMP
        ).reason
    )
    assert (
        check_back_off(
            future_entries,
            [START_TIMESTAMP + YEAR_SECONDS - 5, START_TIMESTAMP - 5],
            rate_limits,
            START_TIMESTAMP,
        )
        is None
    )
    assert (
        check_back_off(recent_entries, [START_TIMESTAMP + YEAR_SECONDS], rate_limits, START_TIMESTAMP).until
        == START_TIMESTAMP + 29
    )


def test_consecutive_dialogs_are_one_pause_of_only_that_agent(tmp_path):
    clock_tracker = ClockTracker(Home(str(tmp_path)))
    clock_tracker.record_dialog("t", True, 100.0)
    clock_tracker.record_dialog("t", True, 150.0)
    assert clock_tracker.get_pauses("t") == ((100.0, clock_tracker.now),)

    clock_tracker.record_dialog("t", False, 200.0)

    assert (clock_tracker.get_pauses("t"), clock_tracker.get_pauses("other")) == (((100.0, 200.0),), ())
