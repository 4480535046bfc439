"""File events for chosen directories, without their subdirectories, within a budget of watches."""

import ctypes
import errno
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Protocol

import trio

from oko.io.transcripts import inotify
lazy from oko.io.transcripts.fsevents import DirectoryStreams

MAX_WATCH_COUNT = 50_000
_USER_LIMIT_DIVISOR = 4  # the rest of `fs.inotify.max_user_watches` is left to other programs
_MIN_USER_LIMIT = 8192
_READ_BYTES = 1 << 20


class FileEvent(NamedTuple):
    key: str
    path: str | None  # None after an overflow of the event queue
    is_directory: bool


class DirectoryWatcher(Protocol):
    is_synchronous: bool  # whether `read_events` has every change that precedes the call

    def set_directories(self, key: str, directories: Collection[str]) -> bool:
        """Returns whether a watch is new. At a limit, it drops the watches of `key` and raises OSError."""

    def read_events(self) -> Iterator[FileEvent]:
        """Does not block."""

    async def wait_for_events(self) -> None: ...

    def close(self) -> None: ...


def open_directory_watcher() -> DirectoryWatcher:
    """Raises OSError if the system's limit is reached."""
    return InotifyDirectoryWatcher(get_watch_budget()) if sys.platform == "linux" else _FseventsWatcher()


@cache
def get_watch_budget() -> int:
    user_limit = _MIN_USER_LIMIT
    with suppress(OSError, ValueError), open("/proc/sys/fs/inotify/max_user_watches") as file:
        user_limit = int(file.read())
    return min(user_limit // _USER_LIMIT_DIVISOR, MAX_WATCH_COUNT)


class InotifyDirectoryWatcher:
    is_synchronous = True

    def __init__(self, max_watch_count: int) -> None:
        self._max_watch_count = max_watch_count
        self._libc, self._descriptor = inotify.open_instance()
        self._watches_by_key: dict[str, set[int]] = {}
        self._directories_by_watch: dict[int, dict[str, str]] = {}  # and then by key

    def close(self) -> None:
        os.close(self._descriptor)

    def set_directories(self, key: str, directories: Collection[str]) -> bool:
        old_watches, watches, has_new_watch = self._watches_by_key.pop(key, set()), set[int](), False
        try:
            if len(self._directories_by_watch) - len(old_watches) + len(directories) > self._max_watch_count:
                raise OSError(errno.ENOSPC, f"the budget of {self._max_watch_count:,} watches is used")
            for directory in directories:
                if (watch := self._add_watch(directory)) is not None:
                    watches.add(watch)
                    directories_by_key = self._directories_by_watch.setdefault(watch, {})
                    has_new_watch |= directories_by_key.get(key) != directory
                    directories_by_key[key] = directory
        except OSError:
            self._remove_watches(key, old_watches | watches)
            raise
        self._remove_watches(key, old_watches - watches)
        if watches:
            self._watches_by_key[key] = watches
        return has_new_watch

    def _add_watch(self, directory: str) -> int | None:
        """Returns None for a directory that does not exist or cannot be read."""
        mask = inotify.ALL_EVENTS | inotify.ONLY_DIRECTORIES
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(directory), mask)
        if watch < 0 and (error_number := ctypes.get_errno()) in inotify.RESOURCE_ERRORS:
            raise OSError(error_number, os.strerror(error_number))
        return watch if watch >= 0 else None

    def _remove_watches(self, key: str, watches: Collection[int]) -> None:
        for watch in watches:
            directories_by_key = self._directories_by_watch[watch]
            del directories_by_key[key]
            if not directories_by_key:
                del self._directories_by_watch[watch]
                self._libc.inotify_rm_watch(self._descriptor, watch)

    async def wait_for_events(self) -> None:
        await trio.lowlevel.wait_readable(self._descriptor)

    def read_events(self) -> Iterator[FileEvent]:
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        for watch, mask, name in inotify.parse_events(data):
            if mask & inotify.OVERFLOW:
                yield from (FileEvent(key, None, True) for key in list(self._watches_by_key))
            for key, directory in list(self._directories_by_watch.get(watch, {}).items()):
                path = f"{directory}/{name}" if name else directory
                yield FileEvent(key, path, not name or bool(mask & inotify.IS_DIRECTORY))


class _FseventsWatcher:
    """A stream is recursive, so only the outermost directories have one."""

    is_synchronous = False

    def __init__(self) -> None:
        self._has_events = trio.Event()
        self._streams = DirectoryStreams(lambda: self._has_events.set())
        self._directories_by_key: dict[str, frozenset[str]] = {}

    def close(self) -> None:
        self._streams.close()

    def set_directories(self, key: str, directories: Collection[str]) -> bool:
        old_directories = self._directories_by_key.pop(key, frozenset())
        if existing_directories := frozenset(filter(os.path.isdir, directories)):
            self._directories_by_key[key] = existing_directories
        if existing_directories == old_directories:
            return False
        all_directories = {*group for group in self._directories_by_key.values()}
        roots = [path for path in all_directories if os.path.dirname(path) not in all_directories]
        if not self._streams.set_directories(roots) and existing_directories:
            del self._directories_by_key[key]
            raise OSError(errno.EMFILE, "FSEvents refused a stream")
        return not existing_directories <= old_directories

    async def wait_for_events(self) -> None:
        await self._has_events.wait()
        self._has_events = trio.Event()

    def read_events(self) -> Iterator[FileEvent]:
        for path in set(self._streams.read_changed_paths()):
            for key, directories in list(self._directories_by_key.items()):
                if path in directories or os.path.dirname(path) in directories:
                    yield FileEvent(key, path, path in directories or os.path.isdir(path))
