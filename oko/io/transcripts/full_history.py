"""Rereads a session for the commits and work intervals that its `Activity` has evicted."""

import sys
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from attrs import evolve

from oko.core.entries import TranscriptSource
from oko.core.transcripts.accumulator import ActivityAccumulator
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.activity_builder import build_activity
from oko.io.transcripts.reader import describe_os_error
from oko.io.transcripts.summary import ReaderCheckpoint


class _UnboundedAccumulator(ActivityAccumulator):
    max_history_length: ClassVar[int] = sys.maxsize


def read_full_history(activity: Activity, sources: Sequence[TranscriptSource]) -> Activity:
    """`sources` are all the session's files, including its sub-agents'. A read error sets `unreadable`."""
    accumulators = {}
    for source in sources:
        checkpoint = ReaderCheckpoint(source)
        checkpoint.accumulator = accumulators[source] = _UnboundedAccumulator()
        try:
            deque(checkpoint.read_entries(), maxlen=0)
        except OSError as error:
            return evolve(activity, unreadable=describe_os_error(error))
    for source, accumulator in accumulators.items():
        if source.path == activity.transcript:
            full_activity = build_activity(accumulator, source, list(accumulators.values()), None, None)
            return evolve(activity, commits=full_activity.commits, worked=full_activity.worked)
    return evolve(activity, unreadable="it was moved or removed during the read")
