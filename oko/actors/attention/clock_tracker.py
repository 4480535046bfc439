"""The policy pass's clock: its jumps, and the intervals in which the machine slept or a dialog was open."""

import time
from collections import deque

from oko.core.attention.clock import shift_interval_back
from oko.core.intervals import TimeInterval
from oko.io.storage.attention_files import load_clock, sample_clocks, save_clock
from oko.io.storage.dialog_history import DialogHistory, load_dialog_history, save_dialog_history
from oko.io.system.home import Home

_MIN_DIALOG_SECONDS = 1.0
_MAX_DIALOGS = 256
_DIALOG_RETENTION_SECONDS = 7 * 24 * 3600
_SAVE_INTERVAL_SECONDS = 10.0  # the next run assumes that a sleep followed the last saved sample


class ClockTracker:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.clock = load_clock(home)
        self._saved_at: float | None = None
        history = load_dialog_history(home, self.now - _DIALOG_RETENTION_SECONDS)
        self._dialog_intervals = {key: deque(spans, _MAX_DIALOGS) for key, spans in history.closed.items()}
        self._dialog_opened_at = history.opened_at
        self._has_unsaved_dialogs = False

    @property
    def now(self) -> float:
        """The wall time of the last clock sample."""
        return self.clock.last.wall

    def read_clock(self) -> bool:
        """Returns whether the clock has jumped."""
        previous_clock, self.clock = self.clock, self.clock.apply_sample(sample := sample_clocks())
        if self.clock.set_back != previous_clock.set_back:
            self._shift_dialogs_back(self.clock.set_back[0] - self.now)
            self.save_dialogs()
        has_clock_jumped = self.clock.jump_signature != previous_clock.jump_signature
        if (
            has_clock_jumped
            or self._saved_at is None
            or sample.steady > self._saved_at + _SAVE_INTERVAL_SECONDS
        ):
            save_clock(self._home, self.clock)
            self._saved_at = sample.steady
        return has_clock_jumped

    def _shift_dialogs_back(self, seconds: float) -> None:
        self._has_unsaved_dialogs |= bool(self._dialog_intervals or self._dialog_opened_at)
        for key, spans in self._dialog_intervals.items():
            self._dialog_intervals[key] = deque(
                (shift_interval_back(span, seconds, self.now) for span in spans), _MAX_DIALOGS
            )
        for key, opened_at in self._dialog_opened_at.items():
            self._dialog_opened_at[key], _ = shift_interval_back((opened_at, opened_at), seconds, self.now)

    def record_dialog(self, key: str, is_open: bool, changed_at: float) -> None:
        """A `changed_at` before the opening means that the closing was missed, so the pause ends now."""
        if is_open == (key in self._dialog_opened_at):
            return
        self._has_unsaved_dialogs = True
        if is_open:
            self._dialog_opened_at[key] = changed_at
            return
        opened_at = self._dialog_opened_at.pop(key)
        closed_at = changed_at if changed_at >= opened_at else time.time()
        if closed_at - opened_at >= _MIN_DIALOG_SECONDS:
            self._dialog_intervals.setdefault(key, deque(maxlen=_MAX_DIALOGS)).append((opened_at, closed_at))

    def save_dialogs(self) -> None:
        if self._has_unsaved_dialogs:
            closed_spans = {key: list(spans) for key, spans in self._dialog_intervals.items()}
            history = DialogHistory(closed_spans, self._dialog_opened_at)
            self._has_unsaved_dialogs = not save_dialog_history(self._home, history)

    def get_pauses(self, key: str) -> tuple[TimeInterval, ...]:
        open_spans = [(self._dialog_opened_at[key], self.now)] if key in self._dialog_opened_at else []
        return (*self.clock.sleeps, *self._dialog_intervals.get(key, ()), *open_spans)

    def remove_agent(self, key: str) -> None:
        self._has_unsaved_dialogs |= key in self._dialog_intervals or key in self._dialog_opened_at
        self._dialog_intervals.pop(key, None)
        self._dialog_opened_at.pop(key, None)
