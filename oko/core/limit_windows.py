"""The usage-limit windows of a subscription, as its CLI last reported them."""

from collections.abc import Iterable

from msgspec import Struct

from oko.core.durations import DAY_SECONDS


class LimitWindow(Struct, frozen=True, gc=False, rename="camel"):
    harness: str
    name: str  # such as `5h` or `7d`
    used_percent: float
    reported_at: float
    resets_at: float | None = None
    minutes: int | None = None

    @property
    def expires_at(self) -> float:
        """With no reset time, the report is certainly obsolete after the window's length."""
        return self.resets_at or self.reported_at + (60 * self.minutes if self.minutes else DAY_SECONDS)


class UsageReading(Struct, frozen=True):
    """What a CLI reports through its channel, and does not write to its transcript."""

    session: str
    context_window: int | None
    limits: tuple[LimitWindow, ...]


def format_window_name(minutes: int) -> str:
    """Rounds to whole hours, since some Codex versions report 299 and 10079."""
    if minutes < 59:
        return f"{minutes}m"
    hours = round(minutes / 60)
    return f"{hours}h" if hours % 24 else f"{hours // 24}d"


def select_current_windows(windows: Iterable[LimitWindow], now: float) -> list[LimitWindow]:
    """Returns the last report of each window, unless the window has reset since."""
    latest_windows = {
        (window.harness, window.name): window
        for window in sorted(windows, key=lambda window: window.reported_at)
    }
    current_windows = (window for window in latest_windows.values() if window.expires_at > now)
    return sorted(current_windows, key=lambda window: (window.harness, window.minutes or 0, window.name))
