"""Other processes: socket peers, ancestry and termination."""

import _socket
import os
import resource
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from subprocess import STDOUT

import psutil
import trio

from oko.core.terminals import LaunchRecord
from oko.core.text import truncate_to_line
from oko.io.system.agent_process import is_alive, list_process_tree
from oko.io.system.environment import strip_oko_variables
from oko.io.system.shared_daemons import is_shared_daemon
from oko.io.system.timeouts import Timeouts

_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS; Python does not define these constants


def get_peer_pid(stream: trio.SocketStream | _socket.socket) -> int:
    """On macOS, raises ConnectionResetError if the peer has already closed its end."""
    if sys.platform == "darwin":
        try:
            return stream.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
        except OSError as error:
            raise ConnectionResetError(error.errno, error.strerror) from error
    pid: int = struct.unpack("3i", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    return pid


def list_ancestor_pids(pid: int) -> Iterator[int]:
    """The process and its ancestors, nearest first; then their sessions' leaders, each with its ancestors.

    The leader still identifies a process's origin after its parent has exited, as after `nohup`.
    """
    pending_pids, visited_pids = [pid], set()
    for ancestor in pending_pids:
        with suppress(psutil.Error, OSError):
            while ancestor > 1 and ancestor not in visited_pids:
                visited_pids.add(ancestor)
                yield ancestor
                pending_pids.append(os.getsid(ancestor))
                ancestor = psutil.Process(ancestor).ppid()


def belongs_to_agent(pid: int, agent_pid: int) -> bool:
    """Whether `pid` is `agent_pid` or descends from it, other than through a shared daemon."""
    for ancestor in list_ancestor_pids(pid):
        if ancestor == agent_pid:
            return True
        if is_shared_daemon(ancestor):
            break
    return False


async def terminate_process_group(pid: int, timeout_seconds: float = 3.0) -> None:
    """Sends SIGHUP like a closed terminal, SIGKILL on timeout, then terminates remaining descendants."""
    descendants = []
    with suppress(psutil.Error, OSError):
        own_pids = list_process_tree(pid, is_shared_daemon)[1:]
        descendants = list(map(psutil.Process, filter(psutil.pid_exists, own_pids)))
    _signal_group(pid, signal.SIGHUP)
    _signal_group(pid, signal.SIGCONT)  # a stopped process would never handle SIGHUP
    if not await wait_for_process_exit(pid, timeout_seconds):
        _signal_group(pid, signal.SIGKILL)
        await wait_for_process_exit(pid, timeout_seconds)
    async with trio.open_nursery() as nursery:
        for descendant in descendants:
            nursery.start_soon(terminate_process, descendant, timeout_seconds)


async def terminate_process(process: psutil.Process, timeout_seconds: float = 5.0) -> None:
    """Signals only `process`: its group may be that of the user's shell."""
    with suppress(psutil.Error, OSError):
        process.terminate()
        process.resume()
        if not await wait_for_process_exit(process.pid, timeout_seconds):
            process.kill()
            await wait_for_process_exit(process.pid, timeout_seconds)


async def kill_process_group(process: trio.Process) -> None:
    """A `deliver_cancel` for a session leader, such as Codex's launcher, whose children must exit too."""
    _signal_group(process.pid, signal.SIGKILL)


async def wait_for_process_exit(pid: int, timeout_seconds: float) -> bool:
    """Waits for a process that is not our child."""
    with trio.move_on_after(timeout_seconds):
        delay_seconds = 0.002
        while is_alive(pid):  # noqa: ASYNC110 (no portable event reports a non-child's exit)
            await trio.sleep(delay_seconds := min(delay_seconds * 2, 0.05))
        return True
    return False


async def read_program_version(launch_record: LaunchRecord) -> str:
    """The `--version` output of the agent's program, for reporting an unrecognized screen."""
    if launch_record.is_plain_program:
        return "unknown"  # it may ignore the flag, and run a second time
    with trio.move_on_after(Timeouts.program_version), suppress(psutil.Error, OSError):
        fallback_env = {**strip_oko_variables(os.environ), **launch_record.root_env}
        env = psutil.Process(launch_record.pid).environ() or fallback_env
        result = await trio.run_process(
            [*launch_record.program, "--version"], env=env, capture_stdout=True, stderr=STDOUT, check=False
        )
        if result.returncode == 0:
            return truncate_to_line(result.stdout.decode(errors="replace"), 60)
    return "unknown"


def count_available_descriptors() -> int:
    with suppress(OSError):  # counting descriptors requires one
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - psutil.Process().num_fds()
    return 0


def _signal_group(pid: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal_number)
