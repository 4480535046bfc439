"""Moves timestamps that a backward clock jump left in the future into the past, preserving their order."""

from collections.abc import Callable, Sequence

from attrs import evolve
from msgspec.structs import replace

from oko.core.attention.clock import ClockHistory
from oko.core.attention.sign_input import SignInput
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import TerminalStatus
from oko.core.times import CLOCK_TOLERANCE_SECONDS, format_time, parse_time
from oko.core.transcripts.activity import Activity, RunningCall
from oko.core.waits import Wait

_MIN_STEP_SECONDS = 0.001
TimestampMapper = Callable[[float], float]


class _CorrectedTimestamp(float):
    """Its repr is the original timestamp, so that a sign's occasion and its snooze stay the same."""

    original: float

    def __repr__(self) -> str:
        return repr(self.original)


class TimestampCorrector:
    def __init__(self) -> None:
        self._corrected_timestamps: dict[
            str, dict[float, float]
        ] = {}  # by agent; stable as the clock advances

    def correct_timestamps(self, key: str, sign_input: SignInput, clock: ClockHistory) -> SignInput:
        corrected_timestamps = self._corrected_timestamps.pop(key, {})
        if (
            not corrected_timestamps
            and _get_latest_timestamp(sign_input) <= clock.last.wall + CLOCK_TOLERANCE_SECONDS
        ):
            return sign_input
        timestamp_map: dict[float, float] = {}
        _map_timestamps(
            sign_input,
            lambda old_timestamp: timestamp_map.setdefault(
                old_timestamp, corrected_timestamps.get(old_timestamp, old_timestamp)
            ),
        )
        timestamp_map |= _correct_future_timestamps(timestamp_map, sign_input.activity, clock)
        if corrected_timestamps := {
            old_timestamp: new_timestamp
            for old_timestamp, new_timestamp in timestamp_map.items()
            if new_timestamp != old_timestamp
        }:
            self._corrected_timestamps[key] = corrected_timestamps
        return _map_timestamps(sign_input, timestamp_map.__getitem__)

    def remove_agent(self, key: str) -> None:
        self._corrected_timestamps.pop(key, None)


def _correct_future_timestamps(
    timestamp_map: dict[float, float], activity: Activity | None, clock: ClockHistory
) -> dict[float, float]:
    """When ambiguous, chooses the later timestamp, so that a sign may be late but never early."""
    max_valid_timestamp = clock.last.wall + CLOCK_TOLERANCE_SECONDS
    future_timestamps = sorted(
        (new_timestamp, old_timestamp)
        for old_timestamp, new_timestamp in timestamp_map.items()
        if new_timestamp > max_valid_timestamp
    )
    if not future_timestamps:
        return {}
    latest_timestamp = future_timestamps[-1][0]
    offset_seconds = clock.compute_correction_seconds(latest_timestamp)
    min_timestamp = max(
        (value for value in timestamp_map.values() if value <= max_valid_timestamp), default=0
    )
    if (
        activity and timestamp_map[activity.last_at] <= max_valid_timestamp
    ):  # the last record follows the jump
        call_offsets = (latest_timestamp - timestamp_map[call.started_at] for call in activity.running)
        offset_seconds, min_timestamp = max([offset_seconds, *call_offsets]), 0
    corrected_timestamps: dict[float, float] = {}
    for mapped_timestamp, timestamp in future_timestamps:
        corrected_timestamp = _CorrectedTimestamp(
            max(mapped_timestamp - offset_seconds, min_timestamp + _MIN_STEP_SECONDS)
        )
        min_timestamp = corrected_timestamps[timestamp] = corrected_timestamp
        corrected_timestamp.original = timestamp
    return corrected_timestamps


def _get_latest_timestamp(sign_input: SignInput) -> float:
    iso_timestamps = [blocker.at for blocker in sign_input.blockers]
    iso_timestamps += [item.since for item in sign_input.open_work if item.since]
    return max(
        sign_input.activity.last_at if sign_input.activity else 0.0,
        sign_input.terminal.dialog_changed_at if sign_input.terminal else 0.0,
        sign_input.reported_status.dialog_changed_at if sign_input.reported_status else 0.0,
        sign_input.call_output_at,
        sign_input.launched_at,
        sign_input.last_message_at,
        sign_input.last_progress_at,
        parse_time(max(iso_timestamps)) if iso_timestamps else 0.0,
        *(wait.since for wait in (*sign_input.registered_waits, *sign_input.printed_waits)),
    )


def _map_timestamps(sign_input: SignInput, convert_timestamp: TimestampMapper) -> SignInput:
    def convert_text(timestamp: str) -> str:
        return format_time(convert_timestamp(parse_time(timestamp)))

    def convert_wait(wait: Wait) -> Wait:
        since_time = convert_timestamp(wait.since)
        return replace(wait, since=since_time, due=wait.due and wait.due + (since_time - wait.since))

    def convert_status[S: (TerminalStatus, ReportedStatus)](status: S) -> S:
        changed_at, output_at = (
            convert_timestamp(status.dialog_changed_at),
            convert_timestamp(status.call_output_at),
        )
        return evolve(status, dialog_changed_at=changed_at, call_output_at=output_at)

    if terminal := sign_input.terminal:
        launch = evolve(terminal.launch, started_at=convert_timestamp(terminal.launch.started_at))
        terminal = convert_status(evolve(terminal, launch=launch))
    return evolve(
        sign_input,
        activity=sign_input.activity and _map_activity_timestamps(sign_input.activity, convert_timestamp),
        terminal=terminal,
        reported_status=sign_input.reported_status and convert_status(sign_input.reported_status),
        open_work=[
            evolve(item, since=item.since and convert_text(item.since)) for item in sign_input.open_work
        ],
        claims=[evolve(claim, at=convert_timestamp(claim.at)) for claim in sign_input.claims],
        blockers=[evolve(blocker, at=convert_text(blocker.at)) for blocker in sign_input.blockers],
        registered_waits=list(map(convert_wait, sign_input.registered_waits)),
        printed_waits=list(map(convert_wait, sign_input.printed_waits)),
    )


def _map_activity_timestamps(activity: Activity, convert_timestamp: TimestampMapper) -> Activity:
    def convert_calls(calls: Sequence[RunningCall]) -> tuple[RunningCall, ...]:
        return tuple(evolve(call, started_at=convert_timestamp(call.started_at)) for call in calls)

    return evolve(
        activity,
        last_at=convert_timestamp(activity.last_at),
        turn_ended_at=convert_timestamp(activity.turn_ended_at),
        last_result_at=convert_timestamp(activity.last_result_at),
        polling_since=activity.polling_since and convert_timestamp(activity.polling_since),
        working_since=activity.working_since and convert_timestamp(activity.working_since),
        running=convert_calls(activity.running),
        background=convert_calls(activity.background),
        timers=tuple(replace(timer, set_at=convert_timestamp(timer.set_at)) for timer in activity.timers),
        received=tuple(evolve(message, at=convert_timestamp(message.at)) for message in activity.received),
        repeats=tuple(
            replace(call, times=tuple(map(convert_timestamp, call.times))) for call in activity.repeats
        ),
        answers=tuple(replace(reply, at=convert_timestamp(reply.at)) for reply in activity.answers),
        commits=tuple(replace(commit, at=convert_timestamp(commit.at)) for commit in activity.commits),
        worked=tuple((convert_timestamp(start), convert_timestamp(end)) for start, end in activity.worked),
    )
