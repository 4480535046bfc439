"""A private tmux server in the benchmark's temporary home."""

import shlex
import subprocess
from contextlib import contextmanager

import psutil


class Tmux:
    def __init__(self, oko):
        self.command = ["tmux", "-S", str(oko.home / "tmux.sock"), "-f", "/dev/null"]
        self._oko = oko

    def run(self, *arguments):
        return subprocess.check_output(
            [*self.command, *arguments], env=self._oko.env, cwd=self._oko.project, text=True
        )

    def open_pane(self, program, name=None):
        """Returns the id of a new pane of 120 columns by 40 rows."""
        name_options = ["-s", name] if name else []
        return self.run(
            "new-session", *name_options, "-dPF", "#{pane_id}", "-x120", "-y40", shlex.join(program)
        ).strip()

    @property
    def server(self):
        return psutil.Process(int(self.run("display", "-p", "#{pid}")))


@contextmanager
def open_tmux_server(oko):
    tmux = Tmux(oko)
    try:
        yield tmux
    finally:
        tmux.run("kill-server")
