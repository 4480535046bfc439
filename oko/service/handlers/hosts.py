"""Handlers that add, list, connect and remove hosts."""

from attrs import evolve, frozen

from oko.actors.hosts.table import HostTable
from oko.actors.state.hosts import HostStatus, select_host_values
from oko.actors.teams.table import TeamTable
from oko.api.hosts import AddHostRequest, HostNameRequest, Hosts, HostView, ListHostsResponse
from oko.api.operation import NoParameters
from oko.core.errors import Refusal
from oko.core.hosts.addresses import normalize_host_name, validate_login
from oko.core.terminals import AgentState
from oko.io.hosts.files import HostEntry
from oko.service.context import RequestContext
from oko.service.registry import handles


@frozen
class HostsHandlers:
    _table: HostTable
    _teams: TeamTable

    @handles(Hosts.add)
    async def add_host(self, context: RequestContext, request: AddHostRequest) -> HostView:
        """It never prompts. The command logs in first, and this reuses that connection."""
        name = normalize_host_name(request.name)
        destination = request.name if request.destination is None else request.destination
        validate_login(destination, request.command)
        await self._table.add_host(HostEntry(name=name, destination=destination, command=request.command))
        return self._build_view(name)

    @handles(Hosts.list)
    async def list_hosts(self, context: RequestContext, request: NoParameters) -> ListHostsResponse:
        self._table.load_hosts()
        await self._table.wait_for_startup()
        return ListHostsResponse(list(map(self._build_view, sorted(self._table.entries))))

    @handles(Hosts.connect)
    async def connect_host(self, context: RequestContext, request: HostNameRequest) -> HostView:
        await self._table.reconnect_host(request.name)
        if not (view := self._build_view(request.name)).connected:
            raise Refusal(f"{view.name} is not connected: {view.cause}")
        return view

    @handles(Hosts.remove)
    async def remove_host(self, context: RequestContext, request: HostNameRequest) -> HostView:
        self._table.load_hosts()
        view = self._build_view(request.name)
        await self._teams.remove_host(request.name)
        return evolve(view, connected=False, cause="it was removed", version=None)

    def _build_view(self, name: str) -> HostView:
        entry, state = self._table.get_entry(name), self._table.state
        status = state.statuses.get(entry.name, HostStatus())
        agents = select_host_values(state.agents, entry.name).values()
        return HostView(
            name=entry.name,
            destination=entry.destination,
            command=entry.command,
            connected=status.is_connected,
            cause=status.cause,
            version=status.version,
            agents=sum(agent.row.agent.state is not AgentState.ENDED for agent in agents),
        )
