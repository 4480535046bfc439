"""An actor's directory watcher, opened at its first use, so that a service with no work has none."""

from collections.abc import Callable, Collection

import trio
from attrs import define

from oko.io.work.directory_watcher import DirectoryWatcher, FileEvent, open_directory_watcher

_BATCH_SECONDS = 0.02  # between two reads, so that a build's events cost few wakeups


@define(eq=False)
class FileEventSource:
    _nursery: trio.Nursery
    _on_event: Callable[[FileEvent], None]
    _watcher: DirectoryWatcher | None = None

    @property
    def is_synchronous(self) -> bool:
        return self._watcher is not None and self._watcher.is_synchronous

    def set_directories(self, key: str, directories: Collection[str]) -> bool:
        """As `DirectoryWatcher.set_directories`."""
        if self._watcher is None:
            self._watcher = open_directory_watcher()
            self._nursery.start_soon(self._watch_events, self._watcher)
        return self._watcher.set_directories(key, directories)

    def remove_key(self, key: str) -> None:
        if self._watcher:
            self._watcher.set_directories(key, ())

    def dispatch_events(self) -> None:
        for event in set(self._watcher.read_events()) if self._watcher else ():
            self._on_event(event)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    async def _watch_events(self, watcher: DirectoryWatcher) -> None:
        while True:
            await watcher.wait_for_events()
            self.dispatch_events()
            await trio.sleep(_BATCH_SECONDS)
