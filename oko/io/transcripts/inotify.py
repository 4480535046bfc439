"""Linux's file events, read in the event loop itself.

watchdog passes each event through three threads, which costs more than reading the appended
data. This module uses one inotify instance for any number of roots, and no thread.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

import trio

from oko.core.limits import MAX_DIRECTORY_DEPTH
from oko.io.transcripts.finder import WAL_SUFFIX, get_transcript_suffixes, is_subdirectory

_IN_MODIFY, _IN_ATTRIB, _IN_MOVED_FROM, _IN_MOVED_TO, _IN_CREATE, _IN_DELETE = (
    0x2,
    0x4,
    0x40,
    0x80,
    0x100,
    0x200,
)
OVERFLOW, _IN_IGNORED, ONLY_DIRECTORIES, _ADD_TO_MASK = 0x4000, 0x8000, 1 << 24, 1 << 29
IS_DIRECTORY = 1 << 30
_ENTRY_EVENTS_MASK = _IN_MOVED_FROM | _IN_MOVED_TO | _IN_CREATE | _IN_DELETE
ALL_EVENTS = _ENTRY_EVENTS_MASK | _IN_MODIFY | _IN_ATTRIB
RESOURCE_ERRORS = (errno.ENOSPC, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_EVENT_HEADER = struct.Struct("iIII")


def open_instance() -> tuple[ctypes.CDLL, int]:
    """Returns libc and a non-blocking inotify descriptor. Raises OSError."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return libc, descriptor


def parse_events(data: bytes) -> Iterator[tuple[int, int, str]]:
    """Yields each event's watch descriptor, mask and file name."""
    position = 0
    while position < len(data):
        watch, mask, _, length = _EVENT_HEADER.unpack_from(data, position)
        position += _EVENT_HEADER.size + length
        yield watch, mask, os.fsdecode(data[position - length : position].rstrip(b"\0"))


class InotifyWatcher:
    def __init__(self) -> None:
        self.has_gaps = False
        self._libc, self._descriptor = open_instance()
        self._roots: set[str] = set()
        self._roots_and_ancestors: set[str] = set()  # the roots, and every directory above one
        self._directories_by_watch: dict[int, set[str]] = {}  # symlinks give a directory several paths
        self._tree_directories: set[str] = set()

    def close(self) -> None:
        os.close(self._descriptor)

    def add_root(self, root: str) -> None:
        self._roots.add(root)
        ancestors = [root]
        while (parent := os.path.dirname(ancestors[-1])) != ancestors[-1]:
            ancestors.append(parent)
        self._roots_and_ancestors.update(ancestors)
        # Top-down from the nearest existing directory: one created meanwhile is either listed or reported.
        nearest_index = next(index for index, path in enumerate(ancestors) if index and os.path.isdir(path))
        for directory in reversed(ancestors[1 : nearest_index + 1]):
            is_file = directory == ancestors[1] and (
                root.endswith((*get_transcript_suffixes(), WAL_SUFFIX)) or os.path.isfile(root)
            )
            self._watch_directory(directory, ALL_EVENTS if is_file else _ENTRY_EVENTS_MASK)
        self._watch_tree(root, MAX_DIRECTORY_DEPTH)

    def watch_appends(self, path: str) -> None:
        """inotify already reports every write under a root."""

    def _watch_directory(self, directory: str, mask: int) -> bool:
        flags = mask | ONLY_DIRECTORIES | _ADD_TO_MASK
        watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(directory), flags)
        if watch >= 0:
            self._directories_by_watch.setdefault(watch, set()).add(directory)
        else:
            self.has_gaps |= ctypes.get_errno() in RESOURCE_ERRORS
        return bool(watch >= 0)

    def _watch_tree(self, root_path: str, depth: int) -> None:
        if not self._watch_directory(root_path, ALL_EVENTS):
            return
        self._tree_directories.add(root_path)
        try:
            with os.scandir(root_path) as entries:
                directories = [entry.path for entry in entries if depth and is_subdirectory(entry)]
        except OSError as error:  # the transcript listing reports any other error
            self.has_gaps |= error.errno in RESOURCE_ERRORS
            return
        for directory in directories:
            self._watch_tree(directory, depth - 1)

    async def wait_for_changes(self) -> set[str]:
        changed_paths: set[str] = set()
        while not changed_paths:
            await trio.lowlevel.wait_readable(self._descriptor)
            for watch, mask, name in parse_events(os.read(self._descriptor, 65536)):
                self._handle_event(watch, mask, name, changed_paths)
        return changed_paths

    def _handle_event(self, watch: int, mask: int, name: str, changed_paths: set[str]) -> None:
        if mask & OVERFLOW:
            self._rewatch_roots("/", changed_paths)
        elif mask & _IN_IGNORED:  # the directory was deleted
            for directory in self._directories_by_watch.pop(watch, ()):
                self._tree_directories.discard(directory)
                self._rewatch_roots(directory, changed_paths)
        elif name:
            for directory in tuple(self._directories_by_watch.get(watch, ())):
                path = f"{directory}/{name}"
                if directory in self._tree_directories or path in self._roots:
                    changed_paths.add(path)
                    may_be_directory = not name.endswith(get_transcript_suffixes())
                    if may_be_directory and mask & (_IN_CREATE | _IN_MOVED_TO | _IN_ATTRIB):
                        self._watch_tree(path, MAX_DIRECTORY_DEPTH)
                if mask & _ENTRY_EVENTS_MASK and path in self._roots_and_ancestors:
                    self._rewatch_roots(path, changed_paths)

    def _rewatch_roots(self, directory: str, changed_paths: set[str]) -> None:
        """Watches and reports again the roots at or under a `directory` that was created or removed."""
        for root in [root for root in self._roots if f"{root}/".startswith(directory.rstrip("/") + "/")]:
            self.add_root(root)
            changed_paths.add(root)
