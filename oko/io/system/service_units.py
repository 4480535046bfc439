"""The systemd or launchd unit that runs the service. Stopping it must not stop the agents."""

import os
import plistlib
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from oko.core.errors import Refusal
from oko.core.shell import format_command
from oko.io.system.home import Home

_LAUNCHD_LABEL = "dev.oko.service"
_RETRY_INTERVAL_SECONDS = 0.25

_SYSTEMD_TEMPLATE = """\
[Unit]
Description=Oko, which runs and watches coding agents

[Service]
ExecStart={command}
{environment}
Restart=on-failure
RestartSec=1
# The keeper and the agents share this unit's cgroup. Only the service itself may be stopped.
KillMode=process
# Nor may one agent that runs out of memory stop the unit.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class ServiceUnit(NamedTuple):
    path: str
    content: bytes
    start: list[list[str]]
    stop: list[list[str]]
    start_timeout_seconds: float = 0.0  # seconds for which a failing `start` command is retried
    needs_lingering: bool = False  # without it, the last logout kills the service and the agents


def build_unit(home: Home, env: Mapping[str, str], platform: str = sys.platform) -> ServiceUnit:
    """`env` is stored in the unit, so it must hold no secret."""
    command = [sys.executable, "-P", "-m", "oko", "up", "--foreground"]
    return (_build_launchd_unit if platform == "darwin" else _build_systemd_unit)(home, command, env)


def start_unit(unit: ServiceUnit) -> None:
    deadline = time.monotonic() + unit.start_timeout_seconds
    for argv in unit.start:
        while error := _run_command(argv):
            if time.monotonic() >= deadline:
                raise Refusal(
                    f"{unit.path} is written, but `{format_command(argv)}` failed: {error}; "
                    "`oko up` starts the service without it"
                )
            time.sleep(_RETRY_INTERVAL_SECONDS)


def stop_unit(unit: ServiceUnit) -> None:
    """Ignores failures, because the unit may not be loaded."""
    for argv in unit.stop:
        _run_command(argv)


def is_lingering() -> bool | None:
    """Whether systemd keeps this user's units running after the last logout. None if that is unknown."""
    argv = ["loginctl", "show-user", str(os.getuid()), "--property=Linger"]
    try:
        output = subprocess.run(argv, capture_output=True).stdout
    except OSError:
        return None
    return {b"Linger=yes": True, b"Linger=no": False}.get(output.strip())


def enable_lingering() -> str | None:
    """Returns the error message, if it fails. At a terminal, polkit may ask for a password."""
    no_prompt_options = [] if sys.stdin.isatty() else ["--no-ask-password"]
    return _run_command(["loginctl", *no_prompt_options, "enable-linger"])


def get_lingering_command() -> str:
    return f"sudo loginctl enable-linger {os.getuid()}"


def _run_command(argv: list[str]) -> str | None:
    """Returns the error message, if the command fails."""
    try:
        result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return error.strerror or "it cannot be run"
    return (result.stderr.strip() or f"exit status {result.returncode}") if result.returncode else None


def _build_systemd_unit(home: Home, command: list[str], env: Mapping[str, str]) -> ServiceUnit:
    def quote_value(text: str) -> str:
        escaped_text = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
        return f'"{escaped_text}"'

    content = _SYSTEMD_TEMPLATE.format(
        command=" ".join(map(quote_value, command)),
        environment="\n".join(f"Environment={quote_value(f'{name}={value}')}" for name, value in env.items()),
    )
    config_directory = os.environ.get("XDG_CONFIG_HOME") or os.path.join(home.user_home, ".config")
    systemctl = ["systemctl", "--user"]
    return ServiceUnit(
        os.path.join(config_directory, "systemd", "user", "oko.service"),
        os.fsencode(content),
        start=[[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", "oko.service"]],
        stop=[[*systemctl, "disable", "--now", "oko.service"]],
        needs_lingering=True,
    )


def _build_launchd_unit(home: Home, command: list[str], env: Mapping[str, str]) -> ServiceUnit:
    path = os.path.join(home.user_home, "Library", "LaunchAgents", f"{_LAUNCHD_LABEL}.plist")
    content = {
        "Label": _LAUNCHD_LABEL,
        "ProgramArguments": command,
        "EnvironmentVariables": dict(env),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
        "ProcessType": "Interactive",
    }
    launchd_domain = f"gui/{os.getuid()}"
    return ServiceUnit(
        path,
        plistlib.dumps(content),
        start=[
            ["launchctl", "enable", f"{launchd_domain}/{_LAUNCHD_LABEL}"],
            ["launchctl", "bootstrap", launchd_domain, path],
        ],
        stop=[["launchctl", "bootout", f"{launchd_domain}/{_LAUNCHD_LABEL}"]],
        start_timeout_seconds=15.0,  # `bootout` returns early, and `bootstrap` fails until the label is free
    )
