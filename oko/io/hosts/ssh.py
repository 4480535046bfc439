"""The `ssh` command lines for a host, which share one master connection. The thin CLI imports this."""

import os
import zlib
lazy from collections.abc import Sequence

from oko.core.shell import format_command, quote_argument
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts

HOSTS_DIRECTORY = "hosts"
SSH_FAILURE_STATUS = 255

_OUTPUT_MARKER = "oko-output-follows"
# A shell that sshd starts for one command has read no profile.
_EXTRA_PATH = "$HOME/.local/bin:/opt/homebrew/bin:/usr/local/bin"
# The first value of an option applies, so these override the user's configuration. `ForwardAgent` does not.
_FIXED_OPTIONS = (
    *("ControlMaster=auto", "ControlPersist=1h", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
    *("ClearAllForwardings=yes", "ForwardX11=no", "Tunnel=no", "PermitLocalCommand=no", "RemoteCommand=none"),
    *("SessionType=default", "StdinNull=no", "ForkAfterAuthentication=no", "EscapeChar=none"),
)


class SshTarget:
    """Run each command line in `get_directory()`.

    The master's socket is relative to it, because `ssh` limits that path to about 85 bytes and expands `%`.
    """

    def __init__(self, home: Home, name: str, destination: str, program: str | None) -> None:
        self.name, self.destination, self.program = name, destination, program or "oko"
        self._home = home
        self._socket_name = f"{name}.{zlib.crc32(destination.encode()):08x}"

    def get_directory(self) -> str:
        return self._home.ensure_directory(HOSTS_DIRECTORY)

    def build_oko_command(self, arguments: Sequence[str], *, has_tty: bool, can_prompt: bool) -> list[str]:
        """Without `has_tty`, pass the output through an `OutputStart`."""
        relative_path = self.program.removeprefix("~/")
        program = '"$HOME"/' * (relative_path != self.program) + quote_argument(relative_path)
        script = f'PATH="$PATH:{_EXTRA_PATH}"; export PATH; exec {program} "$@"'
        script = script if has_tty else f"echo {_OUTPUT_MARKER}; {script}"
        # The login shell, which may be fish, only has to parse quoted words.
        remote_command = f"exec {format_command(['/bin/sh', '-c', script, 'sh', *arguments])}"
        options = ["-tt", "-o", "LogLevel=ERROR"] if has_tty else ["-T"]
        return self._build_command(options + ([] if can_prompt else ["-o", "BatchMode=yes"]), remote_command)

    def build_login_command(self) -> list[str]:
        """Starts the master connection, unless it is up."""
        return self._build_command(["-T", "-n"], f"echo {_OUTPUT_MARKER}")

    def build_check_command(self) -> list[str]:
        """Succeeds if the master connection is up. It makes no login."""
        return self._build_command(["-O", "check"])

    def build_logout_command(self) -> list[str]:
        return self._build_command(["-O", "exit"])

    def _build_command(self, options: list[str], *remote_command: str) -> list[str]:
        settings = (*_FIXED_OPTIONS, f"ConnectTimeout={max(round(Timeouts.host_connect), 1)}")
        options += (word for setting in settings for word in ("-o", setting))
        return ["ssh", "-S", f"./{self._socket_name}", *options, "--", self.destination, *remote_command]


class OutputStart:
    """Drops what the host's shell prints before the command runs."""

    def __init__(self, max_banner_bytes: int) -> None:
        self._max_banner_bytes = max_banner_bytes
        self._banner: bytes | None = b""

    def strip_banner(self, data: bytes) -> bytes:
        """Raises ValueError if the banner exceeds the limit."""
        if self._banner is None:
            return data
        banner, marker, output = (self._banner + data).partition(f"{_OUTPUT_MARKER}\n".encode())
        if not marker and len(banner) > self._max_banner_bytes:
            raise ValueError(f"its shell printed over {self._max_banner_bytes:,} bytes before the command")
        self._banner = None if marker else banner
        return output


def build_background_environment(agent_socket: str | None) -> dict[str, str]:
    """`BatchMode` does not apply to a jump host, which would run the askpass program."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OKO_", "SSH_ASKPASS"))}
    return env | {"SSH_ASKPASS_REQUIRE": "never"} | ({"SSH_AUTH_SOCK": agent_socket} if agent_socket else {})
