"""Builds both ends of the links between machines. A service with no host and no link builds none of it."""

from functools import partial

from oko.actors.hosts.screens import RemoteScreens
from oko.actors.hosts.table import HostTable
from oko.actors.runtime import ActorGroup
from oko.actors.teams.table import TeamTable
from oko.core.delivery.records import SendPlan
from oko.service.handlers.initial_message import InitialMessageSender
from oko.service.handlers.roles import RolesHandlers
from oko.service.handlers.send import SendHandlers
from oko.service.hosts.acts import ActForwarder
from oko.service.hosts.journal import RequestJournal
from oko.service.hosts.link_server import LinkServer
from oko.service.hosts.questions import RemoteAsker
from oko.service.hosts.router import HostRouter
from oko.service.hosts.sends import RemoteSender
from oko.service.hosts.team_router import TeamRouter
from oko.service.hosts.team_sends import TeamSend
from oko.service.hosts.team_server import TeamServer
from oko.service.hosts.team_starts import ExecutorStarter
from oko.service.resolver import SessionResolver
from oko.service.router import RequestRouter
from oko.service.transport.local_terminal import open_local_terminal
from oko.service.transport.terminal_streams import TerminalStreams
from oko.service.wiring.actors import ActorWiring


class HostWiring:
    def __init__(
        self,
        actors: ActorWiring,
        resolver: SessionResolver,
        request_router: RequestRouter,
        roles_handlers: RolesHandlers,
        send_handlers: SendHandlers,
        initial_message: InitialMessageSender,
    ) -> None:
        self._actors = actors
        self._resolver = resolver
        self._request_router = request_router
        self._journal = RequestJournal(actors.store)
        self.table = HostTable(actors.supervisor, actors.home, actors.host_state, actors.store)
        self.screens = RemoteScreens(self.table)
        fleet, store, role_register = actors.fleet, actors.store, actors.role_register
        self.teams = TeamTable(
            ActorGroup(actors.supervisor, "team"),
            actors.home,
            fleet,
            store,
            self.table,
            role_register,
            actors.policy,
            actors.dispatcher,
            actors.send_work_reports,
        )
        starter = ExecutorStarter(
            actors.home,
            fleet,
            resolver,
            role_register,
            self.table,
            self.teams,
            roles_handlers,
            send_handlers,
            initial_message,
        )
        team_router = TeamRouter(
            fleet, store, resolver, self.table, self.teams, send_handlers, actors.send_validator, starter
        )
        self._sender = sender = RemoteSender(self.table, store)
        acts, asker = ActForwarder(self.table, store, sender), RemoteAsker(self.table, store, sender)
        self.router = HostRouter(actors.home, store, self.table, sender, acts, asker, team_router)

    def create_team_send(self, plan: SendPlan) -> TeamSend:
        return TeamSend(self._actors.fleet, self._actors.store, self.table, self._sender, plan)

    def build_link_server(self, relay_env: dict[str, str]) -> LinkServer:
        actors = self._actors
        team_server = TeamServer(
            actors.home,
            actors.fleet,
            actors.store,
            self._resolver,
            actors.role_register,
            actors.policy,
            actors.dispatcher,
        )
        return LinkServer(
            actors.home,
            actors.fleet,
            self._resolver,
            self._request_router,
            self._journal,
            team_server,
            TerminalStreams(partial(open_local_terminal, actors.home, actors.fleet, self._resolver)),
            relay_env,
        )
