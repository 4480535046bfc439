"""Which agents wait for which agents' answers."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class WaitGraph:
    def __init__(self) -> None:
        self._targets_by_caller: dict[
            str, Counter[str]
        ] = {}  # the number of open waits, by caller and target

    @contextmanager
    def register_wait(self, caller: str, target: str) -> Iterator[bool]:
        """Yields False, and registers nothing, if `target` already waits for `caller`, even indirectly."""
        if self._is_reachable(target, caller):
            yield False
            return
        wait_counts = self._targets_by_caller.setdefault(caller, Counter())
        wait_counts[target] += 1
        try:
            yield True
        finally:
            wait_counts[target] -= 1
            if not wait_counts[target]:
                del wait_counts[target]
            if not wait_counts:
                del self._targets_by_caller[caller]

    def _is_reachable(self, start: str, end: str) -> bool:
        visited_keys, pending_keys = set(), [start]
        while pending_keys:
            if (key := pending_keys.pop()) == end:
                return True
            if key not in visited_keys:
                visited_keys.add(key)
                pending_keys += self._targets_by_caller.get(key, ())
        return False
