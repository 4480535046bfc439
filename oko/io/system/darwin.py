"""The functions of macOS's C library that neither Python nor psutil exposes in a usable form."""

import ctypes
import os
import struct
from functools import cache
from typing import NamedTuple

_PROC_PIDTBSDINFO = 3
# `struct proc_bsdinfo` of <sys/proc_info.h>: e_tdev, pbi_start_tvsec and pbi_start_tvusec.
_BSD_INFO = struct.Struct("=108xi8xQQ")


class ProcessInfo(NamedTuple):
    terminal_device: int  # -1 without a controlling terminal
    start_time: float  # seconds since the epoch


@cache
def load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def list_child_pids(pid: int) -> list[int]:
    capacity = 64
    while True:
        pids = (ctypes.c_int * capacity)()
        child_count = load_libc().proc_listchildpids(pid, pids, ctypes.sizeof(pids))
        if child_count < capacity:  # a full buffer may be truncated
            return list(pids[: max(child_count, 0)])
        capacity *= 8


def read_process_info(pid: int) -> ProcessInfo:
    """Raises OSError if the process has exited or belongs to another user."""
    buffer = ctypes.create_string_buffer(_BSD_INFO.size)
    size = load_libc().proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), buffer, len(buffer))
    if size != len(buffer):
        raise _build_os_error()
    terminal_device, seconds, microseconds = _BSD_INFO.unpack(buffer.raw)
    return ProcessInfo(terminal_device, seconds + microseconds / 1e6)


def read_boot_id() -> str:
    """Raises OSError if a sandbox denies the sysctl."""
    buffer = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(buffer))
    if load_libc().sysctlbyname(b"kern.bootsessionuuid", buffer, ctypes.byref(size), None, ctypes.c_size_t()):
        raise _build_os_error()
    return buffer.value.decode()


def _build_os_error() -> OSError:
    code = ctypes.get_errno()
    return OSError(code, os.strerror(code))
