"""The number of model calls per day."""

from sqlite3 import Connection

from oko.core.errors import Refusal
from oko.core.model import ModelSettings, ModelUsage


def get_daily_usage(db: Connection, day: str) -> ModelUsage:
    row = db.execute("SELECT calls, unasked FROM model_calls WHERE day = ?", (day,)).fetchone()
    return ModelUsage(*row) if row else ModelUsage()


def count_call(db: Connection, day: str, settings: ModelSettings, is_background: bool) -> None:
    """Raises Refusal without counting the call if a daily cap is reached."""
    usage = get_daily_usage(db, day)
    if usage.calls >= settings.daily_calls:
        raise _build_cap_error(f"{settings.daily_calls:,} calls", "--daily-calls")
    if is_background and usage.unasked >= settings.daily_unasked:
        raise _build_cap_error(f"{settings.daily_unasked:,} unasked calls", "--daily-unasked")
    counts = (day, usage.calls + 1, usage.unasked + is_background)
    db.execute("INSERT OR REPLACE INTO model_calls VALUES (?, ?, ?)", counts)


def _build_cap_error(cap_name: str, flag: str) -> Refusal:
    return Refusal(
        f"the model's daily cap of {cap_name} is reached; it resets at midnight UTC, "
        f"and `oko model set {flag} <n>` raises it"
    )
