"""The composition root: builds every object of one process, and passes each its dependencies.

This module starts the actors and builds the transports, on top of the handlers that `HandlerWiring` builds.
Imports and objects are lazy, so a restart or an in-process command loads only what its request uses.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

lazy from trio_websocket import WebSocketConnection

from oko.actors.registers import RoleRegister, WorkRegister
from oko.actors.runtime import Ref, open_supervisor
from oko.core.errors import Refusal
from oko.io.hosts.summaries import HOSTS_FILENAME, has_hosts_file
from oko.io.system.home import Home
from oko.service.wiring.handlers import HandlerWiring
lazy from oko.actors.delivery.dispatcher import RemoteSend
lazy from oko.core.delivery.records import SendPlan
lazy from oko.service.sign_in.feed_access import FeedAccess
lazy from oko.service.sign_in.ports import WebPorts
lazy from oko.service.transport.feed import FeedActor, FeedBroadcaster
lazy from oko.service.transport.http import HttpHandler
lazy from oko.service.transport.local_terminal import open_local_terminal
lazy from oko.service.transport.remote_terminal import open_remote_terminal
lazy from oko.service.transport.terminal_streams import TerminalSource, TerminalStreams
lazy from oko.service.transport.unix_socket import SocketHandler
lazy from oko.service.transport.websocket import FeedConnection


class Wiring(HandlerWiring):
    """The service's objects. `InProcessWiring` overrides those that differ in a command with no service."""

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Home) -> AsyncIterator[Wiring]:
        """A `Refusal` that the block raises propagates as itself, and not in an exception group."""
        refusal = None
        async with open_supervisor(runs_background_tasks=cls.runs_background_tasks) as supervisor:
            try:
                wiring = cls(supervisor, home)
                await wiring.role_register.ask(RoleRegister.wait_until_ready)
                await wiring.work_register.ask(WorkRegister.wait_until_ready)
                wiring.work.record_interrupted_starts()
                await wiring.load_terminals()
                wiring.load_hosts()
                yield wiring
            except Refusal as error:
                refusal = error
        if refusal:
            raise refusal

    def load_hosts(self) -> None:
        if self.runs_background_tasks and has_hosts_file(self.home):
            try:
                self.hosts.table.load_hosts()
                self.hosts.teams.start_actors()
            except Refusal as refusal:
                self.fleet.report_read_error(self.home.get_path(HOSTS_FILENAME), str(refusal))

    def create_remote_send(self, plan: SendPlan) -> RemoteSend:
        return self.hosts.create_team_send(plan)

    def start_background_actors(self) -> list[Ref[Any]]:
        return [*super().start_background_actors(), self.work.coordinator, *self.work.start_monitors()]

    # Transports

    def build_socket_handler(self) -> SocketHandler:
        return SocketHandler(self.home, self.fleet, self.transcripts.catalog, self.router)

    def build_http_handler(self, ports: WebPorts) -> HttpHandler:
        home, fleet, broadcaster = self.home, self.fleet, FeedBroadcaster(self.host_state)
        feed = self._spawn_actor("feed", FeedActor, fleet, broadcaster)

        def build_connection(socket: WebSocketConnection, access: FeedAccess) -> FeedConnection:
            return FeedConnection(
                socket,
                access,
                home,
                fleet,
                self.transcripts,
                self.terminals,
                self.resolver,
                self.router,
                broadcaster,
                feed,
                lambda: self.hosts.screens,
                TerminalStreams(self._open_terminal_source),
            )

        return HttpHandler(ports, broadcaster, build_connection)

    async def _open_terminal_source(self, raw_id: str) -> TerminalSource:
        if self.host_state.get_host(raw_id):
            return await open_remote_terminal(self.hosts.table, raw_id)
        return await open_local_terminal(self.home, self.fleet, self.resolver, raw_id)
