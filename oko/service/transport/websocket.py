"""One feed client: a snapshot, then events; and every operation, with subscriptions added."""

import time
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import trio
from attrs import Factory, define, field
from trio_websocket import ConnectionClosed, WebSocketConnection, wrap_server_stream

from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.terminal import Terminal
from oko.actors.transcripts import Transcripts
from oko.api import OPERATIONS
from oko.api.feed import (
    FEED_OPERATIONS,
    PING,
    SUBSCRIBE,
    TERMINAL_OPERATIONS,
    PingResponse,
    Subscription,
    SubscriptionKind,
)
from oko.api.operation import AnyOperation
from oko.core.errors import Refusal
from oko.core.limits import MAX_FEED_BACKLOG, MAX_REQUEST_BYTES, MAX_SUBSCRIPTIONS
from oko.core.times import format_time
from oko.io.rpc.http import HttpRequest, ReplayStream
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts
from oko.io.terminal.screen import TerminalScreen
from oko.io.transcripts.message_stream import attribute_senders
from oko.service.context import ReplyRollbacks
from oko.service.resolver import SessionResolver
from oko.service.router import RequestRouter, decode_request
from oko.service.sign_in.feed_access import FeedAccess
from oko.service.transport.feed import FeedActor, FeedBroadcaster
from oko.service.transport.rpc import RpcConnection
from oko.service.transport.terminal_streams import TerminalStreams
lazy from oko.actors.hosts.screens import RemoteScreens

_SCREEN_INTERVAL_SECONDS = 0.05
_ABNORMAL_CLOSURE = 1006  # RFC 6455: the connection ended with no close frame


@asynccontextmanager
async def accept_websocket(
    stream: trio.abc.Stream, request: HttpRequest, protocol: str | None
) -> AsyncIterator[WebSocketConnection | None]:
    """None if the handshake fails."""
    socket, handshake_scope = None, trio.move_on_after(Timeouts.network)
    # The library rejects an invalid handshake and closes the stream, but then waits for a valid one.
    replay_stream = ReplayStream(stream, request.consumed_bytes, on_close=handshake_scope.cancel)
    async with trio.open_nursery() as nursery:
        with handshake_scope, suppress(ConnectionClosed):
            upgrade_request = await wrap_server_stream(
                nursery, replay_stream, max_message_size=MAX_REQUEST_BYTES
            )
            socket = await upgrade_request.accept(subprotocol=protocol)
        yield socket
        nursery.cancel_scope.cancel()


