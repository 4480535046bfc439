"""The environment that the user has at a terminal on this machine. The thin CLI imports this.

sshd runs a command in a shell that has read no profile, so it lacks the CLIs' directories and keys.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress

from oko.core.shell import format_command
from oko.io.system.timeouts import Timeouts

_DUMP_SCRIPT = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], sys.argv[2]))"
_SHELL_STATE_VARIABLES = frozenset({"_", "OLDPWD", "PWD", "SHLVL"})


def read_login_environment(base_env: Mapping[str, str]) -> dict[str, str]:
    """Falls back to a non-interactive login shell, as when an rc file runs tmux, and then to `base_env`."""
    env = _run_shell(base_env, "-l", "-i") or _run_shell(base_env, "-l") or base_env
    directories = (*source.get("PATH", "").split(os.pathsep) for source in (env, base_env))
    path = os.pathsep.join(dict.fromkeys(filter(None, directories)))
    return {name: value for name, value in env.items() if name not in _SHELL_STATE_VARIABLES} | {"PATH": path}


def _run_shell(base_env: Mapping[str, str], *options: str) -> dict[str, str] | None:
    """The result goes to a file, since a profile may print, or start a daemon that holds a pipe open."""
    with (
        suppress(OSError, ValueError, subprocess.TimeoutExpired),
        tempfile.NamedTemporaryFile(prefix="oko-") as file,
    ):
        command = format_command([sys.executable, "-I", "-S", "-c", _DUMP_SCRIPT, file.name, "w"])
        subprocess.run(
            [base_env.get("SHELL") or "/bin/sh", *options, "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=base_env.get("HOME"),
            env=base_env,
            start_new_session=True,
            timeout=Timeouts.login_shell,
        )
        env: dict[str, str] = json.load(file)
        return env
    return None
