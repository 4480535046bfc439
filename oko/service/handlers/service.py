"""Handlers about the service itself."""

import trio
from attrs import asdict, frozen

from oko import __version__
from oko.actors.runtime import Supervisor
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.broker import TerminalTable
from oko.api.operation import NoParameters
from oko.api.service import (
    ActorStatus,
    DashboardLinks,
    EndAgentsResponse,
    ProcessReference,
    PublicEndpointStatus,
    Service,
    ServiceStatus,
    StopServiceResponse,
)
from oko.core.callers import Caller
from oko.core.errors import Forbidden, Refusal
from oko.core.inbox.push import PushStatus
from oko.core.terminals import ExitReason, TerminalStatus
from oko.io.ledger.address import read_configured_url
from oko.io.push.sender import PushSender
from oko.io.storage.config import Config
from oko.io.system.files import is_locked
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.handlers.terminals import TerminalsHandlers
from oko.service.lifecycle import Lifecycle
from oko.service.registry import handles

_KEEPER_TIMEOUT_SECONDS = 12.0  # the broker's restarts are up to 10 s apart


@frozen
class ServiceHandlers:
    _home: Home
    _config: Config
    _supervisor: Supervisor
    _fleet: FleetState
    _lifecycle: Lifecycle
    _terminal_table: TerminalTable
    _terminals_handlers: TerminalsHandlers
    _push_sender: PushSender

    @handles(Service.status)
    async def get_status(self, context: RequestContext, request: NoParameters) -> ServiceStatus:
        if (pid := self._lifecycle.service_pid) is None:
            if is_locked(self._home.get_path("service.lock")):
                raise Refusal("the service is starting or stopping, and does not answer; retry shortly")
            running_count = len(self._fleet.list_running_terminals())
            suffix = f" ({running_count} agents keep running without it)" if running_count else ""
            raise Refusal(f"no Oko service is running{suffix}; `oko up` starts it")
        ports = self._lifecycle.ports if _may_see_token(context.caller) else None
        return ServiceStatus(
            version=__version__,
            service=ProcessReference(pid),
            keeper=ProcessReference(self._terminal_table.keeper_pid),
            socket=self._home.socket_path,
            dashboard=ports.dashboard_url if ports else None,
            feed=ports.feed_url if ports else None,
            shared_database=self._has_shared_database(),
            terminals=len(self._fleet.list_running_terminals()),
            actors=[ActorStatus(**asdict(actor)) for actor in self._supervisor.list_statistics()],
            push=self._get_push_status() if context.caller.is_operator else None,
            public=self._get_public_status() if context.caller.is_operator else None,
        )

    @handles(Service.dashboard)
    async def get_dashboard_links(self, context: RequestContext, request: NoParameters) -> DashboardLinks:
        if not _may_see_token(context.caller):
            raise Forbidden("a page may not call service.dashboard; run `oko dashboard`")
        local = (ports := self._lifecycle.require_ports()).local
        single_use_url = f"{local.origin}/?ticket={local.tickets.issue_ticket()}"
        return DashboardLinks(ports.dashboard_url, single_use_url, local.listener.port)

    @handles(Service.stop)
    async def stop_service(self, context: RequestContext, request: NoParameters) -> StopServiceResponse:
        with trio.move_on_after(_KEEPER_TIMEOUT_SECONDS):
            await self._lifecycle.wait_until_safe_to_stop()
        if not self._lifecycle.is_safe_to_stop():
            raise Refusal(
                "the service was not stopped, because that would end its agents: their keeper has died, "
                f"and no other has started ({self._home.get_path('logs', 'service.log')} has the cause). "
                "Run `oko down` from an installation that works, or `oko down --all` to end the agents"
            )
        self._lifecycle.stop_event.set()
        return StopServiceResponse(self._lifecycle.service_pid, len(self._fleet.list_running_terminals()))

    @handles(Service.may_stop)
    async def check_stop_access(self, context: RequestContext, request: NoParameters) -> NoParameters:
        """Refuses a session, for a command that would stop the service by other means."""
        return request

    @handles(Service.end_agents)
    async def end_agents(self, context: RequestContext, request: NoParameters) -> EndAgentsResponse:
        """Ends every agent. Roles and open work are preserved for when the sessions are resumed."""
        running_terminals = self._fleet.list_running_terminals()
        failures: list[str] = []

        async def end_terminal(terminal: TerminalStatus) -> None:
            try:
                target = ResolvedTarget.from_terminal(terminal)
                await self._terminals_handlers.end_agent(target, ExitReason.SHUT_DOWN)
            except Refusal as refusal:
                failures.append(str(refusal))

        async with trio.open_nursery() as nursery:
            for terminal in running_terminals:
                nursery.start_soon(end_terminal, terminal)
        if failures:
            raise Refusal("; ".join(failures))
        return EndAgentsResponse([terminal.launch.name for terminal in running_terminals])

    def _get_push_status(self) -> PushStatus | None:
        try:
            return self._push_sender.get_status()
        except Refusal as refusal:
            return PushStatus(0, problems=[f"no push is sent while {refusal}"])

    def _get_public_status(self) -> PublicEndpointStatus | None:
        if ports := self._lifecycle.ports:
            ports.apply_config()
            if ports.public:
                return PublicEndpointStatus(ports.public.origin, ports.public.listener.port, None)
            if ports.public_problem:
                return PublicEndpointStatus(None, None, ports.public_problem)
        return None

    def _has_shared_database(self) -> bool:
        try:
            return bool(read_configured_url(self._home))
        except Refusal:  # operations that need a corrupt configuration report it
            return bool(self._config.database_url)


def _may_see_token(caller: Caller) -> bool:
    """A device that had the token could outlast its revocation."""
    return caller.is_operator and caller.device is None
