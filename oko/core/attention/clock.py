"""Detects wall clock jumps by comparison with the monotonic clock."""

from attrs import evolve, frozen

from oko.core.intervals import TimeInterval
from oko.core.times import CLOCK_TOLERANCE_SECONDS

_MAX_SLEEPS = 256


@frozen
class ClockSample:
    boot: str  # the monotonic clock restarts at each boot
    wall: float
    steady: float
    uptime: float | None = None  # includes system sleep, unlike `steady`; setting the clock changes neither


@frozen
class ClockHistory:
    """The monotonic clock stops during system sleep, so a forward jump also counts as sleep."""

    last: ClockSample
    sleeps: tuple[TimeInterval, ...] = ()
    set_back: TimeInterval = (0.0, 0.0)  # the last backward jump: the wall time before and after

    def apply_sample(self, sample: ClockSample) -> ClockHistory:
        last_sample, now = self.last, sample.wall
        is_same_boot = sample.boot == last_sample.boot and sample.steady >= last_sample.steady
        expected_time = last_sample.wall + (sample.steady - last_sample.steady if is_same_boot else 0.0)
        if now < expected_time - CLOCK_TOLERANCE_SECONDS:
            sleeps = (
                shift_interval_back(sleep_interval, expected_time - now, now)
                for sleep_interval in self.sleeps
            )
            return ClockHistory(sample, tuple(sleeps), (expected_time, now))
        if now > expected_time + CLOCK_TOLERANCE_SECONDS and is_same_boot:
            sleep_interval = last_sample.wall, last_sample.wall + now - expected_time
            return ClockHistory(sample, (*self.sleeps[1 - _MAX_SLEEPS :], sleep_interval), self.set_back)
        return evolve(self, last=sample)

    @property
    def jump_signature(self) -> object:
        """A value that changes after each clock jump."""
        return self.sleeps, self.set_back

    def compute_correction_seconds(self, timestamp: float) -> float:
        """Returns the seconds to subtract from a future `timestamp` recorded before a backward jump."""
        time_before, time_after = self.set_back
        return max(
            timestamp - self.last.wall, time_before - time_after if self.last.wall < time_before else 0.0
        )


def shift_interval_back(interval: TimeInterval, seconds: float, now: float) -> TimeInterval:
    """A backward jump cancels the sleep that was inferred from a forward jump."""
    start, end = (
        interval_bound - seconds if interval_bound > now else interval_bound for interval_bound in interval
    )
    return start, max(start, end)
