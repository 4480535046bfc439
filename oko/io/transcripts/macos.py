"""File events on macOS, where no single source is complete.

- FSEvents covers whole trees, but reports a write only when the file is closed. Codex never closes its
  transcript. FSEvents also follows no symlink, and watchdog discards its notice of dropped events.
- kqueue reports every write, at one descriptor for each file. It gets the most recently changed files, and
  each root's nearest existing ancestor: an FSEvents stream there would carry every event of the home.
- A periodic `stat` of every transcript finds the rest, such as an old file that is reopened and held open.
"""

import errno
import heapq
import os
import resource
import stat
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import trio

from oko.core.limits import MAX_DIRECTORY_DEPTH
from oko.io.transcripts.finder import get_transcript_suffixes, is_subdirectory
from oko.io.transcripts.fsevents import DirectoryStreams
from oko.io.transcripts.kqueue import VnodeQueue

MAX_WATCHED_FILES = 512
MIN_SCAN_INTERVAL_SECONDS = 2.0
_SCAN_INTERVAL_FACTOR = 100  # times the CPU time of a scan, so scanning takes at most 1% of a core
_SCAN_BATCH_SIZE = 64  # files between two checkpoints
_RESOURCE_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class _FileVersion(NamedTuple):
    mtime_ns: int
    size: int
    inode: int


