"""Timestamps are Unix seconds internally, and RFC 3339 text externally."""

import re
from datetime import UTC, datetime

from oko.core.errors import UsageError

CLOCK_TOLERANCE_SECONDS = 5.0  # a smaller clock jump, or a smaller offset into the future, is ignored

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:[0-5]\d)", re.ASCII)
_MAX_TIMESTAMP = 221_845_392_000.0  # the year 9000


def parse_time(text: str) -> float:
    """Raises ValueError, with the cause, unless `text` is RFC 3339.

    Clamps to the years 1970 to 9000, so that sums of timestamps can be formatted.
    """
    if not _RFC_3339.fullmatch(text):
        raise ValueError("it needs a date, a time with seconds, and Z or an offset")
    if text[17:19] == "60":  # a leap second, which `datetime` cannot represent
        return parse_time(f"{text[:17]}59{text[19:]}") + 1
    timestamp = datetime.fromisoformat(text.upper()).timestamp()
    return timestamp if 0.0 <= timestamp <= _MAX_TIMESTAMP else clamp_timestamp(timestamp)


def clamp_timestamp(timestamp: float) -> float:
    return min(max(timestamp, 0.0), _MAX_TIMESTAMP)


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_since_option(command: str, since_option: str | None) -> float | None:
    """For `sessions messages`, whose `--since` takes RFC 3339 only."""
    try:
        return None if since_option is None else parse_time(since_option)
    except ValueError as error:
        raise UsageError(
            f"{command} --since takes an RFC 3339 time such as 2026-01-01T08:00:00Z; "
            f"{since_option} is not one: {error}"
        ) from error
