"""The policy pass: refreshes the inputs of the signs after each change, and stores the ranking."""

import logging
import math
import os
import time
from collections.abc import Iterable

import trio
from attrs import evolve

from oko.actors.attention.budget_cache import BudgetCache
from oko.actors.attention.clock_tracker import ClockTracker
from oko.actors.attention.ranking_builder import RankingBuilder
from oko.actors.attention.report_cache import ReportCache
from oko.actors.attention.sign_evaluator import SignEvaluator
from oko.actors.attention.snoozes import SnoozeCache
from oko.actors.attention.status_monitor import StatusMonitor
from oko.actors.attention.waits import RegisteredWait, WaitFiles
from oko.actors.runtime import Actor, ObservableMap, Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.attention.ranking import Ranking
from oko.core.attention.sign_input import EvaluationContext, SignInput
from oko.core.attention.snoozes import Snooze
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.intervals import TimeInterval
from oko.io.storage.attention_files import load_attention_declaration, save_ranking
from oko.io.storage.codec import unstructure
from oko.io.storage.ranking_file import get_ranking_path, load_ranking
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home

_DEBOUNCE_SECONDS = 0.03  # from a change to the pass, so that a burst costs one pass
_THROTTLE_FACTOR, _MAX_THROTTLE_SECONDS = 5, 1.0
_REFRESH_SECONDS = 30.0  # between passes when nothing changes
_WAIT_POLL_SECONDS = 2.0  # no event reports a killed process that left its wait file

log = logging.getLogger(__name__)


