"""Runs bulk reads on every core, in worker processes that exit when idle."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import cast

import trio

import oko
from oko.core.errors import Refusal
from oko.io.index.worker import LENGTH_BYTES, encode_frame

CORE_COUNT = min(os.process_cpu_count() or 1, 16)
_PROCESS_THRESHOLD_BYTES = 4 * 2**20  # reading fewer bytes is faster than starting a process
_IDLE_TIMEOUT_SECONDS = 0.1
# The worker must import this same copy of Oko, regardless of its working directory and environment.
_BOOTSTRAP_CODE = "import sys; sys.path.append(sys.argv[1]); from oko.io.index.worker import main; main()"
_WORKER_ARGV = (sys.executable, "-P", "-c", _BOOTSTRAP_CODE, os.path.dirname(oko.__path__[0]))


class WorkerPool:
    def __init__(self) -> None:
        self._process_limiter = trio.CapacityLimiter(CORE_COUNT)
        self._thread_limiter = trio.CapacityLimiter(1)
        # Keyed by `in_background`: such a job permanently lowers its worker's priority.
        self._idle_workers: dict[bool, list[trio.Process]] = {False: [], True: []}
        self._backlog_bytes = 0
        self._job_finished = trio.Event()

    async def run_job[T](self, job: Callable[[], T], size: int, *, in_background: bool = False) -> T:
        """`job` reads about `size` bytes. Unless `in_background` is set, a small backlog runs in a thread."""
        self._backlog_bytes += size
        try:
            await trio.lowlevel.checkpoint()  # so that concurrently submitted jobs count as one backlog
            idle_workers = self._idle_workers[in_background]
            if not (in_background or idle_workers or self._backlog_bytes > _PROCESS_THRESHOLD_BYTES):
                return await trio.to_thread.run_sync(job, limiter=self._thread_limiter)
            async with self._process_limiter:
                return await self._run_in_process(job, idle_workers)
        finally:
            self._backlog_bytes -= size
            self._job_finished.set()

    async def _run_in_process[T](self, job: Callable[[], T], idle_workers: list[trio.Process]) -> T:
        try:
            process = idle_workers.pop() if idle_workers else await _start_worker()
        except OSError as error:
            raise Refusal(f"no process could be started to read transcripts: {error.strerror}") from error
        assert process.stdin and process.stdout
        try:
            await process.stdin.send_all(encode_frame(job))
            length = int.from_bytes(await _receive_exactly(process.stdout, LENGTH_BYTES))
            result = pickle.loads(await _receive_exactly(process.stdout, length))
        except BaseException as error:
            await _stop_worker(process)
            if isinstance(error, trio.BrokenResourceError):
                raise Refusal(f"a process that reads transcripts died ({process.returncode})") from error
            raise
        idle_workers.append(process)
        if isinstance(result, Refusal):
            raise result
        return cast("T", result)

    async def stop_idle_workers(self) -> None:
        """Runs for as long as the workers are used."""
        try:
            while True:
                await self._job_finished.wait()
                self._job_finished = trio.Event()
                await trio.sleep(_IDLE_TIMEOUT_SECONDS)
                for idle_workers in self._idle_workers.values():
                    while idle_workers and not self._job_finished.is_set():
                        await _stop_worker(idle_workers.pop())
        finally:
            for idle_workers in self._idle_workers.values():
                while idle_workers:
                    await _stop_worker(idle_workers.pop())


def start_detached_job(job: Callable[[], object]) -> None:
    """Runs `job` in a worker that outlives this process. Raises OSError."""
    read_fd, write_fd = os.pipe()
    file_actions = [
        (os.POSIX_SPAWN_DUP2, read_fd, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    with open(write_fd, "wb") as job_pipe:
        with open(read_fd, "rb"):  # closed before the write, which would otherwise block if the worker died
            pid = os.posix_spawn(
                sys.executable, _WORKER_ARGV, os.environ, file_actions=file_actions, setpgroup=0
            )
        threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True).start()  # for a long-lived client
        job_pipe.write(encode_frame(job))


async def _start_worker() -> trio.Process:
    return await trio.lowlevel.open_process(
        _WORKER_ARGV,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Ctrl-C is for the parent. A separate session would get its own CPU share, regardless of niceness.
        process_group=0,
    )


async def _stop_worker(process: trio.Process) -> None:
    process.kill()
    with trio.CancelScope(shield=True):
        await process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            await pipe.aclose()


async def _receive_exactly(stream: trio.abc.ReceiveStream, length: int) -> bytearray:
    received_bytes = bytearray()
    while len(received_bytes) < length:
        if not (chunk := await stream.receive_some(length - len(received_bytes))):
            raise trio.BrokenResourceError
        received_bytes += chunk
    return received_bytes
