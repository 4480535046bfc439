"""Shared maps in which actors publish immutable values.

Each key has one writer. Readers never block, so they cannot deadlock with the writer, and an
actor that restarts can still read the others' latest values.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import trio


class ObservableMap[V](Mapping[str, V]):
    def __init__(self) -> None:
        self.change_count = 0  # lets a reader tell whether an index of its own is current
        self._values_by_key: dict[str, V] = {}
        self._subscribers: dict[str | None, list[Callable[[str], None]]] = {}
        # These methods are on every hot path, and `Mapping` implements them in Python.
        vars(self).update(
            {name: getattr(self._values_by_key, name) for name in ("get", "keys", "values", "items")}
        )

    def __getitem__(self, key: str) -> V:
        return self._values_by_key[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values_by_key

    def __iter__(self) -> Iterator[str]:
        return iter(self._values_by_key)

    def __len__(self) -> int:
        return len(self._values_by_key)

    def set_value(self, key: str, value: V) -> None:
        if self._values_by_key.get(key) != value:
            self._values_by_key[key] = value
            self._notify_subscribers(key)

    def remove_key(self, key: str) -> None:
        if self._values_by_key.pop(key, None) is not None:
            self._notify_subscribers(key)

    def replace_values(self, values: Mapping[str, V]) -> None:
        for key in self._values_by_key.keys() - values.keys():
            self.remove_key(key)
        for key, value in values.items():
            self.set_value(key, value)

    @contextmanager
    def subscribe(self, on_change: Callable[[str], None], key: str | None = None) -> Iterator[None]:
        """Calls `on_change` when `key` (any key if None) changes, in the writer's task: keep it trivial."""
        subscribers = self._subscribers.setdefault(key, [])
        subscribers.append(on_change)
        try:
            yield
        finally:
            subscribers.remove(on_change)
            if not subscribers:
                del self._subscribers[key]

    def _notify_subscribers(self, key: str) -> None:
        self.change_count += 1
        for on_change in (*self._subscribers.get(key, ()), *self._subscribers.get(None, ())):
            on_change(key)


class DirtyKeySet:
    """The keys that changed since the last `drain_keys`. A slow reader costs at most one entry per key."""

    def __init__(self) -> None:
        self._dirty_keys: set[str] = set()
        self._has_keys = trio.Event()

    def add_key(self, key: str) -> None:
        self._dirty_keys.add(key)
        self._has_keys.set()

    async def wait(self) -> None:
        await self._has_keys.wait()

    def drain_keys(self) -> set[str]:
        keys, self._dirty_keys = self._dirty_keys, set()
        if self._has_keys.is_set():
            self._has_keys = trio.Event()
        return keys
