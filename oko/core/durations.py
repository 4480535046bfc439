"""Durations as users type them. The thin CLI imports this."""

lazy from pytimeparse.timeparse import timeparse

# In a request or a declaration, a field of one of these types also takes a string such as "1h30m".
type Seconds = float
type Hours = float

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": HOUR_SECONDS, "d": DAY_SECONDS}
_MAX_TEXT_LENGTH = 80


def parse_duration(text: str, unit_seconds: int = 1) -> float:
    """Returns the duration in units of `unit_seconds`, which is also the unit of a bare number.

    The text of the ValueError that it raises follows a parameter's name.
    """
    normalized_text = " ".join(word for word in text.lower().split() if word != "and")
    if normalized_text.count(":") == 1:
        raise ValueError(f"{text:.{_MAX_TEXT_LENGTH}} is ambiguous; add units, as in 1h30m or 1m30s")
    is_short_ascii = normalized_text.isascii() and len(normalized_text) <= _MAX_TEXT_LENGTH
    seconds = _parse_seconds(normalized_text, unit_seconds) if is_short_ascii else None
    if seconds is None or not 0 <= seconds < float("inf"):
        raise ValueError(f"takes a duration such as 90s, 5m or 1h30m; got {text:.{_MAX_TEXT_LENGTH}}")
    return seconds / unit_seconds


def _parse_seconds(text: str, default_unit_seconds: int) -> float | None:
    number = text.rstrip("smhdin ")
    unit = text[len(number) :].strip()
    try:  # one number and a short unit is the usual case, and needs no import
        return float(number) * (_UNIT_SECONDS[unit] if unit else default_unit_seconds)
    except ValueError, KeyError:
        return timeparse(text)
