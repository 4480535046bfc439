"""The command's working directory."""

import os

from oko.core.errors import Refusal


def get_working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Refusal("the working directory no longer exists; change to another") from None


def resolve_launch_directory(directory: str | None, name: str | None, host: str | None) -> str:
    """For `--cwd`. The host resolves a path that is meant for it."""
    if directory and (host is not None or "@" in (name or "")):
        return directory
    try:
        return os.path.abspath(os.path.expanduser(directory or "."))
    except FileNotFoundError:
        raise Refusal("the working directory no longer exists; specify another with --cwd") from None
