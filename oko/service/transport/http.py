"""Requests to a web port: the dashboard's files, which hold no data, its sign-in, and the feed."""

import json
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http import HTTPStatus
from urllib.parse import urlencode

import trio
from attrs import frozen
lazy from trio_websocket import WebSocketConnection

from oko.core.devices import Device, derive_device_name
from oko.core.limits import MAX_FEED_CLIENTS
from oko.io.rpc import http
from oko.io.rpc.authentication import is_another_user
from oko.io.rpc.http import HttpRejectedError, HttpRequest
from oko.io.rpc.static_assets import build_security_headers, load_assets
from oko.service.sign_in.endpoints import Endpoint
from oko.service.sign_in.feed_access import FeedAccess
from oko.service.sign_in.ports import WebPorts
from oko.service.sign_in.tickets import RateLimitError
from oko.service.transport.feed import FeedBroadcaster
lazy from oko.service.transport import websocket  # its imports would be a tenth of a restart

_DASHBOARD_SUBPROTOCOL = "oko.page"
_HANDSHAKE_LIST_HEADERS = ("connection", "sec-websocket-protocol", "sec-websocket-extensions")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_UNAUTHORIZED_MESSAGE = (
    "the token is missing or wrong, or is from before a restart; `oko dashboard` opens the page, and "
    "`oko status --json` has the feed's URL"
)

type ConnectionFactory = Callable[[WebSocketConnection, FeedAccess], websocket.FeedConnection]
type Content = tuple[bytes, dict[str, str]]  # a body and its headers


def encode_refusal(cause: str) -> bytes:
    return HttpRejectedError(HTTPStatus.SERVICE_UNAVAILABLE, cause).response


@frozen
class HttpHandler:
    _ports: WebPorts
    _broadcaster: FeedBroadcaster
    _build_connection: ConnectionFactory

    async def serve_connection(self, endpoint: Endpoint, stream: trio.SocketStream) -> None:
        try:
            while request := await http.read_request_head(stream):
                if endpoint not in self._ports.endpoints:  # `publicUrl` has changed
                    return
                _check_request(endpoint, request)
                if request.path == "/feed":
                    await self._serve_feed(endpoint, request, stream)
                    return
                if request.method == "POST":
                    body, headers = _encode_json(await self._sign_in_device(endpoint, request, stream))
                else:
                    body, headers = self._get_content(endpoint, request)
                headers = headers | build_security_headers(endpoint.websocket_origin)
                headers["connection"] = "keep-alive" if request.is_keep_alive else "close"
                head = http.build_response_head(HTTPStatus.OK, body, headers)
                response = head if request.method == "HEAD" else head + body
                if not (await http.send_response(stream, response) and request.is_keep_alive):
                    return
        except HttpRejectedError as rejection:
            await http.send_response(stream, rejection.response)

    def _get_content(self, endpoint: Endpoint, request: HttpRequest) -> Content:
        if request.path == "/":
            return load_assets().render_index()
        if request.path == "/proof":
            device_id, nonce = request.query.get("device", ""), request.query.get("nonce", "")
            return _encode_json({"proof": self._ports.devices.find_proof(endpoint, device_id, nonce)})
        if asset := load_assets().get_file(request.path):
            return asset
        raise HttpRejectedError(HTTPStatus.NOT_FOUND, "the dashboard is at /, and the websocket at /feed")

    async def _sign_in_device(
        self, endpoint: Endpoint, request: HttpRequest, stream: trio.SocketStream
    ) -> dict[str, str]:
        """A script does this, and not the link's GET, so that a link preview consumes no ticket."""
        if not (endpoint.is_public or await _is_own_user(stream)):
            raise HttpRejectedError(HTTPStatus.FORBIDDEN, "only the user who runs Oko may sign in here")
        is_read_only = self._redeem_ticket(endpoint, request.get_header("oko-ticket"))
        devices, secret = self._ports.devices, request.get_header("oko-secret")
        device = devices.find_device(endpoint, [secret])
        if not device or device.read_only != is_read_only:
            if device:
                devices.revoke_devices([device.id])
            name = derive_device_name(request.get_header("user-agent"))
            device, secret = devices.add_device(endpoint, name, is_read_only=is_read_only)
        return {"id": device.id, "secret": secret}

    def _redeem_ticket(self, endpoint: Endpoint, code: str) -> bool:
        """Returns whether `code`, a ticket or the token, grants only reads."""
        if self._ports.has_token(endpoint, [code]):
            return False
        try:
            ticket = endpoint.tickets.redeem_ticket(code)
        except RateLimitError as error:
            raise HttpRejectedError(HTTPStatus.TOO_MANY_REQUESTS, str(error)) from error
        if ticket is None:
            raise HttpRejectedError(HTTPStatus.FORBIDDEN, "this link has been used, or has expired")
        return ticket.is_read_only

    async def _serve_feed(self, endpoint: Endpoint, request: HttpRequest, stream: trio.SocketStream) -> None:
        """A browser sends its secret as a subprotocol, since it logs a failed websocket's URL."""
        devices = self._ports.devices
        device = devices.find_device(endpoint, request.protocols)
        if not (
            device or self._ports.has_token(endpoint, [request.query.get("token", ""), *request.protocols])
        ):
            raise HttpRejectedError(HTTPStatus.UNAUTHORIZED, _UNAUTHORIZED_MESSAGE)
        self._check_handshake(request)
        protocol = next((name for name in (_DASHBOARD_SUBPROTOCOL, "oko") if name in request.protocols), None)
        with ExitStack() as stack:
            if device:  # with no checkpoint since its lookup, so that no revocation is missed
                stack.enter_context(devices.track_connection(device.id, lambda: _disconnect_peer(stream)))
            async with websocket.accept_websocket(stream, request, protocol) as peer:
                if peer:
                    initial_frames = [_encode_device_frame(device)] if device else []
                    connection = self._build_connection(peer, FeedAccess(devices, device))
                    await connection.serve_client(initial_frames, request.query.get("brief") == "1")

    def _check_handshake(self, request: HttpRequest) -> None:
        if "websocket" not in map(str.lower, request.get_header_values("upgrade")):
            raise HttpRejectedError(HTTPStatus.UPGRADE_REQUIRED, "/feed is a websocket")
        if not all(
            value.isascii() for name in _HANDSHAKE_LIST_HEADERS for value in request.get_header_values(name)
        ):
            raise HttpRejectedError(HTTPStatus.BAD_REQUEST, "the websocket handshake headers must be ASCII")
        if self._broadcaster.events.subscriber_count >= MAX_FEED_CLIENTS:
            raise HttpRejectedError(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the feed is at its limit of {MAX_FEED_CLIENTS} clients"
            )


