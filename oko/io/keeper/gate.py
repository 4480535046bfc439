"""Shared memory through which the keeper revokes the service's reads of one PTY.

A lock is insufficient: the service can be stopped while it holds one, or between a check and its read. So the
service reads with `readv`, and the `iovec` is in this memory. The kernel loads it within the system call,
and once the keeper has set its length to 0, no read takes a byte.

There are two slots. The keeper revokes one, and later enables the other, so the service cannot read newer
output before it is notified of the spool that holds the older output.
"""

import ctypes
import mmap
import os
import tempfile
from typing import Self

READ_BYTES = 1 << 16
_TMPFS_PATH = "/dev/shm"  # some builds of Python lack `os.memfd_create`


class _Iovec(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("length", ctypes.c_size_t))


class _Layout(ctypes.Structure):
    _fields_ = (("slots", _Iovec * 2), ("read_count", ctypes.c_size_t))


_LAYOUT_BYTES = ctypes.sizeof(_Layout)
_buffer = ctypes.create_string_buffer(READ_BYTES)  # only the event loop's thread reads
_buffer_view = memoryview(_buffer)
_readv = ctypes.CDLL(None, use_errno=True).readv
_readv.argtypes, _readv.restype = (ctypes.c_int, ctypes.c_void_p, ctypes.c_int), ctypes.c_ssize_t


def create_shared_memory() -> int:
    """A descriptor for `Gate`. The caller closes it."""
    with tempfile.TemporaryFile(
        buffering=0, dir=_TMPFS_PATH if os.access(_TMPFS_PATH, os.W_OK) else None
    ) as file:
        file.write(bytes(_LAYOUT_BYTES))
        return os.dup(file.fileno())


class Gate:
    """One process's view. `slot` is the index that is current for this process."""

    def __init__(self, descriptor: int) -> None:
        self._memory_layout = _Layout.from_buffer(mmap.mmap(descriptor, _LAYOUT_BYTES, trackfd=False))
        self._iovec_addresses = [ctypes.addressof(iovec) for iovec in self._memory_layout.slots]
        self.slot = 0

    @classmethod
    def create(cls, descriptor: int) -> Self:
        """For the service, into whose address space the slots point."""
        gate = cls(descriptor)
        for iovec in gate._memory_layout.slots:
            iovec.base = ctypes.addressof(_buffer)
        gate.enable_reads()
        return gate

    @property
    def read_count(self) -> int:
        return int(self._memory_layout.read_count)

    @property
    def is_revoked(self) -> bool:
        return not self._memory_layout.slots[self.slot].length

    def enable_reads(self) -> None:
        self._memory_layout.slots[self.slot].length = READ_BYTES

    def revoke_reads(self) -> None:
        self._memory_layout.slots[self.slot].length = 0

    def switch_slot(self) -> None:
        self.slot = 1 - self.slot

    def read(self, master: int) -> bytes:
        """As `os.read`, but it also returns no bytes if the slot is revoked."""
        self._memory_layout.read_count += 1
        if (size := _readv(master, self._iovec_addresses[self.slot], 1)) < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        return _buffer_view[:size].tobytes()
