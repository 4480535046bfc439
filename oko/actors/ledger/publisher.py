"""Publishes this machine's agents, ranking and heartbeat in a shared ledger."""

import logging
import math

import trio
from attrs import Factory, define

from oko.actors.attention.policy import Policy
from oko.actors.ledger import client
from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.open_task_cache import OpenTaskCache
from oko.actors.ledger.sweeper import Sweeper
from oko.actors.runtime import Actor, Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts.state import LIVE_SECONDS
from oko.core.agents import Agent
from oko.core.errors import Refusal
from oko.core.terminals import AgentState
from oko.io.ledger import fleet as published
from oko.io.ledger.address import DatabaseUrl, read_configured_url
from oko.io.ledger.machine import get_machine_name
from oko.io.storage.codec import encode
from oko.io.storage.ranking_file import get_ranking_path, load_ranking
from oko.io.system.home import Home

_DEBOUNCE_SECONDS = 1.0  # from a change to its publication
_REFRESH_SECONDS = 30.0  # for values that always change: token counts, and the durations in a sign's evidence

log = logging.getLogger(__name__)


@define(eq=False)
class FleetPublisher(Actor):
    ask_timeout_seconds = 3 * client.TIMEOUT_SECONDS

    _home: Home
    _fleet: FleetState
    _policy: Ref[Policy]
    _open_task_cache: Ref[OpenTaskCache]
    _sweeper: Ref[Sweeper]
    _ledger: LedgerClient
    _timer: WakeupTimer = Factory(WakeupTimer)
    _lock: trio.Lock = Factory(trio.Lock)
    _database_url: str | None = None
    _agent_summaries: dict[str, object] = Factory(dict)  # each agent's last seen name, state, role and title
    _stale_at: float = -math.inf
    _last_failure: str | None = None

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._publish_on_changes)

    async def publish_fleet(self) -> None:
        async with self._lock:
            self._stale_at = trio.current_time() + _REFRESH_SECONDS
            try:
                await self._policy.ask(Policy.refresh_ranking)
                ranking = encode(load_ranking(get_ranking_path(self._home)))
            except Refusal as refusal:
                read_errors = [{"source": "ranking", "cause": str(refusal)}]
                ranking = encode({"examined": 0, "agents": [], "unread": read_errors, "activityUnread": []})
            agents = map(self._fleet.build_agent, self._fleet.get_agent_keys())
            recent_agents = encode(list(filter(_is_recent, agents)))
            await self._ledger.write(published.publish_snapshot, get_machine_name(), recent_agents, ranking)

    def _mark_stale(self, _: object = None) -> None:
        self._stale_at = -math.inf
        if self._database_url and not self._last_failure:
            self._timer.schedule_in(_DEBOUNCE_SECONDS)

    def _on_agent_change(self, key: str) -> None:
        if self._database_url:
            agent = self._fleet.build_agent(key)
            if self._agent_summaries.get(key) != (
                summary := (agent.name, agent.state, agent.role, agent.title)
            ):
                self._agent_summaries[key] = summary
                self._mark_stale()

    async def _publish_on_changes(self) -> None:
        with self._fleet.subscribe(self._on_agent_change), self._fleet.ranking.subscribe(self._mark_stale):
            while True:
                try:
                    self._reload_url()
                    if self._database_url:
                        await self._publish_or_heartbeat()
                    self._record_failure(None)
                except Refusal as refusal:
                    self._stale_at = -math.inf
                    self._record_failure(str(refusal))
                self._timer.schedule_in(published.HEARTBEAT_INTERVAL_SECONDS)
                await self._timer.wait()

    def _reload_url(self) -> None:
        if self._database_url != (url := read_configured_url(self._home)):
            self._database_url, self._stale_at = url, -math.inf
            self._sweeper.tell(Sweeper.reset_progress)
            self._open_task_cache.tell(OpenTaskCache.request_refresh)
            if url:
                log.info("%s", DatabaseUrl(url).upload_notice)

    async def _publish_or_heartbeat(self) -> None:
        # A task may have been ended from another machine.
        self._open_task_cache.tell(OpenTaskCache.request_refresh)
        is_fresh = trio.current_time() < self._stale_at
        if not (is_fresh and await self._ledger.write(published.record_heartbeat)):
            self._agent_summaries = {
                key: summary for key, summary in self._agent_summaries.items() if self._fleet.has_agent(key)
            }
            await self.publish_fleet()

    def _record_failure(self, failure: str | None) -> None:
        if failure and not self._last_failure:
            log.warning("this machine is not published: %s", failure)
        elif self._last_failure and not failure:
            log.info("this machine is published again")
        self._last_failure = failure


def _is_recent(agent: Agent) -> bool:
    is_active = bool(agent.harness) and agent.silent_seconds < LIVE_SECONDS
    return agent.state is not AgentState.ENDED or is_active
