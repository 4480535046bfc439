"""A marker that a process inherits from its agent through `env -i`, `setsid` and the agent's exit.

It is the soft RLIMIT_LOCKS, which Linux has not enforced since 2.4.25 and lets the same user read. Its high
half identifies the Oko directory, and its low half is the terminal's id. Other systems have no such limit.
"""

import resource
import sys
import zlib
from contextlib import suppress

from oko.io.system.home import Home

_RLIMIT_LOCKS = 10  # Python does not name it


def set_marker(pid: int, home: Home, terminal: str) -> bool:
    """Whether the process lacked that marker, and now has it."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError, OverflowError):
            marker = _compute_tag(home) << 32 | int(terminal.removeprefix("t"), 16)
            soft_limit, hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (marker, hard_limit))
            return soft_limit != marker
    return False


def read_marker(pid: int, home: Home) -> str | None:
    """The id of the terminal that the process came from, if that is one of `home`."""
    if sys.platform == "linux":
        with suppress(OSError):
            tag, number = divmod(resource.prlimit(pid, _RLIMIT_LOCKS)[0], 1 << 32)
            if tag == _compute_tag(home):
                return f"t{number:08x}"
    return None


def clear_own_marker() -> None:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            hard_limit = resource.getrlimit(_RLIMIT_LOCKS)[1]
            resource.setrlimit(_RLIMIT_LOCKS, (hard_limit, hard_limit))


def _compute_tag(home: Home) -> int:
    """Keeps the limit positive as a signed 64-bit number, and distinct from RLIM_INFINITY."""
    return 1 << 29 | zlib.crc32(home.directory.encode(errors="surrogateescape")) >> 3