class Policy(Actor):
    ask_timeout_seconds = 300.0  # a first pass reads every live transcript

    def __init__(
        self,
        home: Home,
        fleet: FleetState,
        ranking_map: ObservableMap[Ranking],
        catalog: Ref[Catalog],
        monitor: Ref[StatusMonitor],
    ) -> None:
        self._home = home
        self._fleet = fleet
        self._ranking_map = ranking_map
        self._catalog = catalog
        self._monitor = monitor
        self._timer = WakeupTimer()
        self._pass_lock = trio.Lock()
        self._cached_declaration: tuple[object, AttentionDeclaration] | None = None  # with its file signature
        self._clock_tracker = ClockTracker(home)
        self._budget_cache = BudgetCache(home)
        self._snooze_cache = SnoozeCache(home, fleet)
        self._report_cache = ReportCache(home, fleet)
        self._wait_files = WaitFiles(home, fleet)
        self._evaluator = SignEvaluator(
            fleet,
            self._clock_tracker,
            self._budget_cache,
            self._snooze_cache,
            self._report_cache,
            self._wait_files,
        )
        self._ranking_builder = RankingBuilder(
            fleet, self._evaluator, self._clock_tracker, self.get_declaration
        )
        self._waits_refresh_at = -math.inf  # on trio's clock; when to rescan the wait directories
        self._requested_sessions: set[str] = set()  # sessions whose old transcripts were requested
        self._ranking: Ranking | None = None
        self._published_key: object = None  # the comparison key of the published ranking
        self._ranked_at = -math.inf  # on trio's clock
        self._save_error: Refusal | None = None  # why the ranking could not be saved

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._run_on_changes)
        nursery.start_soon(self._wait_files.watch_directories, self._on_waits_changed)

    def request_pass(self) -> None:
        self._timer.schedule_in(0)

    async def run_pass(self) -> Ranking:
        """Runs a full pass. Raises Refusal if its ranking cannot be saved."""
        self._cached_declaration, self._waits_refresh_at = None, -math.inf
        ranking = await self._run_pass(max_age_seconds=0.0)
        if self._save_error:
            raise self._save_error
        return ranking

    async def refresh_ranking(self) -> Ranking:
        has_file = os.path.lexists(get_ranking_path(self._home))
        return await self._run_pass(max_age_seconds=1.0 if has_file else 0.0)

    async def read_ranking(self, path: str) -> dict[str, object]:
        """Reads the ranking file. If saving failed, as on a full disk, returns the ranking from memory."""
        ranking = await self.refresh_ranking()
        if self._save_error and path == get_ranking_path(self._home):
            return dict(unstructure(ranking))
        return load_ranking(path)

    def get_declaration(self) -> AttentionDeclaration:
        file_signature = read_file_signature(self._home.get_path("declarations", "attention.json"))
        if self._cached_declaration is None or self._cached_declaration[0] != file_signature:
            self._cached_declaration = file_signature, load_attention_declaration(self._home)
            self._evaluator.invalidate_all_agents()
        return self._cached_declaration[1]

    async def get_pauses(self, keys: Iterable[str]) -> dict[str, tuple[TimeInterval, ...]]:
        await self._monitor.ask(StatusMonitor.ensure_current)
        self._read_clock()
        return {key: self._evaluator.get_pauses(key) for key in keys}

    def build_sign_inputs(self, keys: Iterable[str]) -> dict[str, SignInput]:
        self._read_clock()
        return {key: self._evaluator.build_sign_input(key) for key in keys}

    async def list_waits(self) -> list[RegisteredWait]:
        self._waits_refresh_at = -math.inf
        await self._run_pass()
        return list(self._wait_files.registered_waits.values())

    async def snooze_signs(self, key: str, seconds: float, sign_name: str | None) -> Ranking:
        """Snoozes the agent's current signs. `seconds` of 0 cancels their snoozes."""
        await self._run_pass()
        sample, evaluation = self._clock_tracker.clock.last, self._evaluator.evaluations.get(key)
        signs = [sign for sign in (evaluation.signs if evaluation else ()) if sign_name in (None, sign.sign)]
        if not signs:
            raise Refusal(
                f"{self._fleet.get_label(key)} shows no sign{f' “{sign_name}”' if sign_name else ''}, so "
                "there is nothing to snooze; `oko sessions attention` lists the signs"
            )
        await self._snooze_cache.add_snoozes(
            [Snooze(key, sign.sign, sign.occasion, sample.wall, seconds, sample) for sign in signs],
            sample.wall,
        )
        return await self._run_pass(max_age_seconds=0.0)

    def _on_waits_changed(self) -> None:
        self._waits_refresh_at = -math.inf
        self._timer.schedule_in(_DEBOUNCE_SECONDS)

    async def _run_on_changes(self) -> None:
        fleet = self._fleet

        def on_change(key: str) -> None:
            self._evaluator.invalidate_agents([key])
            self._timer.schedule_in(_DEBOUNCE_SECONDS)

        def on_terminal_change(terminal: str) -> None:
            if status := fleet.terminals.get(terminal):
                self._evaluator.record_dialog(status.launch.key)
                if status.launch.workspace:  # its agent may have started or ended
                    mark_sign_keys(status.launch.workspace)

        def mark_sign_keys(workspace_id: str) -> None:
            for key in fleet.work.list_affected_sign_keys(workspace_id):
                on_change(key)

        def on_usage_change(session: str) -> None:
            if self._budget_cache.default_budget or fleet.workspaces:
                on_change(session)

        def on_remote_change(key: str) -> None:
            if key in fleet.roles:
                self._timer.schedule_in(_DEBOUNCE_SECONDS)

        with (
            fleet.subscribe(on_change),
            fleet.hosts.agents.subscribe(on_remote_change),
            fleet.workspaces.subscribe(mark_sign_keys),
            fleet.conflicts.subscribe(mark_sign_keys),
            fleet.shared_edits.subscribe(on_change),
            fleet.usage.subscribe(on_usage_change),
            fleet.read_errors.subscribe(lambda _: self.request_pass()),
            fleet.hosts.team_signs.subscribe(lambda _: self.request_pass()),
            fleet.terminals.subscribe(on_terminal_change),
            fleet.reported_statuses.subscribe(self._evaluator.record_dialog),
        ):
            self.request_pass()
            while True:
                await self._timer.wait()
                await fleet.fan_out_gate.wait_for_release()
                started_at = time.thread_time()
                try:
                    await self._run_pass()
                except Refusal as refusal:
                    log.warning("the policy pass failed: %s", refusal)
                    self._timer.schedule_in(_REFRESH_SECONDS)
                # Over a large fleet, passes back to back would leave a fan-out no time on the loop.
                cpu_seconds = time.thread_time() - started_at
                await trio.sleep(min(_THROTTLE_FACTOR * cpu_seconds, _MAX_THROTTLE_SECONDS))

    async def _run_pass(self, max_age_seconds: float = _REFRESH_SECONDS - 1) -> Ranking:
        """Rebuilds the ranking if its comparison key has changed, or it is older than `max_age_seconds`."""
        async with self._pass_lock:
            read_errors = await self._refresh_inputs()
            context = EvaluationContext(
                self.get_declaration(), self._evaluator.norms, self._clock_tracker.now
            )
            evaluated_keys = self._evaluator.evaluate_changed_agents(context)
            self._clock_tracker.save_dialogs()
            self._schedule_next_pass(context.now)
            is_stale = trio.current_time() - self._ranked_at >= max_age_seconds
            is_current = not is_stale and self._build_comparison_key(read_errors) == self._published_key
            if self._ranking and is_current:
                return self._ranking
            # The evidence of a sign quotes durations, so it is regenerated.
            flagged_keys = [
                key for key, evaluation in self._evaluator.evaluations.items() if evaluation.signs
            ]
            self._evaluator.evaluate_agents(
                [key for key in flagged_keys if key not in evaluated_keys], context
            )
            self._ranking = self._save_ranking(self._ranking_builder.build_ranking(context, read_errors))
            self._ranked_at = trio.current_time()
            if (comparison_key := self._build_comparison_key(read_errors)) != self._published_key:
                self._published_key = comparison_key
                self._ranking_map.set_value("", self._ranking)
            return self._ranking

    def _build_comparison_key(self, read_errors: list[ReadError]) -> object:
        return self._ranking_builder.build_comparison_key(read_errors, self._save_error)

    def _schedule_next_pass(self, now: float) -> None:
        delays_seconds = (evaluation.changes_at - now for evaluation in self._evaluator.evaluations.values())
        delay_seconds = min(_REFRESH_SECONDS, self._waits_refresh_at - trio.current_time(), *delays_seconds)
        self._timer.schedule_in(max(delay_seconds, 0.005))

    def _save_ranking(self, ranking: Ranking) -> Ranking:
        try:
            save_ranking(self._home, ranking)
        except Refusal as refusal:
            self._save_error = refusal
            read_error = ReadError(get_ranking_path(self._home), str(refusal))
            return evolve(ranking, unread=[*ranking.unread, read_error])
        self._save_error = None
        return ranking

    async def _refresh_inputs(self) -> list[ReadError]:
        """Refreshes the fleet state, the waits, the clock and the snoozes. Returns the read errors."""
        fleet = self._fleet
        await self._catalog.ask(Catalog.wait_for_initial_read)
        holders = {*fleet.open_work, *fleet.open_tasks, *fleet.blockers}
        if unloaded_keys := [key for key in holders - self._requested_sessions if key not in fleet.activity]:
            await self._catalog.ask(Catalog.load_sessions, unloaded_keys)
        self._requested_sessions = holders
        await self._monitor.ask(StatusMonitor.ensure_current)
        if trio.current_time() >= self._waits_refresh_at:
            self._waits_refresh_at = trio.current_time() + _REFRESH_SECONDS
            changed_keys = await self._wait_files.refresh_waits()
            self._evaluator.invalidate_agents(changed_keys)
            if any(entry.agent or entry.wait.due for entry in self._wait_files.registered_waits.values()):
                self._waits_refresh_at = min(self._waits_refresh_at, trio.current_time() + _WAIT_POLL_SECONDS)
        read_errors = await self._catalog.ask(Catalog.list_read_errors)
        self._read_clock()
        if self._budget_cache.refresh_budget():
            self._evaluator.invalidate_all_agents()
        self._evaluator.invalidate_agents(self._snooze_cache.refresh_snoozes(self._clock_tracker.clock))
        self._evaluator.invalidate_agents(self._report_cache.refresh_reports())
        return [*read_errors, *self._wait_files.read_errors]

    def _read_clock(self) -> None:
        if self._clock_tracker.read_clock():
            self._evaluator.invalidate_all_agents()
            self.request_pass()
