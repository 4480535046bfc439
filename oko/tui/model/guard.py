"""Decides whether a key press may answer the selected dialog."""

import math
from collections.abc import Hashable

ARMING_DELAY_SECONDS = 0.5  # longer than a reaction time, so a key meant for the previous dialog falls in it
KEY_REPEAT_DELAY_SECONDS = 0.7  # longer than the default delay before the first repeat; X11's is 0.66 s


class AnswerGuard:
    """A key answers only if it was pressed after the whole request had been painted.

    If the user did not choose the target, `ARMING_DELAY_SECONDS` must also have passed since its first paint.
    A key that has answered answers nothing more while it may still be held down.
    """

    def __init__(self) -> None:
        self._answer_target: Hashable = None
        self._delay_seconds = 0.0
        self._inbox_changed_at = -math.inf
        self._first_painted_at = self._fully_painted_at = math.inf
        self._line_count = self._displayed_line_count = 0
        self._viewport: tuple[int, int, int] | None = None
        self._last_key = ""
        self._last_pressed_at = self._key_held_until = -math.inf

    @property
    def armed_at(self) -> float:
        return max(self._first_painted_at + self._delay_seconds, self._key_held_until)

    def set_target(self, target: Hashable, now: float, *, is_user_choice: bool = False) -> None:
        if target != self._answer_target:
            self._answer_target, self._viewport = target, None
            is_expected = is_user_choice and now >= self._inbox_changed_at + ARMING_DELAY_SECONDS
            self._delay_seconds = 0.0 if is_expected else ARMING_DELAY_SECONDS
            self._first_painted_at = self._fully_painted_at = math.inf
            self._line_count = self._displayed_line_count = 0

    def record_inbox_change(self, now: float) -> None:
        """A selection key that follows it closely may reach another row than the user expects."""
        self._inbox_changed_at = now

    def set_viewport(self, viewport: tuple[int, int, int] | None) -> None:
        """`viewport` is the start, the end and the line count of the request in the next frame, if any."""
        self._viewport = viewport

    def limit_offset(self, offset: int, line_count: int) -> int:
        """Keeps scrolling from skipping a line of the request that was never painted."""
        if line_count != self._line_count:  # it was wrapped to another width
            self._line_count, self._displayed_line_count = line_count, 0
        return offset if self._fully_painted_at < math.inf else min(offset, self._displayed_line_count)

    def record_paint(self, now: float) -> None:
        self._first_painted_at = min(self._first_painted_at, now)
        if self._viewport and self._viewport[0] <= self._displayed_line_count:
            self._displayed_line_count = max(self._displayed_line_count, self._viewport[1])
            if self._displayed_line_count >= self._viewport[2]:
                self._fully_painted_at = min(self._fully_painted_at, now)

    def record_key(self, key: str, pressed_at: float) -> None:
        """A terminal reports no key release. It is inferred from another key, or from a pause."""
        is_repeat = key == self._last_key and pressed_at < self._key_held_until
        self._last_key, self._last_pressed_at = key, pressed_at
        self._key_held_until = pressed_at + KEY_REPEAT_DELAY_SECONDS if is_repeat else -math.inf

    def record_answer(self) -> None:
        self._key_held_until = self._last_pressed_at + KEY_REPEAT_DELAY_SECONDS

    def record_refused_key(self, pressed_at: float) -> None:
        """Restarts a running delay, so that a key which is held down answers no further request."""
        if self.is_delayed(pressed_at):
            self._first_painted_at = max(self._first_painted_at, pressed_at)

    def is_delayed(self, now: float) -> bool:
        return now < self._key_held_until or (self._delay_seconds > 0 and now < self.armed_at)

    def is_request_complete(self) -> bool:
        """Whether every line will have been displayed once the next frame is painted."""
        if self._viewport is None:
            return False
        start, end, line_count = self._viewport
        return self._fully_painted_at < math.inf or (
            start <= self._displayed_line_count and end >= line_count
        )

    def accepts_key(self, pressed_at: float) -> bool:
        return self._viewport is not None and pressed_at >= max(self.armed_at, self._fully_painted_at)
