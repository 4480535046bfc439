"""Waits for a condition that emits no feed event, such as a file, a process or a sign's evidence."""

import time

from tests.support.oko import TIMEOUT_SECONDS

MIN_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.01, 0.1


def poll_until(predicate, description="the condition"):
    """Calls `predicate` with exponential backoff, and returns its first truthy result."""
    deadline, delay_seconds = time.monotonic() + TIMEOUT_SECONDS, MIN_DELAY_SECONDS
    while True:
        has_expired = time.monotonic() > deadline  # read first, so that one call follows the deadline
        if result := predicate():
            return result
        assert not has_expired, f"timed out after {TIMEOUT_SECONDS} s waiting for {description}"
        time.sleep(delay_seconds)
        delay_seconds = min(2 * delay_seconds, MAX_DELAY_SECONDS)
