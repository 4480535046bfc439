"""Leases the user's terminal to the service, so that a key and its echo bypass this process."""

import _socket  # as in `Connection`, since `socket` is slow to import
import os
import select
import struct
import time
from contextlib import ExitStack, suppress

from oko.io.rpc.attach_protocol import FRAME_COUNT_STRUCT, LEASE_FRAME, encode_frame

CHECK_INTERVAL_SECONDS = 0.25  # between two offers, and between two checks that the service reads the keys


def reopen_terminal(exit_stack: ExitStack) -> int | None:
    """Returns a non-blocking descriptor, whose flag the shell does not share. None after `su`, for one."""
    with suppress(OSError):
        if (path := os.ttyname(0)) == os.ttyname(1) and path != "/dev/tty":
            terminal_fd = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            exit_stack.callback(os.close, terminal_fd)
            return terminal_fd
    return None


class LeaseClient:
    """The state of one connection. The service answers each offer with one `RELEASE_FRAME`."""

    def __init__(self, service: _socket.socket, terminal_fd: int | None, local_keys: bytes) -> None:
        """With no `terminal_fd` it makes no offer. `local_keys` has the control byte of each."""
        self._service, self._terminal_fd, self._local_keys = service, terminal_fd, local_keys
        self.output_frame_count = 0  # written to the terminal
        self.is_service_reading = False
        self._is_offered = False
        self._was_input_pending = False
        self._next_offer_at = 0.0

    @property
    def timeout_seconds(self) -> float | None:
        """For the caller's `select`."""
        return None if self._terminal_fd is None else CHECK_INTERVAL_SECONDS

    def offer_if_due(self) -> bytes:
        """Call between frames. Returns the part of the offer that the socket did not take."""
        if self._terminal_fd is None or self._is_offered or not self.output_frame_count:
            return b""
        if (now := time.monotonic()) < self._next_offer_at:
            return b""
        self._next_offer_at = now + CHECK_INTERVAL_SECONDS
        frame = encode_frame(LEASE_FRAME, FRAME_COUNT_STRUCT.pack(self.output_frame_count) + self._local_keys)
        rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", self._terminal_fd)
        try:
            sent_bytes = self._service.sendmsg([frame], [rights])
        except OSError:  # the socket is full, or the next read finds it closed
            return b""
        self._is_offered, self.is_service_reading, self._was_input_pending = True, True, False
        return frame[sent_bytes:]

    def handle_release(self) -> None:
        self._is_offered = self.is_service_reading = False

    def revoke_if_stalled(self) -> bool:
        """Call after each timeout. Returns True if keys were unread at two successive calls."""
        is_input_pending = self.is_service_reading and bool(select.select([0], [], [], 0)[0])
        is_stalled, self._was_input_pending = is_input_pending and self._was_input_pending, is_input_pending
        self.is_service_reading &= not is_stalled
        return is_stalled

    def close(self) -> None:
        """Waits briefly for the service, so that no output of it follows the terminal's reset."""
        if self._is_offered:
            with suppress(OSError):
                self._service.shutdown(_socket.SHUT_WR)
                select.select([self._service], [], [], CHECK_INTERVAL_SECONDS)
