"""Loads the whole request of each open dialog, without delaying its inbox item."""

from collections.abc import Callable

import trio
from attrs import Factory, define

from oko.core.dialog_requests import RequestSource
from oko.io.agent_state.requests import load_request


@define(eq=False)
class _CacheEntry:
    source: RequestSource
    request: str | None = None
    load_event: trio.Event = Factory(trio.Event)


class RequestCache:
    def __init__(self, nursery: trio.Nursery, on_loaded: Callable[[str], None]) -> None:
        self._nursery = nursery
        self._on_loaded = on_loaded
        self._cache_entries: dict[str, _CacheEntry] = {}  # by agent

    def get_request(self, key: str, source: RequestSource | None) -> str | None:
        """Starts to load a new `source`, and returns None until `on_loaded` is called with `key`."""
        if source is None:
            self._cache_entries.pop(key, None)
            return None
        if (entry := self._cache_entries.get(key)) is None or entry.source != source:
            entry = self._cache_entries[key] = _CacheEntry(source)
            self._nursery.start_soon(self._load_entry, key, entry)
        return entry.request

    async def wait_until_loaded(self) -> None:
        for entry in list(self._cache_entries.values()):
            if entry.request is None:
                await entry.load_event.wait()

    async def _load_entry(self, key: str, entry: _CacheEntry) -> None:
        entry.request = await load_request(entry.source)
        entry.load_event.set()
        self._on_loaded(key)
