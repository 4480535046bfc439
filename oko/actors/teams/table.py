"""A team actor for each stored host."""

from collections.abc import Awaitable, Callable

from attrs import frozen

from oko.actors.attention.policy import Policy
from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.hosts.table import HostTable
from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import ActorGroup, Ref
from oko.actors.state.fleet import FleetState
from oko.actors.teams.receiver import TeamReceiver
from oko.actors.teams.roles import RemoteRoles
from oko.actors.teams.synchronizer import TeamSynchronizer
from oko.io.system.home import Home


@frozen
class TeamTable:
    _actors: ActorGroup[TeamSynchronizer]
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _hosts: HostTable
    _role_register: Ref[RoleRegister]
    _policy: Ref[Policy]
    _dispatcher: Dispatcher
    _send_reports: Callable[[], Awaitable[None]]

    def get_actor(self, host: str) -> Ref[TeamSynchronizer]:
        """Starts it on first use."""
        fleet, name = self._fleet, self._hosts.get_entry(host).name
        return self._actors.ensure_actor(
            name, TeamSynchronizer, fleet, self._store, self._hosts, self._policy, self._build_components
        )

    def start_actors(self) -> None:
        for host in self._hosts.entries:
            self.get_actor(host)

    async def remove_host(self, host: str) -> None:
        """Also releases the roles and the open work of its executors."""
        actor, name = self.get_actor(host), self._hosts.get_entry(host).name
        await self._hosts.remove_host(name)
        try:
            await actor.ask(TeamSynchronizer.release_all)
        finally:
            self._actors.stop_actor(name)
            self._fleet.hosts.team_signs.remove_key(name)

    def _build_components(self, host: str) -> tuple[RemoteRoles, TeamReceiver]:
        fleet, store = self._fleet, self._store
        return (
            RemoteRoles(host, fleet, store, self._role_register),
            TeamReceiver(host, self._home, fleet, store, self._dispatcher, self._send_reports),
        )
