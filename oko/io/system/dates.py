"""Dates as users type them, resolved against this process's clock and time zone."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

lazy from dateparser.date import DateDataParser

from oko.core.durations import parse_duration
from oko.core.times import clamp_timestamp, parse_time

_MAX_TEXT_LENGTH = 80
_YEAR_FIRST_PATTERN = re.compile(r"\d{4}\b")
_UNIX_TIME = re.compile(r"\d{10}(\d{3})?")  # seconds or milliseconds
# dateparser would parse `5` as May, and `a` as January.
_AMBIGUOUS_TEXT = re.compile(r"(?!\d{4}$)\d*|[a-z]{1,2}")
_CALENDAR_PERIOD = re.compile(r"(last|this|next) [a-z]+")


def parse_date(text: str, *, utc_midnight: bool = False) -> float:
    """Returns a Unix time. A date with no time means its local midnight, or else its `utc_midnight`.

    The text of the ValueError that it raises follows a parameter's name. The first call with anything
    but ISO 8601 or a duration imports dateparser, so an event loop must call this in a thread.
    """
    text = " ".join(text.split())
    with suppress(ValueError):
        return parse_time(text)
    if text[-1:].isalpha():  # without a unit, `14:30:00` is a time of day and `2026` is a year
        with suppress(ValueError):
            return clamp_timestamp(time.time() - parse_duration(text.lower().removesuffix(" ago")))
    candidates = _list_candidates(text, utc_midnight)
    if not candidates:
        raise ValueError(
            f"takes a date such as 2027-01-05, '2027-01-05 14:30', yesterday or 2h; "
            f"got {text:.{_MAX_TEXT_LENGTH}}"
        )
    if len(candidates) > 1:
        dates = " or ".join(sorted(candidate.date().isoformat() for candidate in candidates))
        raise ValueError(f"{text} is ambiguous; write {dates}")
    try:
        return clamp_timestamp(candidates.pop().timestamp())
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{text} is out of range") from error


def _list_candidates(text: str, utc_midnight: bool) -> set[datetime]:
    """The distinct results under each order of day, month and year."""
    date_zone = UTC if utc_midnight else None
    if _UNIX_TIME.fullmatch(text):
        return {datetime.fromtimestamp(int(text[:10]), UTC)}
    with suppress(ValueError):
        parsed_time = datetime.fromisoformat(text.upper())
        return {parsed_time.replace(tzinfo=date_zone) if len(text) <= len("2027-01-05") else parsed_time}
    if len(text) > _MAX_TEXT_LENGTH or _AMBIGUOUS_TEXT.fullmatch(text.lower()):
        return set()
    # An abbreviation such as CST matches several zones. The local zone takes precedence.
    local_names = {name for name in time.tzname if name.isalpha()} - {"GMT", "UTC"}
    text = " ".join(word for word in text.split() if word.upper() not in local_names)
    settings: dict[str, Any] = {
        "RELATIVE_BASE": datetime.now(),
        "TIMEZONE": "UTC",  # so no conversion: results are naive, and the C library applies the local zone
        "PREFER_DATES_FROM": "past",
        "RETURN_TIME_AS_PERIOD": True,
    }
    # An offset such as `1mo` or `2 years ago` denotes a day; `last month` and `March` denote a period.
    relative_parser = DateDataParser(languages=["en"], settings=settings | {"PARSERS": ["relative-time"]})
    is_offset = relative_parser.get_date_data(text).date_obj and not _CALENDAR_PERIOD.fullmatch(text.lower())
    candidates = set()
    for date_order in ("YMD",) if _YEAR_FIRST_PATTERN.match(text) else ("MDY", "DMY", "YMD"):
        order_settings = {"DATE_ORDER": date_order, "STRICT_DATE_ORDER": "all"}
        result = DateDataParser(languages=["en"], settings=settings | order_settings).get_date_data(text)
        if result.date_obj and result.period == "time":
            candidates.add(result.date_obj)
        elif result.date_obj and result.period != "part_of_day":  # `this morning` has no definite start
            start = _get_period_start(result.date_obj, "day" if is_offset else result.period)
            candidates.add(start.replace(tzinfo=start.tzinfo or date_zone))
    return candidates


def _get_period_start(date_time: datetime, period: str | None) -> datetime:
    midnight = date_time.replace(hour=0, minute=0, second=0, microsecond=0)
    match period:
        case "year":
            return midnight.replace(month=1, day=1)
        case "month":
            return midnight.replace(day=1)
        case "week":
            return midnight - timedelta(days=midnight.weekday())
    return midnight