class MacosWatcher:
    def __init__(self) -> None:
        self.has_gaps = False
        self._wait_scope = trio.CancelScope()
        self._vnode_queue = VnodeQueue()
        self._directory_streams = DirectoryStreams(self._interrupt_wait)
        self._roots: dict[str, tuple[int, int] | None] = {}  # the device and inode of each
        self._linked_directories: set[str] = set()  # symlinks below a root
        self._pinned_paths: set[str] = set()  # always in kqueue: ancestors, and roots that are files
        self._recent_files: OrderedDict[str, None] = OrderedDict()  # in kqueue, least recently changed first
        self._file_versions: dict[str, _FileVersion] = {}  # as of the last scan
        self._changed_paths: set[str] = set()
        self._scan_iterator = self._scan_roots()
        self._scan_cpu_seconds = 0.0
        self._scan_at = trio.current_time() + MIN_SCAN_INTERVAL_SECONDS

    def close(self) -> None:
        self._directory_streams.close()
        self._vnode_queue.close()

    def add_root(self, root: str) -> None:
        if root not in self._roots:
            self._roots[root] = _get_identity(root)
            self._add_tree(root)
        self._update_watches()
        if self._changed_paths:
            self._interrupt_wait()

    def watch_appends(self, path: str) -> None:
        if path in self._pinned_paths:
            return
        if not (os.path.isfile(path) and self._watch_vnode(path)):
            self._recent_files.pop(path, None)
            self._vnode_queue.unwatch_path(path)
            return
        self._recent_files[path] = None
        self._recent_files.move_to_end(path)
        while len(self._recent_files) > _get_file_limit():
            self._vnode_queue.unwatch_path(self._recent_files.popitem(last=False)[0])

    async def wait_for_changes(self) -> set[str]:
        await trio.lowlevel.checkpoint()
        while True:
            self._read_events()
            if trio.current_time() >= self._scan_at:
                self._continue_scan()
            if self._changed_paths:
                changed_paths, self._changed_paths = self._changed_paths, set()
                return changed_paths
            with trio.move_on_at(self._scan_at) as self._wait_scope:
                await trio.lowlevel.wait_readable(self._vnode_queue.fileno())

    def _interrupt_wait(self) -> None:
        self._wait_scope.cancel()

    def _read_events(self) -> None:
        is_layout_changed = False
        for path in self._vnode_queue.read_changed_paths():
            is_layout_changed |= path in self._pinned_paths
            if path in self._recent_files or path in self._roots:
                self._report_path(path)
        for path in set(self._directory_streams.read_changed_paths()):
            is_layout_changed |= path in self._roots or path in self._linked_directories
            if os.path.islink(path) and os.path.isdir(path):
                self._add_tree(os.path.dirname(path))
                is_layout_changed = True
            self._report_path(path)
        if is_layout_changed:
            self._update_watches()

    def _report_path(self, path: str) -> None:
        """The caller reads `path` after its watch is in place, so it misses no write between the two."""
        self.watch_appends(path)
        self._changed_paths.add(path)

    def _watch_vnode(self, path: str) -> bool:
        try:
            self._vnode_queue.watch(path)
        except OSError as error:  # the transcript listing reports any other error
            self.has_gaps |= error.errno in _RESOURCE_ERRORS
            return False
        return True

    def _update_watches(self) -> None:
        """Points the watches at what the roots' paths name now, and reports each root that was replaced."""
        pinned_paths: set[str] = set()
        for root, identity in self._roots.items():
            ancestor = None
            while ancestor != (ancestor := _find_existing_ancestor(root)):  # one may be created meanwhile
                self._watch_vnode(ancestor)
                self._pinned_paths.add(ancestor)
            pinned_paths.add(ancestor)
            self._roots[root] = _get_identity(root)
            if os.path.isfile(root) and self._watch_vnode(root):
                self._recent_files.pop(root, None)
                pinned_paths.add(root)
            if self._roots[root] != identity:
                self._add_tree(root)
                self._changed_paths.add(root)
        for path in self._pinned_paths - pinned_paths:
            self._vnode_queue.unwatch_path(path)
        self._pinned_paths = pinned_paths
        self._linked_directories = set(filter(os.path.isdir, self._linked_directories))
        directories = [*filter(os.path.isdir, self._roots), *self._linked_directories]
        self.has_gaps |= not self._directory_streams.set_directories(directories)

    def _add_tree(self, root_path: str) -> None:
        """Records the baseline for later scans, and watches the newest files, which may be open already."""
        versions = dict(self._walk_tree(root_path))
        self._file_versions = versions | self._file_versions
        candidates = heapq.nlargest(
            _get_file_limit(), self._file_versions, key=self._file_versions.__getitem__
        )
        for path in reversed(candidates):
            if path in versions or path in self._recent_files:
                self.watch_appends(path)

    def _walk_tree(
        self, root_path: str, depth: int = MAX_DIRECTORY_DEPTH
    ) -> Iterator[tuple[str, _FileVersion]]:
        """Yields each transcript below `root_path`, and records each symlink to a directory."""
        try:
            with os.scandir(root_path) as directory_iterator:
                entries = list(directory_iterator)
        except OSError:
            return
        for entry in entries:
            with suppress(OSError):
                if entry.name.endswith(get_transcript_suffixes()):
                    if stat.S_ISREG((status := entry.stat()).st_mode):
                        yield entry.path, _FileVersion(status.st_mtime_ns, status.st_size, status.st_ino)
                elif depth and is_subdirectory(entry):
                    if entry.is_symlink():
                        self._linked_directories.add(entry.path)
                    yield from self._walk_tree(entry.path, depth - 1)

    def _scan_roots(self) -> Iterator[None]:
        """Reports the transcripts that differ from the last scan. Yields after each file."""
        unvisited_paths = set(self._file_versions)
        for root in list(self._roots):
            for path, version in self._walk_tree(root):
                unvisited_paths.discard(path)
                if self._file_versions.get(path) != version:
                    self._file_versions[path] = version
                    self._report_path(path)
                yield
        for path in unvisited_paths:
            if not os.path.exists(path):  # else its directory could not be listed
                del self._file_versions[path]
                self._report_path(path)
        self._update_watches()

    def _continue_scan(self) -> None:
        started_at = time.thread_time()
        file_count = len(list(islice(self._scan_iterator, _SCAN_BATCH_SIZE)))
        self._scan_cpu_seconds += time.thread_time() - started_at
        if file_count < _SCAN_BATCH_SIZE:
            interval_seconds = max(MIN_SCAN_INTERVAL_SECONDS, _SCAN_INTERVAL_FACTOR * self._scan_cpu_seconds)
            self._scan_iterator, self._scan_cpu_seconds = self._scan_roots(), 0.0
            self._scan_at = trio.current_time() + interval_seconds


def _get_file_limit() -> int:
    """A command run from a shell may have only 256 descriptors."""
    soft_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if soft_limit == resource.RLIM_INFINITY:
        return MAX_WATCHED_FILES
    return min(MAX_WATCHED_FILES, soft_limit // 4)


def _get_identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _find_existing_ancestor(path: str) -> str:
    while not os.path.isdir(path := os.path.dirname(path)):
        pass
    return path
