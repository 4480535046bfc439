"""FSEvents through watchdog, with each event's path translated to the path that the caller watches."""

import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import trio
from watchdog import events, observers
from watchdog.observers.api import ObservedWatch

from oko.io.system.paths import resolve_path

_EVENT_TYPES: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
    *(events.FileAttribEvent, events.DirAttribEvent),
]


class _StreamTarget(NamedTuple):
    """The directory of one stream. FSEvents reports resolved paths."""

    resolved_path: str
    inode: int


class DirectoryStreams:
    """One recursive stream for each directory, however many paths lead to it."""

    def __init__(self, on_event: Callable[[], None]) -> None:
        """`on_event` is called in the trio thread when `read_changed_paths` may have a result."""
        self._on_event = on_event
        self._trio_token = trio.lowlevel.current_trio_token()
        self._pending_events: deque[tuple[_StreamTarget, events.FileSystemEvent]] = deque()
        self._watches: dict[_StreamTarget, ObservedWatch] = {}
        self._directories: dict[_StreamTarget, set[str]] = {}
        self._observer = observers.Observer()
        self._observer.start()

    def close(self) -> None:
        self._observer.stop()

    def set_directories(self, directories: Iterable[str]) -> bool:
        """Starts and stops streams to match `directories`. Returns False if a stream could not start."""
        self._directories = {}
        for directory in directories:
            with suppress(OSError):
                target = _StreamTarget(resolve_path(directory), os.stat(directory).st_ino)
                self._directories.setdefault(target, set()).add(directory)
        for target in self._watches.keys() - self._directories.keys():
            self._stop_stream(target)
        for target in self._directories.keys() - self._watches.keys():
            # watchdog's extension raises RuntimeError or SystemError when FSEvents refuses a stream.
            with suppress(OSError, RuntimeError, SystemError):
                self._watches[target] = self._observer.schedule(
                    _Handler(self._enqueue_event, target),
                    target.resolved_path,
                    recursive=True,
                    event_filter=_EVENT_TYPES,
                )
        return len(self._watches) == len(self._directories)

    def read_changed_paths(self) -> Iterator[str]:
        """After a watched directory is itself among them, the caller must call `set_directories` again."""
        for _ in range(len(self._pending_events)):
            target, event = self._pending_events.popleft()
            watch = self._watches.get(target)
            if watch and isinstance(event, events.DirDeletedEvent) and event.src_path == watch.path:
                self._stop_stream(target)  # watchdog ends a stream whose root was moved or deleted
            for path in filter(None, (event.src_path, event.dest_path)):
                names = _get_relative_names(os.fsdecode(path), target.resolved_path)
                for directory in self._directories.get(target, ()):
                    yield os.path.join(directory, *names)

    def _stop_stream(self, target: _StreamTarget) -> None:
        with suppress(KeyError):
            self._observer.unschedule(self._watches.pop(target))

    def _enqueue_event(self, target: _StreamTarget, event: events.FileSystemEvent) -> None:
        """Runs in watchdog's thread."""
        self._pending_events.append((target, event))
        with suppress(trio.RunFinishedError):
            self._trio_token.run_sync_soon(self._on_event, idempotent=True)


class _Handler(events.FileSystemEventHandler):
    def __init__(
        self, enqueue_event: Callable[[_StreamTarget, events.FileSystemEvent], None], target: _StreamTarget
    ) -> None:
        self._enqueue_event = enqueue_event
        self._stream_target = target

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._enqueue_event(self._stream_target, event)


def _get_relative_names(path: str, directory: str) -> list[str]:
    """The components of `path` below `directory`. Empty, meaning the whole directory, if it is not below."""
    depth = directory.count("/") + 1
    names = path.split("/")
    prefixes = {
        unicodedata.normalize("NFD", prefix).casefold() for prefix in ("/".join(names[:depth]), directory)
    }
    return names[depth:] if len(prefixes) == 1 else []
