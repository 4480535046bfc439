"""The state of a SQLite database after Oko's last write, recorded outside it.

SQLite treats a lost or corrupt WAL as commits that never happened, and writes to a corrupt file until it
reads a bad page. This marker detects both. It is never synced: a stale or lost marker only detects less.
"""

import json
import os
from contextlib import suppress

from oko.io.storage import creation_markers
from oko.io.system.home import Home, open_private

DatabaseSignature = list[tuple[int, int, int]]  # the inode, size and mtime of the database, then of its WAL

_MARKER_BYTES = 200  # padded, so that each write overwrites the previous one


class IntegrityMarker:
    def __init__(self, home: Home, name: str) -> None:
        self._home = home
        self._name = name
        self.path = creation_markers.get_marker_path(home, name)
        self._database_paths = (home.get_path(name), home.get_path(f"{name}-wal"))

    def read_signature(self) -> DatabaseSignature:
        signature = []
        for path in self._database_paths:
            with suppress(OSError):
                status = os.stat(path)
                signature.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return signature

    def record_state(self, signature: DatabaseSignature, commits: int = 0) -> None:
        with suppress(OSError):
            if not os.path.exists(self.path):
                creation_markers.mark_created(self._home, self._name)
            with open(open_private(self.path, os.O_WRONLY), "wb", buffering=0) as file:
                file.write(json.dumps([commits, _drop_empty_files(signature)]).ljust(_MARKER_BYTES).encode())

    def invalidate_signature(self) -> None:
        """For corruption that a read has found, which may have left the file's mtime unchanged."""
        self.record_state([], self.read_commit_count())

    def read_commit_count(self) -> int:
        """A lower bound on the database's commit count."""
        return self._read_marker()[0]

    def is_database_unchanged(self) -> bool:
        return self._read_marker()[1] == _drop_empty_files(self.read_signature())

    def _read_marker(self) -> tuple[int, object]:
        with suppress(OSError, ValueError), open(self.path, "rb") as file:
            match json.loads(file.read(_MARKER_BYTES)):
                case [int(commit_count), signature]:
                    return commit_count, signature
        return 0, None


def _drop_empty_files(signature: DatabaseSignature) -> list[list[int]]:
    """Omits empty files, because any reader creates an empty WAL."""
    return [[inode, size, mtime_ns] for inode, size, mtime_ns in signature if size]