def _check_request(endpoint: Endpoint, request: HttpRequest) -> None:
    if not endpoint.is_public and any(map(request.get_header_values, _PROXY_HEADERS)):
        raise HttpRejectedError(
            HTTPStatus.FORBIDDEN, "this port is not for a proxy; set publicUrl, and forward to publicPort"
        )
    request.check_host_and_origin(endpoint.allowed_hosts, endpoint.allowed_origins)
    if request.method not in (("POST",) if request.path == "/sign-in" else ("GET", "HEAD")):
        raise HttpRejectedError(HTTPStatus.METHOD_NOT_ALLOWED, "methods are called on the websocket at /feed")
    if request.get_header("service-worker"):
        # Oko registers none, so this is the update check of one that another program left at this origin.
        raise HttpRejectedError(
            HTTPStatus.GONE, "the dashboard has no service worker", {"clear-site-data": '"storage"'}
        )
    is_localhost = request.get_header("host").lower().startswith("localhost:")
    if request.path == "/" and is_localhost and not endpoint.is_public:
        # `localhost` also resolves to ::1, where another user can bind this port.
        location = f"{endpoint.origin}/?{urlencode(request.query)}".removesuffix("?")
        raise HttpRejectedError(
            HTTPStatus.TEMPORARY_REDIRECT, f"the dashboard is at {endpoint.origin}", {"location": location}
        )


def _encode_json(body: object) -> Content:
    return json.dumps(body).encode(), {"content-type": "application/json"}


def _encode_device_frame(device: Device) -> str:
    return json.dumps({"type": "device", "readOnly": device.read_only, "build": load_assets().build_id})


def _disconnect_peer(stream: trio.SocketStream) -> None:
    """Unlike a cancellation, this lets the requests that have begun run to completion."""
    with suppress(OSError):
        stream.socket.shutdown(socket.SHUT_RDWR)


async def _is_own_user(stream: trio.SocketStream) -> bool:
    try:
        port, peer_port = stream.socket.getsockname()[1], stream.socket.getpeername()[1]
    except OSError:  # the peer has disconnected
        return False
    return not await trio.to_thread.run_sync(is_another_user, port, peer_port)
