"""FSEvents and kqueue, simulated on inotify. watchdog's own macOS emitter runs on top, unchanged.

The rules are those of XNU: `vn_close` posts FSE_CONTENT_MODIFIED, so FSEvents reports a write only at the
close; `VNOP_WRITE` posts NOTE_WRITE, so kqueue reports each write; FSEvents names resolved paths.
"""

import ctypes
import os
import select
import socket
import struct
import sys
from collections import namedtuple
from contextlib import suppress
from types import SimpleNamespace

IN_MODIFY, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = (
    0x2,
    0x8,
    0x40,
    0x80,
    0x100,
    0x200,
)
IN_DELETE_SELF, IN_MOVE_SELF, IS_DIRECTORY = 0x400, 0x800, 1 << 30
ENTRY_CHANGE_MASK = IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
KQUEUE_CONSTANTS = {
    "KQ_FILTER_VNODE": -4,
    "KQ_EV_ADD": 0x1,
    "KQ_EV_CLEAR": 0x20,
    "KQ_NOTE_DELETE": 0x1,
    "KQ_NOTE_WRITE": 0x2,
    "KQ_NOTE_EXTEND": 0x4,
    "KQ_NOTE_RENAME": 0x20,
}

libc = ctypes.CDLL(None)
Kevent = namedtuple("Kevent", "ident filter flags fflags")


def read_inotify_events(descriptor):
    with suppress(BlockingIOError):
        data = os.read(descriptor, 1 << 16)
        while data:
            watch, mask, _, length = struct.unpack_from("iIII", data)
            yield watch, mask, os.fsdecode(data[16 : 16 + length].rstrip(b"\0"))
            data = data[16 + length :]


class Kqueue:
    def __init__(self):
        self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._registrations = {}  # by descriptor: the inotify watch, the event and the file's status

    def fileno(self):
        return self._inotify

    def close(self):
        os.close(self._inotify)

    def control(self, changes, max_events, timeout=None):
        for event in changes or ():
            path = f"/proc/self/fd/{event.ident}"
            mask = IN_DELETE_SELF | IN_MOVE_SELF | (ENTRY_CHANGE_MASK if os.path.isdir(path) else IN_MODIFY)
            watch = libc.inotify_add_watch(self._inotify, path.encode(), mask)
            self._registrations[event.ident] = watch, event, os.fstat(event.ident)
        if not max_events:
            return []
        triggered_watches = {watch for watch, _, _ in read_inotify_events(self._inotify)}
        return [
            event
            for watch, event, status in self._registrations.values()
            if watch in triggered_watches and is_still_open(event.ident, status)
        ]


def is_still_open(descriptor, status):
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), status)
    return False


class NativeEvent:
    is_inode_meta_mod = is_xattr_mod = is_owner_change = False

    def __init__(self, path, inode, flags, event_id):
        self.path, self.inode = path, inode
        self.is_directory = bool(flags & IS_DIRECTORY)
        self.is_created = bool(flags & IN_CREATE)
        self.is_removed = bool(flags & IN_DELETE)
        self.is_renamed = bool(flags & (IN_MOVED_FROM | IN_MOVED_TO))
        self.is_modified = bool(flags & IN_CLOSE_WRITE)
        self.is_root_changed = bool(flags & (IN_DELETE_SELF | IN_MOVE_SELF))


class Stream:
    """Always recursive, and follows no symlink below its root."""

    drops_events = False

    def __init__(self, paths, latency):
        self._root_path = os.path.realpath(paths[0])
        self._directories = {}
        self._stop_reader, self._stop_writer = socket.socketpair()

    def stop(self):
        self._stop_writer.close()

    def run(self, callback, on_started):
        self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watch_tree(self._root_path)
        on_started()
        while self._stop_reader not in select.select([self._inotify, self._stop_reader], [], [])[0]:
            for path, flags in self._read_events():
                inode = 0
                with suppress(OSError):
                    inode = os.lstat(path).st_ino
                if not self.drops_events:
                    callback([path], [inode], [flags], [0])
        os.close(self._inotify)
        self._stop_reader.close()

    def _read_events(self):
        for watch, mask, name in read_inotify_events(self._inotify):
            if name:
                yield (path := os.path.join(self._directories[watch], name)), mask
                if mask & IS_DIRECTORY and mask & (IN_CREATE | IN_MOVED_TO):
                    yield from self._watch_tree(path)
            elif self._directories[watch] == self._root_path:
                yield self._root_path, mask

    def _watch_tree(self, directory):
        """Returns a creation event for each entry, because inotify missed those made before its watch."""
        mask = ENTRY_CHANGE_MASK | IN_CLOSE_WRITE | IN_DELETE_SELF | IN_MOVE_SELF
        self._directories[libc.inotify_add_watch(self._inotify, os.fsencode(directory), mask)] = directory
        events = []
        with suppress(OSError):
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    events += [(entry.path, IN_CREATE | IS_DIRECTORY), *self._watch_tree(entry.path)]
                else:
                    events.append((entry.path, IN_CREATE))
        return events


def simulate_file_events(set_attribute=setattr):
    """Makes `open_watcher` return the macOS watcher, over the simulated kernel."""
    sys.modules.setdefault("_watchdog_fsevents", SimpleNamespace(Stream=Stream, NativeEvent=NativeEvent))
    from watchdog import observers
    from watchdog.observers.fsevents import FSEventsObserver

    from oko.io.transcripts import watcher

    set_attribute(observers, "Observer", FSEventsObserver)
    set_attribute(watcher, "sys", SimpleNamespace(platform="darwin"))
    for name, value in (KQUEUE_CONSTANTS | {"kqueue": Kqueue, "kevent": Kevent}).items():
        set_attribute(select, name, value)
