"""Keeps each agent's signs current, and evaluates only the agents whose inputs have changed."""

import math
from collections.abc import Iterable

from oko.actors.attention.budget_cache import BudgetCache
from oko.actors.attention.clock_tracker import ClockTracker
from oko.actors.attention.report_cache import ReportCache
from oko.actors.attention.snoozes import SnoozeCache
from oko.actors.attention.waits import WaitFiles
from oko.actors.state.fleet import FleetState
from oko.core.attention.norms import Norms, collect_samples, get_observation_start
from oko.core.attention.ranking import SignEvaluation, apply_snoozes, evaluate_signs, get_evaluation_deadline
from oko.core.attention.sign_input import EvaluationContext, SignInput
from oko.core.attention.timestamp_correction import TimestampCorrector
from oko.core.intervals import TimeInterval

_WINDOW_STEP_SECONDS = 600.0  # between two advances of the activity window


class SignEvaluator:
    def __init__(
        self,
        fleet: FleetState,
        clock_tracker: ClockTracker,
        budget_cache: BudgetCache,
        snooze_cache: SnoozeCache,
        report_cache: ReportCache,
        wait_files: WaitFiles,
    ) -> None:
        self._fleet = fleet
        self._clock_tracker = clock_tracker
        self._budget_cache = budget_cache
        self._snooze_cache = snooze_cache
        self._report_cache = report_cache
        self._wait_files = wait_files
        self._timestamp_corrector = TimestampCorrector()
        self._dirty_keys: set[str] = set()
        self.norms = Norms()
        self.window_start = -math.inf  # the start of the activity window; a change re-evaluates every agent
        self.evaluations: dict[str, SignEvaluation] = {}  # of every agent that is examined

    def invalidate_agents(self, keys: Iterable[str]) -> None:
        self._dirty_keys.update(keys)

    def invalidate_all_agents(self) -> None:
        self.window_start = -math.inf

    def evaluate_changed_agents(self, context: EvaluationContext) -> set[str]:
        fleet, now = self._fleet, context.now
        changed_keys, self._dirty_keys = self._dirty_keys, set()
        window_start = now - 3600 * context.declaration.activity_hours
        if not 0 <= window_start - self.window_start < _WINDOW_STEP_SECONDS:
            self.window_start = window_start
            changed_keys |= fleet.get_agent_keys() | self.evaluations.keys() | fleet.workspaces.keys()
        changed_norms: set[str] = set()
        for key in changed_keys:
            self.record_dialog(key)
            if activity := fleet.activity.get(key):
                observed_since = get_observation_start(
                    fleet.reported_statuses.get(key), has_terminal=fleet.has_run_in_terminal(key)
                )
                samples = collect_samples(
                    activity,
                    fleet.claims.get(key, ()),
                    self.window_start,
                    self.get_pauses(key),
                    observed_since,
                )
                changed_norms |= self.norms.update_session(key, samples)
            else:
                changed_norms |= self.norms.update_session(key)
        changed_keys.update(
            key
            for key, evaluation in self.evaluations.items()
            if evaluation.changes_at <= now or not changed_norms.isdisjoint(evaluation.norms)
        )
        self.evaluate_agents(changed_keys, context)
        return changed_keys

    def record_dialog(self, key: str) -> None:
        terminal, reported_status = self._fleet.get_terminal(key), self._fleet.reported_statuses.get(key)
        if terminal and terminal.state is None:
            return  # no service reads its screen
        source = terminal if terminal and terminal.is_running else reported_status or terminal
        is_open, changed_at = (bool(source.dialog), source.dialog_changed_at) if source else (False, 0.0)
        self._clock_tracker.record_dialog(key, is_open, changed_at)

    def get_pauses(self, key: str) -> tuple[TimeInterval, ...]:
        reported_status = self._fleet.reported_statuses.get(key)
        return self._clock_tracker.get_pauses(key) + (
            reported_status.closed_dialogs if reported_status else ()
        )

    def evaluate_agents(self, keys: Iterable[str], context: EvaluationContext) -> None:
        for key in keys:
            workspace = self._fleet.workspaces.get(key)
            if not (self._fleet.has_agent(key) or (workspace and workspace.failure)):
                self.evaluations.pop(key, None)
                self._clock_tracker.remove_agent(key)
                self._timestamp_corrector.remove_agent(key)
                continue
            sign_input = self.build_sign_input(key)
            if (deadline := get_evaluation_deadline(sign_input, context.declaration)) > context.now:
                evaluation = evaluate_signs(sign_input, context, deadline)
                self.evaluations[key] = apply_snoozes(
                    evaluation, self._snooze_cache.get_snoozes(key), context.now
                )
            else:
                self.evaluations.pop(key, None)

    def build_sign_input(self, key: str) -> SignInput:
        fleet = self._fleet
        agent, (registered_waits, printed_waits) = fleet.build_agent(key), self._wait_files.get_waits(key)
        work = fleet.work.find_work_state(key)
        budget = (work.workspace.budget if work else None) or self._budget_cache.default_budget or None
        cost = None
        if budget:
            sessions = (
                fleet.work.list_workspace_sessions(work.workspace)
                if work
                else fleet.work.list_agent_sessions(key)
            )
            cost = fleet.work.sum_costs(sessions).cost
        sign_input = SignInput(
            label=fleet.get_label(key),
            state=agent.state,
            activity=fleet.activity.get(key),
            terminal=fleet.get_terminal(key),
            reported_status=fleet.reported_statuses.get(key),
            role=agent.role,
            supervisor=agent.supervisor,
            open_work=fleet.open_work.get(key, ()),
            open_tasks=fleet.open_tasks.get(key, ()),
            undelivered=fleet.undelivered.get(key, ()),
            claims=fleet.claims.get(key, ()),
            blockers=fleet.blockers.get(key, ()),
            reports=self._report_cache.get_reports(key),
            registered_waits=registered_waits,
            printed_waits=printed_waits,
            pauses=self.get_pauses(key),
            work=work,
            overlaps=fleet.work.list_overlaps(key, work),
            cost=cost,
            budget=budget,
        )
        return self._timestamp_corrector.correct_timestamps(key, sign_input, self._clock_tracker.clock)
