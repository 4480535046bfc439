"""Builds the ranking from the signs of the local agents and of the executors on hosts."""

import time
from collections.abc import Callable, Sequence

from oko.actors.attention.clock_tracker import ClockTracker
from oko.actors.attention.sign_evaluator import SignEvaluator
from oko.actors.state.fleet import FleetState
from oko.core.agents import Agent
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.attention.ranking import Ranking, Sign, find_unknown_signs, rank_agents, select_declared_signs
from oko.core.attention.sign_input import EvaluationContext
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.times import format_time


class RankingBuilder:
    def __init__(
        self,
        fleet: FleetState,
        evaluator: SignEvaluator,
        clock_tracker: ClockTracker,
        get_declaration: Callable[[], AttentionDeclaration],
    ) -> None:
        self._fleet = fleet
        self._evaluator = evaluator
        self._clock_tracker = clock_tracker
        self._get_declaration = get_declaration

    def build_ranking(self, context: EvaluationContext, activity_errors: list[ReadError]) -> Ranking:
        fleet = self._fleet
        flagged_agents = [
            (fleet.build_agent(key), evaluation.signs)
            for key, evaluation in self._evaluator.evaluations.items()
            if evaluation.signs
        ]
        undeclared_signs = [
            ReadError(key, f"attention.json declares no sign “{sign}”, which this session shows")
            for key, evaluation in self._evaluator.evaluations.items()
            for sign in evaluation.undeclared_signs
        ]
        return Ranking(
            at=format_time(context.now),
            examined=len(self._evaluator.evaluations),
            agents=rank_agents([*flagged_agents, *self._list_remote_signs()], context.declaration),
            unread=[ReadError(*error) for error in fleet.read_errors.items()]
            + self._list_host_errors()
            + undeclared_signs
            + find_unknown_signs(context.declaration),
            activity_since=format_time(self._evaluator.window_start),
            activity_unread=activity_errors,
        )

    def build_comparison_key(self, read_errors: list[ReadError], save_error: Refusal | None) -> object:
        """The ranking's content, except what changes with time alone."""
        comparison_keys = {
            key: evaluation.comparison_key
            for key, evaluation in self._evaluator.evaluations.items()
            if evaluation.comparison_key
        }
        errors = dict(self._fleet.read_errors), read_errors, str(save_error)
        remote_signs = [
            (
                agent.agent_key,
                agent.supervisor,
                agent.state,
                [(sign.action, sign.occasion, sign.snoozed_until) for sign in signs],
            )
            for agent, signs in self._list_remote_signs()
        ]
        clock_change, host_errors = self._clock_tracker.clock.set_back, self._list_host_errors()
        return (
            len(self._evaluator.evaluations),
            comparison_keys,
            errors,
            clock_change,
            remote_signs,
            host_errors,
        )

    def _list_remote_signs(self) -> list[tuple[Agent, Sequence[Sign]]]:
        """Of the executors on hosts, each of which evaluates its own."""
        hosts, now = self._fleet.hosts, time.time()
        return [
            (hosts.agents[key].build_agent(now), declared_signs)
            for team_signs in hosts.team_signs.values()
            for key, signs in team_signs.signs_by_key.items()
            if key in self._fleet.roles
            and key in hosts.agents
            and (declared_signs := select_declared_signs(signs, self._get_declaration()))
        ]

    def _list_host_errors(self) -> list[ReadError]:
        team_signs = sorted(self._fleet.hosts.team_signs.items())
        return [ReadError(f"host {host}", signs.error) for host, signs in team_signs if signs.error]
