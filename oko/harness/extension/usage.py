"""The `usage` key of an extension's report: the context window and usage limits that Claude Code measures."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from oko.core.entries import parse_timestamp_or_none
from oko.core.limit_windows import LimitWindow, UsageReading, format_window_name
from oko.core.times import clamp_timestamp

_MINUTES_BY_KIND = {"five_hour": 300, "seven_day": 10080}


class _RateLimit(Struct, rename="camel"):
    kind: str
    percent_used: float
    resets_at: str | None = None


class _Measurement(Struct, rename="camel"):
    harness: str
    session: str
    measured_at: float
    context_window: Annotated[int, Meta(gt=0)] | None = None
    rate_limits: tuple[_RateLimit, ...] = ()


def parse_usage_reading(value: object) -> UsageReading | None:
    """Returns None for an unknown shape, which must not disconnect the channel."""
    try:
        measurement = None if value is None else msgspec.convert(value, _Measurement)
    except msgspec.ValidationError:
        return None
    if not measurement:
        return None
    windows = tuple(_build_window(limit, measurement) for limit in measurement.rate_limits)
    return UsageReading(measurement.session, measurement.context_window, windows)


def _build_window(limit: _RateLimit, measurement: _Measurement) -> LimitWindow:
    minutes = _MINUTES_BY_KIND.get(limit.kind)
    return LimitWindow(
        measurement.harness,
        format_window_name(minutes) if minutes else limit.kind,
        limit.percent_used,
        clamp_timestamp(measurement.measured_at),
        parse_timestamp_or_none(limit.resets_at),
        minutes,
    )
