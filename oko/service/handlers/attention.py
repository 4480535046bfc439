"""Handlers that run the policy pass and read its ranking."""

from contextlib import suppress

from attrs import frozen

from oko.actors.attention.permissions import restrict_ranking, restrict_stored_ranking
from oko.actors.attention.policy import Policy
from oko.actors.attention.sign_recorder import SignRecorder
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.runtime import ConditionSignal, Ref
from oko.actors.state.fleet import FleetState
from oko.api.attention import (
    AttentionOperations,
    GetRankingRequest,
    SnoozeRequest,
    SnoozeResponse,
    WatchRankingRequest,
)
from oko.api.operation import NoParameters
from oko.core.attention.ranking import Ranking
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_SNOOZE_SECONDS
from oko.io.agent_state.staleness import is_ranking_stale
from oko.io.storage.ranking_file import get_ranking_path, load_ranking
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles, handles_json
from oko.service.resolver import SessionResolver


@frozen
class AttentionHandlers:
    _home: Home
    _fleet: FleetState
    _resolver: SessionResolver
    _policy: Ref[Policy]
    _sign_recorder: Ref[SignRecorder]
    _open_tasks: OpenTaskLoader

    @handles(AttentionOperations.policy_run)
    async def run_policy(self, context: RequestContext, request: NoParameters) -> Ranking:
        await self._open_tasks.ensure_loaded()
        ranking = await self._policy.ask(Policy.run_pass)
        with suppress(Refusal):  # the ranking reports a corrupt register
            await self._sign_recorder.ask(SignRecorder.flush_signs)
        return restrict_ranking(context, ranking)

    @handles_json(AttentionOperations.attention)
    async def get_ranking(self, context: RequestContext, request: GetRankingRequest) -> dict[str, object]:
        path = request.file or get_ranking_path(self._home)
        return restrict_stored_ranking(context, await self._read_ranking(context, path))

    @handles(AttentionOperations.watch)
    async def watch_ranking(self, context: RequestContext, request: WatchRankingRequest) -> Ranking:
        """Returns the ranking once it is newer than `request.shown`, or after `request.seconds`."""
        rankings, change_signal = self._fleet.ranking, ConditionSignal()
        if request.shown and not (
            (published_ranking := rankings.get("")) and published_ranking.at > request.shown
        ):
            with rankings.subscribe(lambda _: change_signal.notify_all()):
                await change_signal.wait_until(
                    lambda: rankings.get("") is not published_ranking, max(request.seconds, 0)
                )
        return await self._policy.ask(Policy.refresh_ranking)

    @handles(AttentionOperations.snooze)
    async def snooze_signs(self, context: RequestContext, request: SnoozeRequest) -> SnoozeResponse:
        """Suppresses the agent's current signs until `request.seconds` elapse or the signs change."""
        if not 0 <= request.seconds <= MAX_SNOOZE_SECONDS:
            raise UsageError("oko sessions attention snooze --for takes a time of up to 30d; 0 ends a snooze")
        workspaces = self._fleet.workspaces.values()
        keys = (
            self._fleet.work.get_sign_key(other)
            for other in workspaces
            if request.id in (other.name, other.id)
        )
        key = next(filter(self._fleet.workspaces.__contains__, keys), None)  # a worktree with no agent
        key = key or (await self._resolver.resolve_target(request.id)).key
        sign = request.sign and request.sign.strip().lower()
        await self._open_tasks.ensure_loaded()
        ranking = await self._policy.ask(Policy.snooze_signs, key, request.seconds, sign)
        return SnoozeResponse([agent for agent in ranking.agents if key in (agent.session, agent.terminal)])

    async def _read_ranking(self, context: RequestContext, path: str) -> dict[str, object]:
        return await self._policy.ask(Policy.read_ranking, path)


class OnDemandAttentionHandlers(AttentionHandlers):
    """Reads the stored ranking, and runs a pass only if that is stale."""

    async def _read_ranking(self, context: RequestContext, path: str) -> dict[str, object]:
        if path == get_ranking_path(self._home) and is_ranking_stale(self._home, path):
            await self.run_policy(context, NoParameters())
        return load_ranking(path)
