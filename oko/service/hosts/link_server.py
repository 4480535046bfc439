"""Serves one link from another machine, as the operator or as a supervisor there. It forwards nothing."""

import hashlib
import os
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import trio
from attrs import Factory, define, field, fields_dict

from oko.actors.state.fleet import FleetState
from oko.actors.terminals.terminal import Terminal
from oko.api import OPERATIONS, host_link
from oko.api.feed import TERMINAL_OPERATIONS
from oko.api.host_link import LINK_OPERATIONS, DirectoryInfo, ForwardedCall, WatchScreenRequest
from oko.api.operation import AnyOperation, NoParameters, RouteEffect
from oko.core.errors import Refusal, UsageError
from oko.core.hosts.protocol import RequestError, RequestOutcome, RequestReport
from oko.core.hosts.teams import PEER_PARAMETER, PeerCall, PeerSend
from oko.core.limits import MAX_REQUESTS_IN_FLIGHT
from oko.io.hosts.frames import check_frame_limits
from oko.io.hosts.login_environment import read_login_environment
from oko.io.rpc.http import ReplayStream
from oko.io.storage.codec import encode, structure_untrusted
from oko.io.system.home import Home
from oko.io.terminal.screen import TerminalScreen
from oko.service.context import ReplyRollbacks
from oko.service.handlers.work_start import is_in_git_repository
from oko.service.hosts.journal import RequestJournal
from oko.service.hosts.row_publisher import RowPublisher
from oko.service.hosts.team_server import TeamServer
from oko.service.resolver import SessionResolver
from oko.service.router import RequestRouter
from oko.service.transport.rpc import RpcConnection, UnknownMethodError, describe_error
from oko.service.transport.terminal_streams import TerminalStreams
from oko.service.transport.unix_socket import LineStream

_IDLE_TIMEOUT_SECONDS = 300.0  # the other machine pings more often, unless it sleeps or is gone
_ENVELOPE_MARGIN = b"[" * 8 + b" " * 256  # stands for the frame around a result, in the check of its limits


