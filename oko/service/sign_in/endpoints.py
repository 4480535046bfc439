"""The two loopback ports: one for this machine's browsers and programs, and one for the user's proxy.

A proxy's requests come from a local peer, with headers that a remote client chose. So only the port at
which a request arrives says whether it is local.
"""

from collections.abc import Set
from urllib.parse import urlsplit

from attrs import frozen

from oko.io.keeper.port_lease import PortListener
from oko.service.sign_in.tickets import TicketStore


@frozen(eq=False)
class Endpoint:
    listener: PortListener
    origin: str  # the one at which a device signs in
    is_public: bool
    allowed_hosts: Set[str]
    allowed_origins: Set[str]
    tickets: TicketStore

    @property
    def websocket_origin(self) -> str:
        return self.origin.replace("http", "ws", 1)


def build_local_endpoint(listener: PortListener) -> Endpoint:
    hosts = _list_loopback_hosts(listener.port)
    origins = {f"http://{host}" for host in hosts}
    tickets = TicketStore(is_rate_limited=False)
    return Endpoint(listener, f"http://127.0.0.1:{listener.port}", False, hosts, origins, tickets)


def build_public_endpoint(listener: PortListener, origin: str) -> Endpoint:
    """A proxy passes the Host on, drops its port, or replaces it with the address of its upstream."""
    parts = urlsplit(origin)
    host_name = parts.netloc.removesuffix(f":{parts.port}")
    hosts = {host_name, f"{host_name}:{parts.port or 443}", *_list_loopback_hosts(listener.port)}
    return Endpoint(listener, origin, True, hosts, {origin}, TicketStore(is_rate_limited=True))


def _list_loopback_hosts(port: int) -> set[str]:
    return {f"127.0.0.1:{port}", f"localhost:{port}"}
