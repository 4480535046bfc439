"""Helpers that several test modules share with test_detached_jobs.py."""

import shlex
import sys

from tests.support.agent_shell import create_fifo
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until

# `setsid -f`, which macOS lacks.
DETACH_COMMAND = shlex.join(
    [
        sys.executable,
        "-ISc",
        "import os, sys; os.fork() or (os.setsid(), os.execvp(sys.argv[1], sys.argv[1:]))",
    ]
)


class Job:
    """A script that runs `oko` with `argv` once `run` is called."""

    def __init__(self, oko, *argv, home=None):
        self._gate = create_fifo(oko)
        self._started_path, self._output_path, script = (
            self._gate.with_suffix(suffix) for suffix in (".on", ".out", ".sh")
        )
        script.write_text(
            f"export HOME={home or oko.home}; : >{self._started_path}; read _ <{self._gate}\n"
            f"{{ {shlex.join([str(OKO_PATH), *argv])}; echo exit $?; }} >{self._output_path} 2>&1\n"
        )
        self.command = f"/bin/sh {script} </dev/null >/dev/null 2>&1"

    def has_started(self):
        return self._started_path.exists()

    def wait_until_started(self):
        poll_until(self.has_started, "the job to start")

    def release_job(self):
        self.wait_until_started()
        self._gate.write_text("\n")

    def run(self):
        self.release_job()
        poll_until(
            lambda: self._output_path.exists() and "exit " in self._output_path.read_text(),
            "the job to finish",
        )
        return self._output_path.read_text()