@define(eq=False)
class LinkServer:
    _home: Home
    _fleet: FleetState
    _resolver: SessionResolver
    _router: RequestRouter
    _journal: RequestJournal
    _team_server: TeamServer
    _terminal_streams: TerminalStreams
    _relay_env: dict[str, str]
    _login_env: dict[str, str] | None = None
    _publisher: RowPublisher | None = None
    _read_scopes: dict[str, trio.CancelScope] = Factory(dict)
    _cancelled_keys: deque[str] = Factory(lambda: deque(maxlen=MAX_REQUESTS_IN_FLIGHT))
    # Of the latest waits, by read key. The other machine may have discarded a reply, or never received it.
    _rollbacks: deque[tuple[str, ReplyRollbacks]] = Factory(lambda: deque(maxlen=MAX_REQUESTS_IN_FLIGHT))
    _lines: LineStream = field(init=False)
    _act_nursery: trio.Nursery = field(init=False)
    _watch_nursery: trio.Nursery = field(init=False)

    async def serve_link(self, stream: trio.SocketStream, buffered_bytes: bytes) -> None:
        """Each act runs to completion, also after the link has closed."""
        self._lines = LineStream(ReplayStream(stream, buffered_bytes, on_close=lambda: None))
        connection = RpcConnection(
            {**LINK_OPERATIONS, **TERMINAL_OPERATIONS}, self._route_request, self._lines.send_reply
        )
        async with (
            trio.open_nursery() as self._act_nursery,
            self._terminal_streams.serve_streams(),
            trio.open_nursery() as self._watch_nursery,
        ):
            self._watch_nursery.start_soon(self._team_server.notify_on_changes, self._lines.send_reply)
            await connection.serve_requests(self._receive_requests(stream))
            self._watch_nursery.cancel_scope.cancel()
            for _, rollbacks in self._rollbacks:
                rollbacks.run_callbacks()

    async def _receive_requests(self, stream: trio.SocketStream) -> AsyncIterator[bytes]:
        requests = self._lines.receive_requests()
        while True:
            request = None
            with trio.move_on_after(_IDLE_TIMEOUT_SECONDS):
                request = await anext(requests, None)
            if request is None:
                with suppress(OSError):  # fails any write that is blocked
                    stream.socket.shutdown(trio.socket.SHUT_RDWR)
                return
            yield request

    async def _route_request(self, operation: AnyOperation, params: object) -> object:
        try:
            request = structure_untrusted(params, operation.request_type)
        except ValueError as error:
            raise UsageError(f"{operation.name} cannot take these parameters: {error}") from error
        if operation.name in TERMINAL_OPERATIONS:
            return await self._terminal_streams.handle_request(operation, request)
        if operation is host_link.ACT:
            return await self._execute_act(request)
        if operation is host_link.SYNC_TEAM:
            return await self._team_server.synchronize_teams(request)
        if operation is host_link.INSPECT_DIRECTORY:
            return DirectoryInfo(is_in_git_repository(self._resolve_directory(request.cwd)))
        if operation is host_link.SETTLE:
            return await self._journal.settle_key(request.key)
        if operation in (host_link.READ, host_link.WATCH_SCREEN):
            with self._open_read_scope(request.key):
                is_read = operation is host_link.READ
                return await (self._execute_read(request) if is_read else self._wait_for_screen(request))
            raise Refusal("the read was cancelled")
        if operation is host_link.CANCEL:
            self._cancelled_keys.append(request.key)  # its read may not have started yet
            self._read_scopes.get(request.key, trio.CancelScope()).cancel()
            dict(self._rollbacks).get(request.key, ReplyRollbacks()).run_callbacks()
        elif operation is host_link.WATCH_ROWS and self._publisher is None:
            # A service that the relay has just started must first read its transcripts.
            await self._router.route_locally(OPERATIONS["inbox.list"], {})
            self._publisher = RowPublisher(self._fleet, self._lines.send_reply)
            await self._watch_nursery.start(self._publisher.run)
        return NoParameters()

    @contextmanager
    def _open_read_scope(self, key: str) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._read_scopes[key] = scope
            if key in self._cancelled_keys:
                scope.cancel()
            try:
                yield
            finally:
                self._read_scopes.pop(key, None)

    async def _execute_read(self, call: ForwardedCall) -> RequestOutcome:
        return await self._execute_call(call, None)

    async def _execute_act(self, call: ForwardedCall) -> RequestReport:
        route = OPERATIONS[call.method].route if call.method in OPERATIONS else None
        is_send = call.method == host_link.DELIVER.name or (
            route is not None and route.effect is RouteEffect.SEND
        )
        execute = partial(self._execute_call, call, call.key)
        report = await self._act_nursery.start(
            partial(self._journal.execute_once, call.key, execute, is_send=is_send)
        )
        if isinstance(report, Refusal):
            raise report
        if self._publisher and not is_send:  # so that a listing after the reply shows the effect
            await self._publisher.flush_changes()
        assert isinstance(report, RequestReport)
        return report

    async def _execute_call(self, call: ForwardedCall, key: str | None) -> RequestOutcome:
        try:
            result = encode(await self._call_handler(call, key))
            try:
                check_frame_limits(_ENVELOPE_MARGIN + result)
            except ValueError as error:
                raise Refusal(f"the reply is too large for a link: {error}; ask for less") from error
            return RequestOutcome(result=msgspec.Raw(result))
        except Exception as error:
            return RequestOutcome(error=RequestError(*describe_error(call.method, error)))

    async def _call_handler(self, call: ForwardedCall, key: str | None) -> object:
        params = dict(call.params)
        if call.method == host_link.DELIVER.name:
            return await self._team_server.deliver_messages(structure_untrusted(params, PeerSend), key)
        if not ((operation := OPERATIONS.get(call.method)) and operation.route):
            raise UnknownMethodError(f"this service does not serve {call.method[:80]} to another machine")
        peer = structure_untrusted(params.pop(PEER_PARAMETER), PeerCall) if PEER_PARAMETER in params else None
        params = await self._complete_params(operation, params, is_act=key is not None)
        rollbacks = ReplyRollbacks()
        response = await self._router.route_locally(operation, params, key, peer, rollbacks)
        if call.key in self._cancelled_keys:
            rollbacks.run_callbacks()
        elif rollbacks.has_callbacks:
            self._rollbacks.append((call.key, rollbacks))
        return response

    async def _complete_params(
        self, operation: AnyOperation, params: dict[str, Any], *, is_act: bool
    ) -> dict[str, Any]:
        """Adds this machine's environment, and resolves `cwd` against its home directory."""
        if is_act and "env" in fields_dict(operation.request_type):
            if self._login_env is None:
                base_env = self._relay_env or dict(os.environ)
                self._login_env = await trio.to_thread.run_sync(read_login_environment, base_env)
            params["env"] = self._login_env
        if isinstance(cwd := params.get("cwd"), str):
            params["cwd"] = self._resolve_directory(cwd)
        return params

    def _resolve_directory(self, directory: str) -> str:
        return os.path.normpath(os.path.join(self._home.user_home, directory))

    async def _wait_for_screen(self, request: WatchScreenRequest) -> dict[str, object]:
        """Returns a `ScreenUpdate` as JSON, since a styled screen already has that form."""
        terminal, actor = await self._resolver.resolve_running_terminal(request.id, read_only=True)
        render_screen = TerminalScreen.render_styled_text if request.styled else TerminalScreen.get_text
        screen, digest = None, request.digest
        while digest == request.digest:
            screen = await actor.ask(Terminal.wait_for_screen_change, screen, render_screen)
            digest = hashlib.blake2b(msgspec.json.encode(screen), digest_size=8).hexdigest()
        return {"terminal": terminal, "digest": digest, "styled" if request.styled else "text": screen}
