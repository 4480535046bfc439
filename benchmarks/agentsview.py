"""The peer for reading transcripts. It sends telemetry by default, so it runs with no network."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import RECORD_VARIABLE

AGENTSVIEW_VERSION = "0.46.1"
_VENV_PATH = (Path(__file__).parent.parent / ".build/agentsview").resolve()
_OFFLINE_ENV = {"AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}


def is_offline():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def enter_network_namespace():
    """Installs the peer, and runs this program again in a network namespace that has only loopback."""
    if is_offline():
        return
    if not (_VENV_PATH / "bin/agentsview").exists():
        subprocess.run([sys.executable, "-m", "venv", _VENV_PATH], check=True)
        subprocess.run(
            [_VENV_PATH / "bin/pip", "install", "--quiet", f"agentsview=={AGENTSVIEW_VERSION}"], check=True
        )
    command = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.orig_argv[1:]]
    env = {
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        "LANG": "C.UTF-8",
        RECORD_VARIABLE: os.getenv(RECORD_VARIABLE, ""),
    }
    os.execvpe("unshare", ["unshare", "--map-root-user", "--net", *command], env)


class Agentsview:
    def __init__(self, home):
        assert is_offline(), "agentsview must run in a network namespace that has only loopback"
        self.state = home / ".agentsview"
        self._env = {"HOME": str(home), "PATH": "/usr/bin:/bin", **_OFFLINE_ENV}
        (self._binary_path,) = _VENV_PATH.glob("lib/*/site-packages/agentsview/bin/agentsview")

    def run(self, *arguments, **env):
        """Runs the binary directly, bypassing pip's Python launcher, and returns its stdout."""
        process = subprocess.run(
            [self._binary_path, *arguments], env=self._env | env, capture_output=True, check=True
        )
        return process.stdout

    @contextmanager
    def run_daemon(self):
        """Yields the daemon's pid."""
        self.run("daemon", "start")
        try:
            yield int(re.search(rb"pid:\s+(\d+)", self.run("daemon", "status"))[1])
        finally:
            self.run("daemon", "stop")
