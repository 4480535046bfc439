"""The service's end of the connection to the keeper."""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress

import trio

from oko.core.errors import Refusal
from oko.io.keeper import protocol
from oko.io.keeper.gate import Gate, create_shared_memory
from oko.io.keeper.listener import LOCK_FILE
from oko.io.keeper.port_lease import PortListener
from oko.io.keeper.protocol import KeeperMessage
from oko.io.keeper.reader import PtyReader
from oko.io.system import sockets
from oko.io.system.daemon import start_daemon
from oko.io.system.files import is_locked
from oko.io.system.home import Home

NO_DESCRIPTORS_MESSAGE = "the service is at its limit of open files; end some agents, or raise `ulimit -Hn`"
_POLL_INTERVAL_SECONDS = 0.05


class KeeperConnection:
    def __init__(self, peer: socket.socket) -> None:
        protocol.enlarge_buffers(peer)
        self._peer_socket = peer
        self._message_receiver = protocol.MessageReceiver(peer)
        self._has_failover = False  # an older keeper has none
        self._holds_ports = False  # nor can it hold a port

    @classmethod
    async def open(cls, home: Home) -> KeeperConnection:
        """Starts a keeper if none runs. If its socket was removed, waits until the keeper recreates it."""
        while True:
            with suppress(FileNotFoundError, ConnectionRefusedError, PermissionError):
                return cls(sockets.connect_socket(home.keeper_socket_path))
            if is_keeper_running(home):
                await trio.sleep(_POLL_INTERVAL_SECONDS)
            else:
                await trio.to_thread.run_sync(start_daemon, "oko.io.keeper", home, "keeper.log")

    def send(self, message: KeeperMessage, descriptor: int | None = None) -> None:
        try:
            protocol.send_message(self._peer_socket, message, descriptor)
        except OSError as error:
            raise Refusal(f"the keeper has exited and is being replaced ({error}); try again") from error

    async def receive_all_ptys(self, settings: Mapping[str, str]) -> tuple[int, dict[str, KeeperMessage]]:
        """Returns the keeper's pid and its terminals, which the keeper stops draining."""
        received_ptys: dict[str, KeeperMessage] = {}
        with ExitStack() as cleanup_stack:
            cleanup_stack.callback(self.close)
            self.send({"op": "attach", "settings": settings})
            while (message := await self.receive())["op"] != "attached":
                if message["op"] == "terminal":
                    if message["fd"] is None:
                        raise Refusal(NO_DESCRIPTORS_MESSAGE)
                    cleanup_stack.callback(os.close, message["fd"])
                    received_ptys[message["id"]] = message
            cleanup_stack.pop_all()
        self._has_failover = message.get("has_failover", False)
        self._holds_ports = message.get("holds_ports", False)
        return message["pid"], received_ptys

    def request_failover(self, terminal: str, reader: PtyReader) -> None:
        """Has the keeper drain the terminal whenever `reader` stalls. A failure leaves it unwatched."""
        if self._has_failover:
            with suppress(OSError, Refusal), ExitStack() as stack:
                stack.callback(os.close, memory := create_shared_memory())
                reader.use_gate(Gate.create(memory))
                self.send({"op": "watch", "id": terminal}, memory)

    def hold_port(self, name: str, held_port: PortListener | None) -> None:
        """With None, the keeper releases the port of that `name`."""
        if self._holds_ports:
            message: KeeperMessage = {"op": "hold_port", "name": name}
            if held_port:
                message |= {"id": held_port.id, "revision": held_port.revision}
            with suppress(Refusal):  # its replacement gets every port
                self.send(message, held_port.listener.fileno() if held_port else None)

    async def receive(self) -> KeeperMessage:
        """Raises EOFError when the keeper has exited."""
        while (message := next(self._message_receiver.drain_messages(), None)) is None:
            await trio.lowlevel.wait_readable(self._peer_socket)
            self._message_receiver.receive()
        return message

    def close(self) -> None:
        self._peer_socket.close()


def read_exit_status(home: Home, terminal: str) -> int | None:
    """The exit status that the keeper recorded. None if no keeper reaped the agent."""
    try:
        with open(home.get_path("terminals", terminal, protocol.EXIT_FILE), "rb") as file:
            return int(file.read())
    except OSError, ValueError:
        return None


def is_keeper_running(home: Home) -> bool:
    return is_locked(home.get_path(LOCK_FILE))
