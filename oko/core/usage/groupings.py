"""The groups of `oko usage --by`. Each function is a `Grouping`, after its leading parameters."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo
from enum import StrEnum
from typing import NamedTuple


class GroupBy(StrEnum):
    DAY = "day"
    MODEL = "model"
    SESSION = "session"
    WORK = "work"


class WorkStart(NamedTuple):
    assigned_at: float
    id: str
    title: str


def group_by_model(session: str, model: str, timestamp: float) -> tuple[str, float]:
    return model, math.inf


def group_by_session(session: str, model: str, timestamp: float) -> tuple[str, float]:
    return session, math.inf


def group_by_day(time_zone: tzinfo | None, session: str, model: str, timestamp: float) -> tuple[str, float]:
    """A `time_zone` of None is the local time zone."""
    day = datetime.fromtimestamp(timestamp, time_zone).date()
    return day.isoformat(), datetime.combine(day + timedelta(days=1), time(), time_zone).timestamp()


def group_by_work(
    starts_by_session: Mapping[str, Sequence[WorkStart]], session: str, model: str, timestamp: float
) -> tuple[str | None, float]:
    """An item lasts until the session's next one is assigned. The first also has all earlier requests."""
    work_id = None
    for start in starts_by_session.get(session, ()):
        if work_id and start.assigned_at > timestamp:
            return work_id, start.assigned_at
        work_id = start.id
    return work_id, math.inf
