"""Explains why `ssh` or the relay exited, with the commands that repair it."""

from oko import __version__
from oko.core.hosts.commands import redirect_quoted_commands
from oko.core.text import escape_control_characters, truncate_to_line
from oko.io.hosts.ssh import SSH_FAILURE_STATUS, SshTarget

_NOT_RUNNABLE_STATUSES = (126, 127)
_USAGE_STATUS = 2
_LOGIN_ERRORS = ("Permission denied", "Host key verification failed", "Too many authentication failures")
_MAX_ERROR_CHARACTERS = 300
_INSTALL_TEXT = (
    f"It needs Oko {__version__} or later, with Python 3.15 and uv. In a clone of Oko on that machine, "
    "which `git pull` updates, run:\n"
    "  uv tool install --reinstall '.[mcp]'"
)


def needs_login(status: int | None, stderr: str) -> bool:
    return status == SSH_FAILURE_STATUS and any(error in stderr for error in _LOGIN_ERRORS)


def describe_exit(target: SshTarget, status: int | None, stderr: str) -> str:
    """`status` is None if `ssh` still runs."""
    last_lines = " ".join(stderr.strip().splitlines()[-2:])
    output = escape_control_characters(truncate_to_line(last_lines, _MAX_ERROR_CHARACTERS))
    if needs_login(status, stderr):
        return f"ssh cannot log in without a prompt ({output}); run `oko hosts connect {target.name}`"
    if status in _NOT_RUNNABLE_STATUSES:
        return (
            f"{target.program} cannot be run there ({output}). If Oko is installed there, pass its path to "
            f"`oko hosts add` as --command. Otherwise install it. {_INSTALL_TEXT}"
        )
    if status == _USAGE_STATUS and "got hosts" in stderr:
        return f"its Oko is too old to be a host. {format_upgrade_commands(target)}"
    if status == SSH_FAILURE_STATUS:
        return f"ssh failed: {output}" if output else "the SSH connection was lost"
    return redirect_quoted_commands(output, target.name) or "its service has closed the link"


def format_upgrade_commands(target: SshTarget) -> str:
    return (
        f"{_INSTALL_TEXT}\n"
        f"  {target.program} down\n"
        "The second stops an older service, and leaves its agents running"
    )
