"""A snooze suppresses one occurrence of a sign that the operator has seen."""

from attrs import evolve, field, frozen, validators

from oko.core.attention.clock import ClockHistory, ClockSample
from oko.core.limits import MAX_SNOOZE_SECONDS
from oko.core.times import CLOCK_TOLERANCE_SECONDS


@frozen
class Snooze:
    agent: str
    sign: str
    occasion: str
    since: float
    seconds: float = field(validator=validators.le(MAX_SNOOZE_SECONDS))
    started: ClockSample | None = None  # the clocks at `since`, before any correction

    @property
    def expires_at(self) -> float:
        return self.since + self.seconds

    def correct_start_time(self, clock: ClockHistory) -> Snooze:
        """Moves `since` with the wall clock, so that setting that neither ends nor extends the snooze."""
        started, now, since_time = self.started, clock.last, self.since
        if started and started.boot == now.boot and started.uptime is not None and now.uptime is not None:
            since_time = now.wall - (now.uptime - started.uptime)
        elif since_time > now.wall + CLOCK_TOLERANCE_SECONDS:
            since_time -= clock.compute_correction_seconds(since_time)
        return (
            evolve(self, since=since_time) if abs(since_time - self.since) > CLOCK_TOLERANCE_SECONDS else self
        )
