"""Marker files record each register's creation, so a deleted register is never treated as empty."""

import os
from contextlib import suppress

from oko.core.errors import Refusal
from oko.io.system.home import Home, open_private


def get_marker_path(home: Home, name: str) -> str:
    return home.get_path("created", name)


def is_register_present(home: Home, name: str) -> bool:
    """Returns False only for a register that has never been created."""
    marker, path = get_marker_path(home, name), home.get_path(name)
    was_created = os.path.exists(marker)  # checked first, because it is written last
    try:
        os.lstat(path)
    except FileNotFoundError:
        if was_created:
            raise Refusal(
                f"{path} existed and is missing; restore it, or remove {marker} to start without it"
            ) from None
        return False
    except OSError as error:
        raise Refusal(f"{path} cannot be reached: {error.strerror}") from error
    return True


def mark_created(home: Home, name: str) -> None:
    """Best effort: the register's write is valid without the marker, and the next write retries."""
    if not os.path.exists(marker := get_marker_path(home, name)):
        with suppress(OSError, Refusal):
            home.ensure_directory("created")
            os.close(open_private(marker, os.O_CREAT | os.O_WRONLY))
