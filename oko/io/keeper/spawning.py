"""Starting an agent on a PTY of its own."""

import errno
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import pexpect

from oko.core.errors import Refusal

_DEFAULT_DESCRIPTOR_LIMIT = 1024  # programs that use select() break above it


def spawn_agent(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, size: tuple[int, int], umask: int | None
) -> tuple[int, int, str]:
    """Returns the agent's pid, the PTY's master, and the path of its slave."""
    columns, rows = size
    keeper_pid = os.getpid()
    try:
        # pexpect reports any shortage as "out of pty devices", so probe for the descriptors that it needs.
        with ExitStack() as probe:
            for open_pair in (os.openpty, os.pipe):
                for descriptor in open_pair():
                    probe.callback(os.close, descriptor)
        child = pexpect.spawn(
            argv[0],
            list(argv[1:]),
            cwd=cwd,
            env=env,
            dimensions=(rows, columns),
            preexec_fn=lambda: _reset_inherited_state(umask),
        )
        master = os.dup(child.child_fd)
    except (OSError, ValueError, pexpect.ExceptionPexpect) as error:
        raise Refusal(f"{argv[0]} could not be started: {_describe_spawn_error(error)}") from error
    finally:
        # pexpect raises in the forked child too, as when its directory or its terminal was deleted.
        if os.getpid() != keeper_pid:
            os._exit(1)
    # When garbage-collected, pexpect's object would kill the agent, so it is marked as closed.
    process = child.ptyproc  # type: ignore[attr-defined]
    process.fileobj.close()
    process.closed = child.closed = True
    os.set_blocking(master, False)
    assert child.pid
    return child.pid, master, os.ptsname(master)


def _reset_inherited_state(umask: int | None) -> None:
    if umask is not None:
        os.umask(umask & 0o777)
    signal.set_wakeup_fd(-1)
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(signal_number, signal.SIG_DFL)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard_limit == resource.RLIM_INFINITY or hard_limit > _DEFAULT_DESCRIPTOR_LIMIT:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_DEFAULT_DESCRIPTOR_LIMIT, hard_limit))


def _describe_spawn_error(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code in (errno.EMFILE, errno.ENFILE):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"the keeper is at its limit of {limit} open files; end some agents, or raise `ulimit -Hn`"
    if code in (errno.ENOSPC, errno.ENXIO):
        sysctl = "kern.tty.ptmx_max" if sys.platform == "darwin" else "kernel.pty.max"
        return f"this machine has no PTY left; end some agents, or raise the sysctl {sysctl}"
    return str(error)
