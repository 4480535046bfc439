"""The protocol between the keeper and the service: JSON lines, some with a descriptor attached.

A keeper may be older than the service that attaches to it, so messages only ever gain keys.

    service → keeper   attach {settings}              answered by one `terminal` each, then `attached`
                       spawn {id, argv, env, ...}     answered by `terminal` or `failed`
                       adopt {id, pid, tty, about}+fd a terminal whose keeper was killed
                       forget {id}
                       watch {id}+fd                  the terminal's `Gate`; only if `has_failover`
                       hold_port {name, ...}+fd       a web port, released if no fd; only if `holds_ports`
                       resume                         the answer to `stalled`; answered by `resumed`
    keeper → service   terminal {id, pid, tty, about, adopted}+fd,
                       attached {pid, has_failover, holds_ports}, failed {id, cause}, exited {id, status}
                       stalled                        it spools the output of a watched terminal
                       resumed {truncated: {id: bool}} it has stopped spooling these

At `ports.sock` the keeper sends one `port {name, id, revision}+fd` for each web port, then `leased`.
"""

import errno
import json
import os
import select
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

KeeperMessage = dict[str, Any]

EXIT_FILE = "exit"  # in the terminal's directory: the agent's exit status, negative for a signal
_MIN_BUFFER_BYTES = 128 << 10


def enlarge_buffers(peer: socket.socket) -> None:
    """Both ends block in `send`, and macOS's default of 8 KB is less than one `spawn` message."""
    with suppress(OSError):  # macOS refuses every option once the other end has closed
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            if peer.getsockopt(socket.SOL_SOCKET, option) < _MIN_BUFFER_BYTES:
                peer.setsockopt(socket.SOL_SOCKET, option, _MIN_BUFFER_BYTES)


def send_message(peer: socket.socket, message: KeeperMessage, descriptor: int | None = None) -> None:
    line = json.dumps(message | {"fd": descriptor is not None}).encode() + b"\n"
    sent_bytes = 0 if descriptor is None else _send_with_descriptor(peer, line, descriptor)
    if sent_bytes < len(line):
        peer.sendall(line[sent_bytes:])


def _send_with_descriptor(peer: socket.socket, line: bytes, descriptor: int) -> int:
    """With no buffer space for the descriptor, macOS fails with EMSGSIZE where Linux blocks."""
    while True:
        try:
            return socket.send_fds(peer, [line], [descriptor])
        except OSError as error:
            if error.errno != errno.EMSGSIZE:
                raise
        poll = select.poll()
        poll.register(peer, select.POLLOUT)
        poll.poll()


class MessageReceiver:
    def __init__(self, peer: socket.socket) -> None:
        self._peer_socket = peer
        self._buffer = b""
        self._descriptors: deque[int] = deque()

    def receive(self) -> None:
        """Reads once. Raises EOFError when the peer has disconnected."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self._peer_socket, 1 << 16, 16)
        except ConnectionError as error:
            raise EOFError from error
        except OSError as error:
            if error.errno not in (errno.EMSGSIZE, errno.EMFILE):
                raise
            return  # macOS, with no free descriptor: it drops the one sent, and the next read has the bytes
        if not data:
            raise EOFError
        self._buffer += data
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._descriptors.append(descriptor)

    def drain_messages(self) -> Iterator[KeeperMessage]:
        """Yields the complete messages. `fd` is the descriptor, or None if none was sent or none was free."""
        while b"\n" in self._buffer:
            line, self._buffer = self._buffer.split(b"\n", 1)
            message = json.loads(line)
            has_descriptor = message["fd"] and self._descriptors
            yield message | {"fd": self._descriptors.popleft() if has_descriptor else None}
