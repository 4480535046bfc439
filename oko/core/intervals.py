"""Durations of time intervals, excluding pauses."""

from collections.abc import Iterable

TimeInterval = tuple[float, float]


def count_unpaused_seconds(start: float, end: float, pauses: Iterable[TimeInterval] = ()) -> float:
    """Returns the seconds from `start` to `end` outside all `pauses`, which may overlap."""
    seconds, cursor = 0.0, start
    for pause_start, pause_end in sorted(pauses):
        if pause_end > cursor and pause_start < end:
            seconds += max(pause_start - cursor, 0.0)
            cursor = pause_end
    return seconds + max(end - cursor, 0.0)
