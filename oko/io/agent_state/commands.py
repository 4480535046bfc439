"""The shell commands that an agent CLI is running, as the process table shows them."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import psutil

from oko.harness.claude.state_report import is_command_output_file
from oko.harness.codex.state_report import CommandProcess, get_command_thread
from oko.io.system.agent_process import get_start_time, list_child_pids, list_process_tree

START_TIME_RESOLUTION_SECONDS = 0.02


def get_precise_start_time(pid: int) -> float:
    """Wall-clock seconds. On Linux psutil adds a boot time that is truncated to a whole second."""
    started_at = get_start_time(pid)
    if sys.platform == "linux":
        started_at += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return started_at


def get_claude_output_time(pid: int, since_time: float, call_count: int) -> float:
    """When the newest `call_count` commands started after `since_time` last printed; 0 if none has.

    Any other command runs in the background, and its output is unrelated to the open calls.
    """
    commands = []
    for child_pid in list_child_pids(pid):
        with suppress(psutil.Error, OSError):
            child = psutil.Process(child_pid)
            if (
                started_at := get_precise_start_time(child.pid)
            ) >= since_time - START_TIME_RESOLUTION_SECONDS:
                paths = filter(is_command_output_file, (file.path for file in child.open_files()))
                if path := next(paths, None):
                    status = os.stat(path)
                    commands.append((started_at, status.st_mtime if status.st_size else 0.0))
    return max((modified_at for _, modified_at in sorted(commands)[-call_count:]), default=0.0)


def list_codex_commands(pid: int) -> list[CommandProcess]:
    return list_commands(pid, get_command_thread)


def list_commands(pid: int, get_thread: Callable[[Mapping[str, str]], str | None]) -> list[CommandProcess]:
    """The children of `pid` for whose environment `get_thread` returns a thread."""
    commands = []
    for child_pid in list_child_pids(pid):
        with suppress(psutil.Error, OSError):
            child = psutil.Process(child_pid)
            if (thread := get_thread(child.environ())) is not None:
                started_at = get_precise_start_time(child.pid)
                commands.append(CommandProcess(child.pid, started_at, thread, child.cmdline()))
    return commands


def count_written_bytes(commands: Iterable[CommandProcess]) -> dict[int, int]:
    """By each command's pid, its descendants included. Only Linux has this counter."""
    counts: dict[int, int] = {}
    if sys.platform == "linux":
        for command in commands:
            for pid in list_process_tree(command.pid):
                with suppress(psutil.Error, OSError, ValueError):
                    written_bytes = psutil.Process(pid).io_counters().write_chars
                    counts[command.pid] = counts.get(command.pid, 0) + written_bytes
    return counts
