"""`hosts.open_link`: after its reply, the connection is another machine's link."""

from collections.abc import Callable

import trio
from attrs import Factory, frozen

from oko import __version__
from oko.api.host_link import HostLinkOperations
from oko.core.errors import Refusal
from oko.core.hosts.protocol import LINK_PROTOCOL, Handshake
from oko.io.ledger.machine import load_machine_id
from oko.io.system import ssh_agent
from oko.io.system.home import Home
from oko.io.system.origins import read_environment
from oko.io.system.processes import get_peer_pid
from oko.service.context import RequestContext, StreamHandler
from oko.service.registry import handles


@frozen
class HostLinkHandlers:
    _home: Home
    _build_server: Callable[[dict[str, str]], StreamHandler]  # takes the relay's environment
    _agent_sockets: dict[str, str | None] = Factory(dict)  # each machine's last forwarded SSH agent

    @handles(HostLinkOperations.open_link)
    async def open_link(self, context: RequestContext, request: Handshake) -> Handshake:
        """The other machine compares the protocol numbers, since it is the one that reports a mismatch."""
        if context.upgrade_connection is None:
            raise Refusal("hosts.open_link is served only on the unix socket")

        async def serve_link(stream: trio.SocketStream, buffered_bytes: bytes) -> None:
            env = read_environment(get_peer_pid(stream))
            previous_socket = self._agent_sockets.get(request.machine)
            self._agent_sockets[request.machine] = current_socket = env.get(ssh_agent.SSH_SOCKET_VARIABLE)
            async with trio.open_nursery() as nursery:
                if previous_socket and previous_socket != current_socket:
                    nursery.start_soon(ssh_agent.retire_if_unresponsive, self._home, previous_socket)
                await self._build_server(env)(stream, buffered_bytes)

        machine = await trio.to_thread.run_sync(load_machine_id, self._home)
        context.upgrade_connection(serve_link)
        return Handshake(protocol=LINK_PROTOCOL, version=__version__, machine=machine)
