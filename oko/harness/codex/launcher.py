"""Starts a private Codex app-server, then replaces itself with the Codex TUI that connects to it.

A watchdog process links the two: when either one exits, it terminates the other. It needs neither the
service nor the keeper. This file runs as a script, and has few imports to minimise start-up time.

    launcher.py SOCKET SERVER_ARGC FALLBACK_ARGC SERVER_ARGV... FALLBACK_ARGV... CLIENT_ARGV...

FALLBACK_ARGV runs instead of CLIENT_ARGV if the server does not start.
"""

import os
import select
import signal
import sys
import time

_START_TIMEOUT_SECONDS = 30.0
_STOP_TIMEOUT_SECONDS = 2.0
_START_POLL_SECONDS = 0.002
_STOP_POLL_SECONDS = 0.05
_PARENT_POLL_SECONDS = 1.0  # for a SIGHUP that goes to another process group
_SIGNALS_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def spawn_server(argv: list[str], log_path: str) -> int:
    """A separate process group isolates the server from the terminal's signals."""
    files = [
        (os.POSIX_SPAWN_OPEN, 1, log_path, os.O_WRONLY | os.O_CREAT, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    return os.posix_spawn(
        argv[0], argv, os.environ, file_actions=files, setpgroup=0, setsigdef=_SIGNALS_IGNORED_BY_PYTHON
    )


def has_exited(child_pid: int) -> bool:
    try:
        return os.waitpid(child_pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def stop_server(server_pid: int) -> None:
    """The first SIGTERM waits for the running turn; a second one does not."""
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    try:
        while time.monotonic() < deadline:
            os.killpg(server_pid, signal.SIGTERM)
            time.sleep(_STOP_POLL_SECONDS)
            has_exited(server_pid)
        os.killpg(server_pid, signal.SIGKILL)
    except ProcessLookupError, PermissionError:  # macOS gives EPERM for a group of zombies
        pass


def run_watchdog(agent_pid: int, argv: list[str], socket_path: str, ready_pipe: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_descriptor, descriptor)
    signal_pipe, wakeup_pipe = os.pipe()
    os.set_blocking(wakeup_pipe, False)
    signal.set_wakeup_fd(wakeup_pipe)
    for name in ("SIGHUP", "SIGTERM", "SIGCHLD", "SIGINT", "SIGQUIT", "SIGTSTP"):
        signal.signal(signal.Signals[name], lambda *_: None)
    server_pid = spawn_server(argv, f"{socket_path}.log")

    def should_stop(timeout_seconds: float) -> bool:
        is_readable = select.select([signal_pipe], [], [], timeout_seconds)[0]
        signal_bytes = os.read(signal_pipe, 64) if is_readable else b""
        is_signalled = signal.SIGHUP in signal_bytes or signal.SIGTERM in signal_bytes
        return is_signalled or os.getppid() != agent_pid or has_exited(server_pid)

    try:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not os.path.exists(socket_path):
            if should_stop(_START_POLL_SECONDS) or time.monotonic() > deadline:
                return
        os.write(ready_pipe, b"1")
        while not should_stop(_PARENT_POLL_SECONDS):
            pass
        if has_exited(server_pid) and os.getppid() == agent_pid:
            os.killpg(0, signal.SIGHUP)
    finally:
        stop_server(server_pid)


def main() -> None:
    socket_path, server_argc, fallback_argc, *arguments = sys.argv[1:]
    server_end = int(server_argc)
    fallback_end = server_end + int(fallback_argc)
    agent_pid = os.getpid()
    ready_fd, ready_pipe = os.pipe()
    if os.fork() == 0:
        try:
            run_watchdog(agent_pid, arguments[:server_end], socket_path, ready_pipe)
        finally:
            os._exit(0)
    os.close(ready_pipe)
    argv = arguments[fallback_end:] if os.read(ready_fd, 1) else arguments[server_end:fallback_end]
    for signal_number in _SIGNALS_IGNORED_BY_PYTHON:
        signal.signal(signal_number, signal.SIG_DFL)
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main()