@define(eq=False)
class FeedConnection:
    _socket: WebSocketConnection
    _access: FeedAccess
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _terminals: TerminalDirectory
    _resolver: SessionResolver
    _router: RequestRouter
    _broadcaster: FeedBroadcaster
    _feed: Ref[FeedActor]
    _get_remote_screens: Callable[[], RemoteScreens]
    _terminal_streams: TerminalStreams
    _rollbacks: ReplyRollbacks = Factory(ReplyRollbacks)
    _subscriptions: dict[tuple[str, SubscriptionKind], trio.CancelScope] = Factory(dict)
    _subscription_lock: trio.Lock = Factory(trio.Lock)  # orders a subscribe after an earlier unsubscribe
    _receive_scope: trio.CancelScope = Factory(trio.CancelScope)
    _is_dropped: bool = False
    _request_count: int = 0
    _nursery: trio.Nursery = field(init=False)

    async def serve_client(self, initial_frames: Iterable[str], is_brief: bool) -> None:
        operations = ChainMap(FEED_OPERATIONS, OPERATIONS)  # type: ignore[arg-type]
        for frame in initial_frames:
            await self._send(frame)
        if self._is_dropped:
            return
        async with self._terminal_streams.serve_streams(), trio.open_nursery() as self._nursery:
            await self._nursery.start(self._send_events, is_brief)
            if self._access.caller.device:
                self._nursery.start_soon(self._monitor_liveness)
            connection = RpcConnection(operations, self._route_request, self._send)
            await connection.serve_requests(self._receive_requests())
            if self._is_dropped or (self._socket.closed and self._socket.closed.code == _ABNORMAL_CLOSURE):
                self._rollbacks.run_callbacks()
            self._nursery.cancel_scope.cancel()
        self._feed.tell(FeedActor.update_relay)

    async def _route_request(self, operation: AnyOperation, params: object) -> object:
        self._access.check_operation(operation, params)
        if operation.name not in FEED_OPERATIONS:
            return await self._router.route_request(
                operation, params, self._access.caller, rollbacks=self._rollbacks
            )
        request = decode_request(operation, params)
        if operation is PING:
            return PingResponse(format_time(time.time()))
        if operation.name in TERMINAL_OPERATIONS:
            return await self._terminal_streams.handle_request(operation, request)
        return await (self._subscribe_to_topic if operation is SUBSCRIBE else self._unsubscribe_from_topic)(
            request
        )

    async def _receive_requests(self) -> AsyncIterator[bytes | str]:
        with suppress(ConnectionClosed):
            while not self._is_dropped:
                with self._receive_scope:
                    request = await self._socket.get_message()
                if self._is_dropped:
                    return
                self._receive_scope = trio.CancelScope()
                self._request_count += 1
                yield request

    async def _monitor_liveness(self) -> None:
        """Drops a half-open connection, which a suspended phone leaves at the proxy.

        A browser answers a ping even for a throttled page. On a slow link, the ping may be queued behind
        large frames, so a request counts as an answer too.
        """
        while not self._is_dropped:
            await trio.sleep(Timeouts.liveness)
            request_count = self._request_count
            with trio.move_on_after(Timeouts.liveness) as timeout_scope, suppress(ConnectionClosed):
                await self._socket.ping()
            if timeout_scope.cancelled_caught and request_count == self._request_count:
                self._drop_client()

    async def _send(self, frame: bytes | str) -> None:
        """A client that does not read is dropped. Its requests still run to completion."""
        if not self._is_dropped:
            with trio.move_on_after(Timeouts.network), suppress(ConnectionClosed):
                await self._socket.send_message(frame if isinstance(frame, str) else frame.decode())
                return
            self._drop_client()
        await trio.lowlevel.checkpoint()

    def _drop_client(self) -> None:
        self._is_dropped = True
        self._receive_scope.cancel()

    async def _send_events(self, is_brief: bool, task_status: trio.TaskStatus[None]) -> None:
        """A client that falls too far behind starts again from a snapshot."""
        has_started = False
        while not self._is_dropped:
            with self._broadcaster.events.subscribe(
                backlog=MAX_FEED_BACKLOG, event_filter=lambda event: not (is_brief and event.is_detail)
            ) as events:
                await self._feed.ask(FeedActor.update_relay)
                with suppress(trio.WouldBlock, trio.EndOfChannel):
                    while events.receive_nowait():  # the snapshot includes these changes
                        pass
                await self._send(self._broadcaster.encode_snapshot(self._fleet))
                if not has_started:
                    has_started = True
                    task_status.started()
                async for event in events:
                    await self._send(event.frame)

    async def _subscribe_to_topic(self, request: Subscription) -> Subscription:
        async with self._subscription_lock:
            key = await self._resolve_subscription_key(request)
            if (key, request.to) not in self._subscriptions:
                if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
                    raise Refusal(
                        f"a client has at most {MAX_SUBSCRIPTIONS:,} subscriptions; unsubscribe from some"
                    )
                scope = self._subscriptions[key, request.to] = trio.CancelScope()
                if request.to is SubscriptionKind.MESSAGES:
                    await self._nursery.start(self._send_messages, key, scope)
                elif self._broadcaster.hosts.get_host(key):
                    self._nursery.start_soon(self._send_remote_screens, key, request.to, scope)
                else:
                    self._nursery.start_soon(self._send_screens, key, request.to, scope)
        return Subscription(key, request.to)

    async def _unsubscribe_from_topic(self, request: Subscription) -> Subscription:
        async with self._subscription_lock:
            key = await self._resolve_subscription_key(request)
            if scope := self._subscriptions.pop((key, request.to), None):
                scope.cancel()
        return Subscription(key, request.to)

    async def _resolve_subscription_key(self, request: Subscription) -> str:
        if self._broadcaster.hosts.get_host(request.id):
            if request.to is SubscriptionKind.MESSAGES:
                raise Refusal("a host's messages are not streamed; call sessions.page at each `agent` event")
            is_subscribed = (request.id, request.to) in self._subscriptions
            return request.id if is_subscribed else self._get_remote_screens().resolve_terminal(request.id)
        if request.to is SubscriptionKind.MESSAGES:
            return await self._resolver.resolve_transcript_session(
                request.id, "has no messages of it", read_only=True
            )
        return (await self._resolver.resolve_running_terminal(request.id, read_only=True))[0]

    async def _send_messages(
        self, session: str, scope: trio.CancelScope, task_status: trio.TaskStatus[None]
    ) -> None:
        subscribe = self._transcripts.append_topic.subscribe
        with (
            scope,
            subscribe(
                backlog=MAX_FEED_BACKLOG, event_filter=lambda event: event.session == session
            ) as entry_channel,
        ):
            task_status.started()
            async for appended_entries in entry_channel:
                entries = appended_entries.entries
                if any(entry.number for entry in entries):
                    entries = await trio.to_thread.run_sync(attribute_senders, self._home, session, entries)
                body: dict[str, object] = {"session": session, "messages": entries}
                await self._send(self._broadcaster.encode_frame("messages", body))
            self._drop_client()  # it missed messages, and only a reconnection can signal that

    async def _send_screens(self, terminal: str, kind: SubscriptionKind, scope: trio.CancelScope) -> None:
        render_screen = (
            TerminalScreen.get_text if kind is SubscriptionKind.SCREEN else TerminalScreen.render_styled_text
        )
        previous_screen = None
        with scope:
            while actor := self._terminals.actors.get(terminal):
                with suppress(Refusal):  # its actor is restarting, or was released
                    screen = await actor.ask(Terminal.wait_for_screen_change, previous_screen, render_screen)
                    if screen != previous_screen:
                        body = {"terminal": terminal, "screen": screen}
                        await self._send(self._broadcaster.encode_frame(kind, body))
                    previous_screen = screen
                await trio.sleep(_SCREEN_INTERVAL_SECONDS)
            self._subscriptions.pop((terminal, kind), None)

    async def _send_remote_screens(
        self, terminal: str, kind: SubscriptionKind, scope: trio.CancelScope
    ) -> None:
        async def send_screen(screen: object) -> None:
            await self._send(self._broadcaster.encode_frame(kind, {"terminal": terminal, "screen": screen}))

        with scope:
            is_styled = kind is SubscriptionKind.STYLED
            await self._get_remote_screens().stream_screens(terminal, is_styled, send_screen)
            self._subscriptions.pop((terminal, kind), None)
