"""Runs a command of `.oko.toml`, with a timeout and a log. It never outlives the service."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress

import trio

from oko.core.limits import MAX_COMMAND_LOG_BYTES
from oko.core.text import format_duration
from oko.io.system.home import open_private

_LOG_POLL_SECONDS = 1.0
_TERMINATE_SECONDS = 2.0  # then the process group is killed
_TAIL_BYTES = 8000
# A background job reads the service's pipe, and kills the process group if that closes with no line.
_WRAPPER_SCRIPT = (
    "exec 3<&0 </dev/null; (trap '' TERM; read _ <&3 || kill -KILL 0) >/dev/null 2>&1 &"
    ' exec /bin/sh -c "$1" 3<&-'
)
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")


async def run_shell_command(
    command: str,
    cwd: str,
    env: Mapping[str, str],
    log_path: str,
    timeout_seconds: float,
    *,
    on_start: Callable[[int], None],
    preserves_daemons: bool,
) -> str | None:
    """Returns how it failed, or None. With `preserves_daemons`, background jobs outlive a success."""
    try:
        with open(log_path, "wb", opener=open_private) as log_file:  # noqa: ASYNC230
            process = await trio.lowlevel.open_process(
                ["/bin/sh", "-c", _WRAPPER_SCRIPT, "sh", command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
    except OSError as error:
        return f"could not be started: {error}"
    assert process.stdin
    try:
        on_start(process.pid)
        failure = await _wait_for_exit(process, log_path, timeout_seconds)
        if preserves_daemons and failure is None:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(b"\n")
        return failure
    finally:
        with trio.CancelScope(shield=True):
            if process.returncode is None:
                with suppress(OSError), trio.move_on_after(_TERMINATE_SECONDS):
                    os.killpg(process.pid, signal.SIGTERM)
                    await process.wait()
            await process.stdin.aclose()
            await process.wait()


async def _wait_for_exit(process: trio.Process, log_path: str, timeout_seconds: float) -> str | None:
    with trio.move_on_after(timeout_seconds):
        while process.returncode is None:
            with suppress(OSError):
                if os.path.getsize(log_path) > MAX_COMMAND_LOG_BYTES:
                    return f"printed over the limit of {MAX_COMMAND_LOG_BYTES:,} bytes"
            with trio.move_on_after(_LOG_POLL_SECONDS):
                await process.wait()
    match process.returncode:
        case None:
            return f"did not finish within {format_duration(timeout_seconds)}"
        case 0:
            return None
        case status:
            return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def read_log(log_path: str, offset: int, max_bytes: int, *, raw: bool = False) -> tuple[str, int]:
    """Returns whole lines, without escape sequences unless `raw`, and the offset after them.

    A negative `offset` counts from the end. A log that is missing is empty.
    """
    try:
        with open(log_path, "rb") as file:
            start_offset = file.seek(max(file.seek(0, os.SEEK_END) + offset, 0) if offset < 0 else offset)
            content = file.read(max_bytes)
    except OSError:
        return "", 0
    if len(content) == max_bytes and offset >= 0:
        content = content[: content.rfind(b"\n") + 1] or content
    end_offset = start_offset + len(content)
    if offset < 0 < start_offset:
        content = content.partition(b"\n")[2] or content
    text = content.decode(errors="replace")
    return text if raw else re.sub("\r\n?", "\n", _ESCAPE_SEQUENCE.sub("", text)), end_offset


def read_log_tail(log_path: str) -> str:
    return read_log(log_path, -_TAIL_BYTES, _TAIL_BYTES)[0].rstrip()
