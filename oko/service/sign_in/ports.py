"""Opens the web ports, or takes them over from the keeper, and keeps the public one as configured."""

import hmac
import os
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress

import trio

from oko.core.errors import Refusal
from oko.io.keeper.port_lease import PortLease, PortListener
from oko.io.rpc.authentication import generate_secret
from oko.io.storage.config import load_config
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home
from oko.service.sign_in.devices import DeviceRegistry
from oko.service.sign_in.endpoints import Endpoint, build_local_endpoint, build_public_endpoint

_LOCAL_PORT_NAME, _PUBLIC_PORT_NAME = "local", "public"

# Accepts an endpoint's connections on the socket. Cancelling the returned scope closes that socket.
type EndpointServer = Callable[[Endpoint, socket.socket], trio.CancelScope]
type PortHoldRequest = Callable[[str, PortListener | None], None]


class WebPorts:
    """Raises Refusal if the local port cannot be bound. A failure of the public one is `public_problem`."""

    def __init__(self, home: Home, requested_port: int | None) -> None:
        self._home = home
        self._lease = PortLease(home)
        self._public_listener = self._lease.listeners.get(_PUBLIC_PORT_NAME)
        self._public_scope = trio.CancelScope()
        self._config_signature: object = None
        self._serve_endpoint: EndpointServer
        self._hold_port: PortHoldRequest
        self.token = generate_secret()  # for programs, and for this run only
        revision = max((held_port.revision for held_port in self._lease.listeners.values()), default=0)
        self.devices = DeviceRegistry(home, revision, self._hold_local_port)
        self.local = build_local_endpoint(self._open_local_listener(requested_port))
        self.public: Endpoint | None = None
        self.public_problem: str | None = None
        with suppress(OSError):
            os.unlink(home.get_path("feed.json"))  # release 0.1.0 stored its key there

    @property
    def endpoints(self) -> list[Endpoint]:
        return [self.local, self.public] if self.public else [self.local]

    @property
    def feed_url(self) -> str:
        return f"{self.local.websocket_origin}/feed?token={self.token}"

    @property
    def dashboard_url(self) -> str:
        return f"{self.local.origin}/?token={self.token}"

    def has_token(self, endpoint: Endpoint, candidates: Iterable[str]) -> bool:
        """The token is never valid through the proxy."""
        return not endpoint.is_public and any(
            hmac.compare_digest(candidate.encode(errors="replace"), self.token.encode())
            for candidate in candidates
        )

    def start_serving(self, serve_endpoint: EndpointServer, hold_port: PortHoldRequest) -> None:
        self._serve_endpoint, self._hold_port = serve_endpoint, hold_port
        self._hold_local_port()
        hold_port(_PUBLIC_PORT_NAME, self._public_listener)
        serve_endpoint(self.local, self.local.listener.listener.dup())
        self.apply_config()

    def apply_config(self) -> None:
        """Follows `publicUrl` and `publicPort`. While the file cannot be read, nothing changes."""
        signature = read_file_signature(self._home.get_path("config.toml"))
        if signature == self._config_signature and not self.public_problem:
            return
        try:
            config = load_config(self._home)
        except Refusal:
            return
        self._config_signature, self.public_problem = signature, None
        try:
            self._set_public_port(config.public_port if config.public_url else None)
            self._set_public_origin(config.public_origin)
        except OSError as error:
            self.public_problem = (
                f"port {config.public_port} of 127.0.0.1 cannot be used: {error}; another program may "
                "answer at publicUrl, so stop your proxy, or set another publicPort and forward to that"
            )
        self.devices.revoke_invalid_devices(self.endpoints)

    def _hold_local_port(self) -> None:
        self._hold_port(_LOCAL_PORT_NAME, self.local.listener._replace(revision=self.devices.revision))

    def _set_public_port(self, port: int | None) -> None:
        if self._public_listener and self._public_listener.port != port:
            self._set_public_origin(None)
            self._hold_port(_PUBLIC_PORT_NAME, None)
            self._public_listener.listener.close()
            self._public_listener = None
        if port and not self._public_listener:
            self._public_listener = PortListener.bind_port(port)
            self._hold_port(_PUBLIC_PORT_NAME, self._public_listener)

    def _set_public_origin(self, origin: str | None) -> None:
        if self.public and self.public.origin != origin:
            self._public_scope.cancel()
            self.public.tickets.revoke_tickets()
            self.public = None
        if origin and self._public_listener and not self.public:
            endpoint = build_public_endpoint(self._public_listener, origin)
            self._public_scope = self._serve_endpoint(endpoint, endpoint.listener.listener.dup())
            self.public = endpoint

    def _open_local_listener(self, requested_port: int | None) -> PortListener:
        if held_listener := self._lease.listeners.get(_LOCAL_PORT_NAME):
            if not requested_port or requested_port == held_listener.port:
                return held_listener
            held_listener.listener.close()
        try:
            return PortListener.bind_port(requested_port or 0)
        except OSError as error:
            hint = "; choose another, or omit --port" if requested_port else ""
            raise Refusal(f"port {requested_port or 0} of 127.0.0.1 cannot be used: {error}{hint}") from error
