"""Starting a background process, and detecting whether its startup succeeded."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

from oko.core.errors import Refusal
from oko.core.limits import MAX_LOG_BYTES
from oko.io.system.environment import TERMINAL_MARKER_VARIABLES, read_effective_environment
from oko.io.system.home import Home, open_private
from oko.io.system.limit_marker import clear_own_marker
lazy from oko.harness import get_marker_variables

_READY_MESSAGE = "ready"
# macOS's system libraries (FSEvents, the proxy settings, SQLite's logging) may crash in a child that was
# forked without exec. There a launcher spawns the daemon and exits, in place of the fork in `detach_process`.
_IS_FORK_SAFE = sys.platform != "darwin"
_LAUNCHER_SCRIPT = "import os, sys; os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)"


def start_daemon(module: str, home: Home, log_name: str, *args: str) -> None:
    """Returns once `python -m module` has called `report_startup`. Raises Refusal with its error, if any."""
    log_path = os.path.join(home.ensure_directory("logs"), log_name)
    trim_log(log_path)
    launcher = [] if _IS_FORK_SAFE else [sys.executable, "-I", "-S", "-c", _LAUNCHER_SCRIPT]
    try:
        with open(log_path, "ab", opener=open_private) as log_file:
            output = subprocess.run(
                [*launcher, sys.executable, "-P", "-m", module, home.user_home, *args],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log_file,
                cwd="/",
                env=_build_environment(home),
                start_new_session=True,
                encoding="utf-8",
                errors="replace",
            ).stdout
    except OSError as error:
        raise Refusal(f"{module} cannot be started: {error}") from error
    if output != _READY_MESSAGE:
        raise Refusal(output or f"{module} exited during startup; {log_path} has the cause")


def drop_agent_markers(home: Home) -> None:
    """For a service that an agent runs in the foreground: its children must not count as that agent's."""
    env = _build_environment(home)
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update(env)
    clear_own_marker()


def _build_environment(home: Home) -> dict[str, str]:
    env = read_effective_environment(home)
    marker_variables = {*TERMINAL_MARKER_VARIABLES, *get_marker_variables()}
    return {name: value for name, value in env.items() if name not in marker_variables}


def trim_log(path: str) -> None:
    """For a daemon's stderr file. It is truncated in place, since its writers keep it open."""
    with suppress(OSError):
        if os.path.getsize(path) > MAX_LOG_BYTES:
            os.truncate(path, 0)


def detach_process() -> None:
    """Leaves the parent's process tree, so that no signal to the parent reaches the daemon."""
    clear_own_marker()  # the parent may be an agent
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # an agent with SIGWINCH blocked would never redraw
    if _IS_FORK_SAFE and os.fork():
        os._exit(0)


def report_startup(refusal: Refusal | None = None) -> None:
    """Lets `start_daemon` return."""
    try:
        os.write(1, (str(refusal) if refusal else _READY_MESSAGE).encode(errors="replace"))
    except BrokenPipeError:
        pass  # the parent stopped waiting, which is no reason to stop serving
    finally:
        os.dup2(2, 1)


def raise_descriptor_limit() -> None:
    """Each terminal takes descriptors, and the usual soft limit is 256 or 1,024."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    ceiling = 10240 if sys.platform == "darwin" else 65536
    target = ceiling if hard_limit == resource.RLIM_INFINITY else min(hard_limit, ceiling)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target), hard_limit))
