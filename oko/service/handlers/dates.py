"""Date parameters of requests."""

from functools import partial

import trio

from oko.core.errors import UsageError
from oko.io.system.dates import parse_date


async def parse_date_parameter(name: str, text: str | None, *, utc_midnight: bool = False) -> float | None:
    """Uses the service's time zone. The CLI converts a date in its own zone before it calls."""
    if text is None:
        return None
    try:
        return await trio.to_thread.run_sync(partial(parse_date, text, utc_midnight=utc_midnight))
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from error
