"""The `rate_limits` of Codex's `token_count` events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from oko.core.limit_windows import LimitWindow, format_window_name

_DEFAULT_LIMIT_ID = "codex"
_Seconds = Annotated[float, Meta(ge=0, lt=1e11)]


class _Window(Struct):
    used_percent: float
    window_minutes: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    resets_at: _Seconds | None = None
    resets_in_seconds: _Seconds | None = None  # older versions


class _RateLimits(Struct):
    limit_id: str | None = None
    limit_name: str | None = None
    primary: _Window | None = None  # it can be the weekly window, so a window is named by its length
    secondary: _Window | None = None


_decode_limits = msgspec.json.Decoder(_RateLimits | None).decode


def decode_limit_windows(raw_limits: msgspec.Raw, reported_at: float) -> Iterator[LimitWindow]:
    """Yields nothing for an unknown shape, which must not cost the event its token counts."""
    with suppress(msgspec.ValidationError):
        limits = _decode_limits(raw_limits) or _RateLimits()
        is_default = limits.limit_id in (None, _DEFAULT_LIMIT_ID)
        prefix = "" if is_default else f"{limits.limit_name or limits.limit_id} "
        for window in limits.primary, limits.secondary:
            if window and (minutes := window.window_minutes):
                resets_at = window.resets_at
                if resets_at is None and window.resets_in_seconds is not None:
                    resets_at = reported_at + window.resets_in_seconds
                name = prefix + format_window_name(minutes)
                yield LimitWindow("codex", name, window.used_percent, reported_at, resets_at, minutes)
