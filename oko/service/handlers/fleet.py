"""Handlers that show every machine which shares the ledger."""

from attrs import frozen

from oko.actors.attention.permissions import restrict_stored_ranking
from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.publisher import FleetPublisher
from oko.actors.runtime import Ref
from oko.api.fleet import Fleet, ListFleetAgentsRequest
from oko.api.ledger_scope import LedgerRequest
from oko.io.ledger.address import read_configured_url
from oko.io.ledger.fleet import FleetRecord, list_fleet_agents, read_fleet_ranking
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.handlers.ledger_scope import LedgerResolver
from oko.service.registry import handles_json


@frozen
class FleetHandlers:
    _home: Home
    _publisher: Ref[FleetPublisher] | None  # None if this process does not publish
    _ledger: LedgerClient
    _ledger_resolver: LedgerResolver

    @handles_json(Fleet.agents)
    async def list_agents(self, context: RequestContext, request: ListFleetAgentsRequest) -> FleetRecord:
        await self._publish_local_state(request)
        filters = {name: getattr(request, name) for name in ("hours", "harness", "role", "state", "cwd")}
        return await self._ledger.run_job(lambda ledger: list_fleet_agents(ledger, **filters))

    @handles_json(Fleet.attention)
    async def get_ranking(self, context: RequestContext, request: LedgerRequest) -> FleetRecord:
        """Merges the rankings of every machine that shares the ledger."""
        await self._publish_local_state(request)
        return restrict_stored_ranking(context, await self._ledger.run_job(read_fleet_ranking))

    async def _publish_local_state(self, request: LedgerRequest) -> None:
        """Makes this machine's rows as current as they are without --fleet."""
        self._ledger_resolver.check_database(request)
        if self._publisher and read_configured_url(self._home):
            await self._publisher.ask(FleetPublisher.publish_fleet)
