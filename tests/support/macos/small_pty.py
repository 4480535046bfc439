"""A PTY with XNU's 1 KB queues, simulated by a socket pair. Run as a program, it is an agent on one.

A socket with the minimum send buffer is not writable while a 1 KB chunk is unread. With each write cut to
one chunk, at most 1 KB is in flight in each direction, and readiness comes from the kernel, as on macOS.
"""

import os
import select
import socket
import sys
import tty
from types import SimpleNamespace

QUEUE_BYTES = 1022
FRAME_BYTES = b"\x1b[H" + b"\x1b[32m%b\x1b[0m\r\n" % (b"x" * 100) * 6


def open_small_pty():
    """Returns the master's descriptor, which is non-blocking, and the slave's."""
    master, slave = socket.socketpair(type=socket.SOCK_SEQPACKET)  # so that no read merges two chunks
    for endpoint in (master, slave):
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    master.setblocking(False)
    return master.detach(), slave.detach()


def write_chunk(descriptor, data):
    """`os.write` for an end of `open_small_pty`."""
    if not select.select([], [descriptor], [], None if os.get_blocking(descriptor) else 0)[1]:
        raise BlockingIOError
    return os.write(descriptor, data[:QUEUE_BYTES])


def simulate_small_pty(console_module, set_attribute=setattr):
    set_attribute(console_module, "os", SimpleNamespace(**vars(os) | {"write": write_chunk}))
    set_attribute(console_module, "_HAS_SMALL_QUEUES", True)


def write_all(data, descriptor=1):
    write_bytes = os.write if os.isatty(descriptor) else write_chunk
    while data:
        data = data[write_bytes(descriptor, data) :]


def run_agent(frame):
    """Redraws after each read, as a TUI does. At a carriage return it prints how many bytes it has read."""
    if os.isatty(0):
        tty.setraw(0)
    write_all(b"ready")
    byte_count = 0
    while data := os.read(0, 1 << 16):
        byte_count += len(data)
        write_all(frame + (b"read %d bytes" % byte_count if data.endswith(b"\r") else b"\x1b[J"))


if __name__ == "__main__":
    run_agent(FRAME_BYTES * int(sys.argv[1] if sys.argv[1:] else 1))
