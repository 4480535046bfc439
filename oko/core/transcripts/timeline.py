"""A histogram of a session's entries over equal time intervals."""

from collections.abc import Sequence
from enum import IntEnum

from attrs import frozen

from oko.core.entries import Entry, Kind
from oko.core.times import format_time


class TimelineCategory(IntEnum):
    OTHER = 0
    USER_MESSAGE = 1
    ASSISTANT_MESSAGE = 2
    TOOL_CALL = 3
    FAILED = 4


def categorize_entry(entry: Entry) -> TimelineCategory:
    if entry.error:
        return TimelineCategory.FAILED
    if entry.calls:
        return TimelineCategory.TOOL_CALL
    if entry.kind is Kind.USER:
        return TimelineCategory.USER_MESSAGE
    return TimelineCategory.ASSISTANT_MESSAGE if entry.kind is Kind.ASSISTANT else TimelineCategory.OTHER


@frozen
class TimelineBucket:
    at: str
    first: int | None  # the index of its first entry
    received: int
    said: int
    called: int
    failed: int


@frozen
class Timeline:
    seconds: float  # per bucket
    spans: Sequence[TimelineBucket]


def build_timeline(timestamps: Sequence[float], entry_types: Sequence[int], bucket_count: int) -> Timeline:
    """Covers the first entry to the last. An entry without a time has timestamp 0, and is skipped."""
    if not (last_timestamp := max(timestamps, default=0.0)):
        return Timeline(0.0, ())
    start = min(filter(None, timestamps))
    bucket_seconds = max((last_timestamp - start) / bucket_count, 1.0)
    first_indexes: dict[int, int] = {}
    bucket_counts = [[0] * len(TimelineCategory) for _ in range(bucket_count)]
    for index, (timestamp, entry_type) in enumerate(zip(timestamps, entry_types, strict=True)):
        if timestamp:
            bucket = min(int((timestamp - start) / bucket_seconds), bucket_count - 1)
            bucket_counts[bucket][entry_type] += 1
            first_indexes.setdefault(bucket, index)
    buckets = [
        TimelineBucket(format_time(start + bucket * bucket_seconds), first_indexes.get(bucket), *counts)
        for bucket, (_other_count, *counts) in enumerate(bucket_counts)
    ]
    return Timeline(bucket_seconds, buckets)
