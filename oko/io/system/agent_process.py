"""Operating system queries about one running agent CLI. An exited process yields empty results."""

import glob
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse

import psutil
from attrs import define, field

from oko.io.system import darwin

# psutil finds children by reading every process, and stats each open file. /proc is far cheaper.
_HAS_PROC = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_IS_MACOS = sys.platform == "darwin"
_MACOS_PTY_PATTERN = "/dev/ttys*"


@define(eq=False)
class LocalProcess:
    pid: int
    tty: str
    terminal_directory: str
    env: Mapping[str, str] = field(repr=False)
    _get_title: Callable[[], str] = str
    _last_read: tuple[object, str | None] = field(default=(None, None), init=False, repr=False)

    @property
    def title(self) -> str:
        return self._get_title()

    @property
    def leader_pid(self) -> int | None:
        with suppress(OSError):
            return os.getsid(self.pid)
        return None

    def list_directory(self, path: str) -> Sequence[str]:
        with suppress(OSError):
            return os.listdir(path)
        return []

    def read_text(self, path: str, limit: int = -1) -> str | None:
        try:
            status = os.stat(path)
            file_signature = path, limit, status.st_ino, status.st_size, status.st_mtime_ns
            if file_signature != self._last_read[0]:  # the same file is requested before every send
                started_at = get_start_time(self.pid)
                with open(path, encoding="utf-8", errors="replace") as file:
                    text = file.read(limit) if status.st_mtime >= started_at else None
                self._last_read = file_signature, text
        except OSError, psutil.Error:
            return None
        return self._last_read[1]

    def read_tail(self, path: str, byte_count: int) -> bytes:
        with suppress(OSError), open(path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - byte_count, 0))
            return file.read()
        return b""

    def is_running(self, pid: int) -> bool:
        return is_alive(pid)

    def list_process_tree(self) -> Sequence[int]:
        return list_process_tree(self.pid)

    def read_environments(self) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The command line and the environment of each process in its tree, nearest first."""
        for pid in self.list_process_tree():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                yield process.cmdline(), process.environ()

    def read_start_context(self) -> tuple[str, float] | None:
        with suppress(psutil.Error, OSError):
            return psutil.Process(self.pid).cwd(), get_start_time(self.pid)
        return None

    def has_peer_in(self, cwd: str, is_program: Callable[[Sequence[str]], bool]) -> bool:
        own_pids = self.list_process_tree()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_match = process.pid not in own_pids and is_program(process.cmdline())
                if is_match and process.cwd() == cwd and self.pid not in list_child_pids(process.pid):
                    return True
        return False

    def list_open_files(self) -> Sequence[str]:
        return [*_list_open_files(pid) for pid in self.list_process_tree()]

    def is_stopped(self) -> bool:
        """Whether a signal has stopped it, or the child that does its work on the same terminal."""
        if _is_stopped(self.pid):
            return True
        # A tool's process has a group of its own, and stopping it does not stop the agent.
        children = list_child_pids(self.pid, include_all_threads=False)
        return any(_is_stopped(child) and _is_same_process_group(self.pid, child) for child in children)

    def is_runnable(self) -> bool:
        """Whether its main thread, or that of a descendant in its process group, has work pending."""
        for pid in self.list_process_tree():
            with suppress(psutil.Error, OSError):
                if (
                    _is_same_process_group(self.pid, pid)
                    and psutil.Process(pid).status() == psutil.STATUS_RUNNING
                ):
                    return True
        return False


def list_process_tree(pid: int, is_excluded: Callable[[int], bool] | None = None) -> list[int]:
    """`pid`, then its descendants, nearest first. `is_excluded` prunes a process and its subtree."""
    tree_pids = [pid]
    for member in tree_pids:
        children = list_child_pids(member)
        tree_pids += filterfalse(is_excluded, children) if is_excluded else children
    return tree_pids


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except OSError:  # no descriptor is free for the query
        return psutil.pid_exists(pid)


def get_start_time(pid: int) -> float:
    """Raises OSError or psutil.Error. Not to be cached: on Linux it moves when the clock is set."""
    if _IS_MACOS:  # psutil adds every clock correction since its import, also for a later process
        return darwin.read_process_info(pid).start_time
    return psutil.Process(pid).create_time()


def get_process_tty(pid: int) -> str:
    """Empty if `pid` has no terminal. psutil lists only the terminals that existed at its first call."""
    with suppress(psutil.Error, OSError):
        if _IS_MACOS:
            return _find_pty(darwin.read_process_info(pid).terminal_device)
        return os.readlink(f"/proc/{pid}/fd/0") if _HAS_PROC else psutil.Process(pid).terminal() or ""
    return ""


def _find_pty(device_number: int) -> str:
    for path in glob.glob(_MACOS_PTY_PATTERN):
        with suppress(OSError):
            if os.stat(path).st_rdev == device_number:
                return path
    return ""


def _list_open_files(pid: int) -> list[str]:
    paths = []
    with suppress(psutil.Error, OSError):
        if not _HAS_PROC:
            return [file.path for file in psutil.Process(pid).open_files()]
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                paths.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return paths


def list_child_pids(pid: int, *, include_all_threads: bool = True) -> list[int]:
    if _IS_MACOS:
        return darwin.list_child_pids(pid)
    children: list[int] = []
    with suppress(psutil.Error, OSError):
        if not _HAS_PROC:
            return [child.pid for child in psutil.Process(pid).children()]
        for thread in os.listdir(f"/proc/{pid}/task") if include_all_threads else [pid]:
            with suppress(OSError):
                children += map(int, _read_proc_file(f"/proc/{pid}/task/{thread}/children").split())
    return children


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error, OSError):
        if not _HAS_PROC:
            return psutil.Process(pid).status() == psutil.STATUS_STOPPED
        return _read_proc_file(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"T")
    return False


def _read_proc_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def _is_same_process_group(first_pid: int, second_pid: int) -> bool:
    with suppress(OSError):
        return os.getpgid(first_pid) == os.getpgid(second_pid)
    return False
