"""kqueue's vnode events: every write to a file, and every change of a directory's entries."""

import os
import sys
from importlib import import_module
from typing import Any

from oko.io.system.paths import open_for_events

if sys.platform == "darwin":
    import select
else:  # only the tests take this branch, and they supply a simulated kqueue
    select: Any = import_module("select")

_EVENTS_PER_READ = 256


class VnodeQueue:
    """Each watched path costs one descriptor."""

    def __init__(self) -> None:
        self._kqueue = select.kqueue()
        self._descriptors: dict[str, int] = {}
        self._paths_by_descriptor: dict[int, str] = {}

    def fileno(self) -> int:
        """Readable while `read_changed_paths` has a result."""
        return int(self._kqueue.fileno())

    def close(self) -> None:
        for path in list(self._descriptors):
            self.unwatch_path(path)
        self._kqueue.close()

    def watch(self, path: str) -> None:
        """Watches the inode that `path` names now, in place of any earlier one. Raises OSError."""
        if path in self._descriptors:
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(self._descriptors[path])):
                return
            self.unwatch_path(path)
        descriptor = open_for_events(path)
        flags = select.KQ_NOTE_WRITE | select.KQ_NOTE_EXTEND | select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME
        event = select.kevent(
            descriptor, select.KQ_FILTER_VNODE, select.KQ_EV_ADD | select.KQ_EV_CLEAR, flags
        )
        try:
            self._kqueue.control([event], 0)
        except OSError:
            os.close(descriptor)
            raise
        self._descriptors[path], self._paths_by_descriptor[descriptor] = descriptor, path

    def unwatch_path(self, path: str) -> None:
        if (descriptor := self._descriptors.pop(path, None)) is not None:
            del self._paths_by_descriptor[descriptor]
            os.close(descriptor)  # which also removes its event from the queue

    def read_changed_paths(self) -> list[str]:
        return [
            self._paths_by_descriptor[event.ident]
            for event in self._kqueue.control(None, _EVENTS_PER_READ, 0)
        ]
