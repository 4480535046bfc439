"""A plain program's state, from its reports, its bell, its input and the timing of its output."""

from hypothesis import given
from hypothesis import strategies as st

from oko.core.program_summary import StateBasis
from oko.core.programs.turns import ProgramState, TurnState, TurnTracker

IDLE_AFTER_SECONDS = 2.0


def write_output(tracker, now, *, has_new_line=True, has_bell=False):
    tracker.advance_time(now)
    tracker.record_output(now, has_new_line=has_new_line, has_bell=has_bell)


def read_state(tracker, now):
    tracker.advance_time(now)
    return tracker.turn_state.state, tracker.turn_state.basis, tracker.turn_state.finished_count


def build_idle_tracker():
    """It has finished one turn, and has been silent since time 10."""
    tracker = TurnTracker(IDLE_AFTER_SECONDS, TurnState(), 0.0)
    tracker.record_submission(10.0)
    assert read_state(tracker, 20.0) == ("idle", "silence", 1)
    return tracker


def test_start_up_output_finishes_no_turn():
    tracker = TurnTracker(IDLE_AFTER_SECONDS, TurnState(), 0.0, has_output=False)
    assert read_state(tracker, 4.0) == ("working", "output", 0)
    write_output(tracker, 4.0, has_bell=True)
    assert read_state(tracker, 4.0) == ("idle", "bell", 0)
    write_output(tracker, 30.0)
    assert read_state(tracker, 31.0) == ("working", "output", 0)
    assert read_state(tracker, 32.0) == ("idle", "silence", 0)


def test_a_turn_lasts_until_its_output_falls_silent():
    tracker = build_idle_tracker()
    tracker.record_submission(20.0)
    assert read_state(tracker, 21.0) == ("working", "input", 1)
    write_output(tracker, 21.5)
    assert read_state(tracker, 23.0) == ("working", "output", 1)
    assert read_state(tracker, 23.5) == ("idle", "silence", 2)


@given(st.lists(st.tuples(st.floats(0, 30), st.floats(0, 4), st.floats(0, 0.9), st.booleans()), max_size=8))
def test_an_echo_or_a_redraw_is_no_turn(key_presses):
    tracker, now = build_idle_tracker(), 20.0
    for pause_seconds, latency_seconds, duration_seconds, has_bell in key_presses:
        tracker.record_echo_source(now := now + pause_seconds)
        write_output(tracker, now := now + latency_seconds, has_bell=has_bell)
        write_output(tracker, now := now + duration_seconds)
        assert read_state(tracker, now) == ("idle", "silence", 1)


def test_a_clock_is_no_turn_and_a_spinner_is_one():
    tracker = build_idle_tracker()
    for now in 60.0, 120.0, 180.0, 180.5:
        write_output(tracker, now, has_new_line=False)
        assert read_state(tracker, now) == ("idle", "silence", 1)
    write_output(tracker, 181.0, has_new_line=False)
    assert read_state(tracker, 181.0) == ("working", "output", 1)


def test_the_bell_ends_a_turn_and_the_following_prompt_starts_none():
    tracker = build_idle_tracker()
    tracker.record_submission(20.0)
    write_output(tracker, 20.1, has_bell=True)
    write_output(tracker, 20.2)
    assert read_state(tracker, 20.2) == read_state(tracker, 99.0) == ("idle", "bell", 2)


def test_a_report_outranks_silence_output_and_the_bell():
    tracker = build_idle_tracker()
    tracker.record_report(ProgramState.WORKING, StateBasis.OSC)
    write_output(tracker, 21.0, has_bell=True)
    assert read_state(tracker, 99.0) == ("working", "osc", 1)
    tracker.record_report(ProgramState.BLOCKED, StateBasis.REPORT)
    tracker.record_submission(100.0)
    tracker.record_interrupt(101.0)
    assert read_state(tracker, 199.0) == ("blocked", "report", 1)
    for _ in range(2):
        tracker.record_report(ProgramState.IDLE, StateBasis.REPORT)
    write_output(tracker, 200.0)
    assert read_state(tracker, 200.0) == ("idle", "report", 2)


def test_a_program_that_reports_only_idle_is_working_after_a_submission():
    tracker = build_idle_tracker()
    tracker.record_report(ProgramState.IDLE, StateBasis.REPORT)
    assert read_state(tracker, 20.0) == ("idle", "report", 2)
    tracker.record_submission(21.0)
    assert read_state(tracker, 21.0) == ("working", "input", 2)


def test_an_interrupt_returns_a_reported_turn_to_silence():
    tracker = build_idle_tracker()
    tracker.record_report(ProgramState.WORKING, StateBasis.REPORT)
    tracker.record_interrupt(30.0)
    assert read_state(tracker, 32.0) == ("idle", "silence", 1)
