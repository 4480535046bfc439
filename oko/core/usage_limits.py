"""Parses a usage limit's reset time from each harness's error message."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

_LIMIT_MESSAGE = re.compile(
    r"(?:usage|hour|weekly|session|your) limit|out of (?:extra )?usage|limit reached|quota", re.IGNORECASE
)
_UNIX_TIMESTAMP = re.compile(r"""(?:limit reached\||resets_at\W{1,4})(\d{10})\b""")
_DURATION_PART = re.compile(
    r"~?(\d{1,6}(?:\.\d{1,9})?) ?(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)"
    r"(?![a-z]),? ?(?:and )?",
    re.IGNORECASE | re.ASCII,
)
_RELATIVE_TIME = re.compile(
    rf"(?:try again|resets?) in ((?:{_DURATION_PART.pattern}){{1,4}})", _DURATION_PART.flags
)
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK_TIME = re.compile(
    rf"""(?:resets?|try\ again)(?:\ at|\ on)?\ (?:(?P<month>{"|".join(_MONTH_NAMES)})\w*
        \ (?P<day>\d\d?)(?:st|nd|rd|th)?,?
        (?:\ (?P<year>\d{{4}}),?)?(?:\ at)?\ )?(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\ ?(?P<half>[ap]m)
        (?:\ \((?P<zone>[\w/+-]+)\))?""",
    re.IGNORECASE | re.VERBOSE,
)
_UNIT_SECONDS = (86400, 3600, 60, 1)  # in the order of the unit groups in `_DURATION_PART`
_MAX_OFFSET_SECONDS = 366 * 86400


def parse_reset_time(failure: str, failed_at: float) -> float | None:
    """Returns None unless `failure` is a usage limit with a reset time. The default time zone is local."""
    try:
        reset_time = _extract_reset_time(failure, failed_at) if _LIMIT_MESSAGE.search(failure) else None
    except ValueError, KeyError, OSError, OverflowError:  # no such date, or no such zone
        return None
    return reset_time if reset_time and abs(reset_time - failed_at) < _MAX_OFFSET_SECONDS else None


def _extract_reset_time(failure: str, failed_at: float) -> float | None:
    if timestamp_match := _UNIX_TIMESTAMP.search(failure):
        return float(timestamp_match[1])
    if relative_match := _RELATIVE_TIME.search(failure):
        parts = _DURATION_PART.finditer(relative_match[1])
        return failed_at + sum(float(part[1]) * _UNIT_SECONDS[(part.lastindex or 0) - 2] for part in parts)
    return _find_next_occurrence(clock, failed_at) if (clock := _CLOCK_TIME.search(failure)) else None


def _find_next_occurrence(clock: re.Match[str], failed_at: float) -> float:
    failure_time = datetime.fromtimestamp(failed_at, ZoneInfo(clock["zone"]) if clock["zone"] else None)
    failure_time = failure_time.replace(second=0, microsecond=0)
    reset_time = failure_time.replace(
        hour=int(clock["hour"]) % 12 + 12 * (clock["half"].lower() == "pm"), minute=int(clock["minute"] or 0)
    )
    if not clock["month"]:
        return (reset_time if reset_time >= failure_time else reset_time + timedelta(days=1)).timestamp()
    month = _MONTH_NAMES.index(clock["month"].lower()) + 1
    year = int(clock["year"] or failure_time.year + (month < failure_time.month))
    return reset_time.replace(year=year, month=month, day=int(clock["day"])).timestamp()
