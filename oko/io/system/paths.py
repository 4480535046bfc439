"""Canonical paths, for comparing two paths as strings."""

import fcntl
import os
from contextlib import suppress
lazy from pathlib import PurePath

_MAXPATHLEN = 1024


def resolve_path(path: str) -> str:
    """`os.path.realpath`, which on macOS also takes the letter case and Unicode form stored on disk."""
    resolved_path = os.path.realpath(path)
    if (command := getattr(fcntl, "F_GETPATH", None)) is None:
        return resolved_path
    with suppress(OSError):
        descriptor = open_for_events(resolved_path)
        try:
            return os.fsdecode(fcntl.fcntl(descriptor, command, bytes(_MAXPATHLEN)).partition(b"\0")[0])
        finally:
            os.close(descriptor)
    parent, name = os.path.split(resolved_path)
    return os.path.join(resolve_path(parent), name) if name else resolved_path


def is_inside(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or is below it. Follows no symlink."""
    return PurePath(path).is_relative_to(directory)


def open_for_events(path: str) -> int:
    """Returns a descriptor that blocks neither on a FIFO nor the unmounting of its volume."""
    return os.open(path, getattr(os, "O_EVTONLY", os.O_RDONLY) | os.O_NONBLOCK | os.O_NOCTTY)
