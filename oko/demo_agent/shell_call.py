"""The process of a `run` or `ask` step."""

import os
import signal


class ShellCall:
    def __init__(self, command: str) -> None:
        self.output = b""
        self.output_fd, write_fd = os.pipe()
        files = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            *((os.POSIX_SPAWN_DUP2, write_fd, descriptor) for descriptor in (1, 2)),
        ]
        argv = ["sh", "-c", command]
        self._pid = os.posix_spawn("/bin/sh", argv, os.environ, file_actions=files, setpgroup=0)
        os.close(write_fd)

    def read_output(self) -> bool:
        """Returns False at the end of the output."""
        chunk = os.read(self.output_fd, 1 << 16)
        self.output += chunk
        return bool(chunk)

    def wait_for_exit(self) -> int:
        """Returns the shell's exit status."""
        os.close(self.output_fd)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def kill(self) -> None:
        os.killpg(self._pid, signal.SIGKILL)
        self.wait_for_exit()
