"""Atomic file replacement, and file locks."""

import errno
import fcntl
import glob
import os
import time
from contextlib import suppress
from io import FileIO

from oko.io.system.home import open_private


def replace_file(path: str, content: bytes, *, is_durable: bool = True, mode: int | None = None) -> None:
    """Atomic for readers and across a crash. `is_durable` extends that to a power failure."""
    temporary_path = f"{path}.oko-{os.getpid()}.tmp"
    try:
        with open(temporary_path, "wb", opener=open_private) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            if is_durable:
                file.flush()
                sync_to_disk(file.fileno())
        os.replace(temporary_path, path)
    except OSError:
        if os.path.exists(temporary_path):
            os.unlink(temporary_path)
        raise
    if is_durable:
        sync_directory(os.path.dirname(path))


def read_file_signature(path: str) -> object:
    """A value that changes whenever the file does."""
    try:
        stat = os.stat(path)
    except OSError as error:
        return error.errno, os.path.lexists(path)
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def sync_to_disk(descriptor: int) -> None:
    """On macOS `fsync` leaves the data in the drive's cache, which F_FULLFSYNC flushes too."""
    if command := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, command)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network volume
                raise
    os.fsync(descriptor)


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_to_disk(descriptor)
    finally:
        os.close(descriptor)


def remove_temporary_files(directory: str, *, min_age_seconds: float = 0.0) -> None:
    """Removes the files that a killed `replace_file` left."""
    for temporary_path in glob.glob(os.path.join(glob.escape(directory), "*.oko-*.tmp")):
        with suppress(OSError):
            if abs(time.time() - os.stat(temporary_path).st_mtime) >= min_age_seconds:
                os.unlink(temporary_path)


def lock_file(path: str, timeout_seconds: float = 0.0) -> FileIO:
    """Locked until it is closed or the process exits. Raises BlockingIOError if another process holds it."""
    file = FileIO(path, "a", opener=open_private)
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if not isinstance(error, BlockingIOError) or time.monotonic() >= deadline:
                file.close()
                raise
            time.sleep(0.005)  # flock has no timeout
        else:
            return file


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass  # the next attempt to take the lock reports the error
    return False
