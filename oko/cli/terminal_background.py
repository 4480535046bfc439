"""Queries the background colour of the terminal in which this command runs."""

import atexit
import errno
import fcntl
import os
import re
import select
import sys
import termios
import time
import tty
from contextlib import suppress

from oko.io.system.timeouts import Timeouts

# OSC 11, then DA1. Every terminal answers DA1, and in order, so one without OSC 11 causes no timeout.
_BACKGROUND_QUERY = b"\x1b]11;?\x1b\\\x1b[c"
_COLOUR_REPLY = re.compile(rb"\x1b\]11;([^\x07\x1b]*)(?:\x07|\x1b\\)")
_ATTRIBUTES_REPLY = re.compile(rb"\x1b\[\?[\d;]*c")
_RGB_COLOUR = re.compile(rb"rgba?:([\da-f]{1,4})/([\da-f]{1,4})/([\da-f]{1,4})", re.IGNORECASE)
# The last field of COLORFGBG is the background's index in the 16-colour palette.
_COLOURS_BY_INDEX = frozendict(
    {str(index): "#000000" if index < 7 or index == 8 else "#ffffff" for index in range(16)}
)

_consumed_keys = bytearray()  # typed during the query, and not returned to the terminal's queue


def query_background() -> str | None:
    """Returns `#rrggbb`, or None if neither the terminal nor COLORFGBG reports it."""
    declared_colour = _COLOURS_BY_INDEX.get(os.environ.get("COLORFGBG", "").rpartition(";")[2])
    if os.environ.get("TERM", "dumb") == "dumb" or (declared_colour and not _can_unread_input()):
        return declared_colour
    with suppress(OSError, termios.error):
        # Each raises unless it is the controlling terminal. A background job would be stopped by SIGTTOU.
        if os.tcgetpgrp(0) == os.tcgetpgrp(1) == os.getpgrp() and not _wait_for_input(0):
            return _parse_background(_exchange_query()) or declared_colour
    return declared_colour


def drain_consumed_keys() -> bytes:
    """Returns the keys that the query has consumed. Those that no caller drains are reported at exit."""
    keys = bytes(_consumed_keys)
    _consumed_keys.clear()
    return keys


def _report_consumed_keys() -> None:
    if text := drain_consumed_keys().decode(errors="replace"):
        print(f"oko: input typed during the terminal's colour query was dropped: {text!r}", file=sys.stderr)


def _can_unread_input() -> bool:
    """Probes with a null pointer, which Linux dereferences only if it permits TIOCSTI."""
    try:
        fcntl.ioctl(0, termios.TIOCSTI, 0)
    except OSError as error:
        return error.errno == errno.EFAULT
    return False


def _exchange_query() -> bytes:
    """Returns the input that followed the query. Reads nothing if typed input is already pending."""
    saved_attributes, received_bytes = termios.tcgetattr(0), b""
    try:
        tty.setcbreak(0, termios.TCSANOW)
        if _wait_for_input(0):  # an unfinished line, which canonical mode does not report
            return b""
        os.write(1, _BACKGROUND_QUERY)
        deadline = time.monotonic() + Timeouts.terminal_reply
        # Single bytes, so that input after the reply stays in the terminal's queue.
        while not _ATTRIBUTES_REPLY.search(received_bytes) and _wait_for_input(deadline - time.monotonic()):
            if not (byte := os.read(0, 1)):
                break
            received_bytes += byte
        if typed_keys := _ATTRIBUTES_REPLY.sub(b"", _COLOUR_REPLY.sub(b"", received_bytes)):
            _unread_input(typed_keys)
        return received_bytes
    finally:
        termios.tcsetattr(0, termios.TCSANOW, saved_attributes)


def _wait_for_input(timeout_seconds: float) -> bool:
    return timeout_seconds >= 0 and bool(select.select([0], [], [], timeout_seconds)[0])


def _unread_input(keys: bytes) -> None:
    """Puts `keys` back before the pending input, or in `_consumed_keys` if TIOCSTI is disabled."""
    try:
        fcntl.ioctl(0, termios.TIOCSTI, b" ")
        pending_input = os.read(0, 1 << 16)[:-1]  # without the byte that probed TIOCSTI
        for byte in keys + pending_input:
            fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))
    except OSError:
        _consumed_keys.extend(keys)
        atexit.register(_report_consumed_keys)


def _parse_background(received_bytes: bytes) -> str | None:
    if not ((reply := _COLOUR_REPLY.search(received_bytes)) and (colour := _RGB_COLOUR.match(reply[1]))):
        return None
    return "#" + b"".join((hex_digits * 2)[:2] for hex_digits in colour.groups()).decode().lower()
