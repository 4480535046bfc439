"""Runs `oko attach` on the terminal that the UI has released."""

import os
import subprocess
import sys
from contextlib import suppress

from oko.io.rpc.attach_protocol import ALERT_FD_VARIABLE


class AttachProcess:
    def __init__(self, target: str, socket_path: str | None) -> None:
        self._command = [sys.executable, "-P", "-m", "oko", "attach", target]
        self._command += ["--socket", socket_path] if socket_path else []
        self._read_fd, self._write_fd = os.pipe()
        os.set_blocking(self._write_fd, False)

    def send_alert(self, sequence: str) -> None:
        """Has the command write a bell or a title. A direct write could split the agent's output."""
        with suppress(BlockingIOError):
            os.write(self._write_fd, sequence.encode())

    def run(self) -> str:
        """Blocks until the user detaches. Returns the command's error message, if any."""
        with subprocess.Popen(
            self._command,
            env=os.environ | {ALERT_FD_VARIABLE: str(self._read_fd)},
            pass_fds=[self._read_fd],
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            # Ctrl+Z restores the terminal and stops the command. No shell would continue it, so it detaches.
            result = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
            if result and result.si_code == os.CLD_STOPPED:
                process.kill()
            error_text = process.communicate()[1].strip()
        return error_text if process.returncode else ""

    def close(self) -> None:
        os.close(self._read_fd)
        os.close(self._write_fd)
