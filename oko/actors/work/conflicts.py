"""Publishes which worktrees' branches no longer merge with each other."""

from collections import defaultdict
from itertools import combinations

import trio
from attrs import Factory, define

from oko.actors.runtime import Actor, ConditionSignal, DirtyKeySet, ObservableMap, detached
from oko.actors.state.fleet import FleetState
from oko.actors.work.store import WorkspaceStore
from oko.core.entries import escape_surrogates
from oko.core.errors import Refusal
from oko.core.work.status import Overlap
from oko.core.work.workspace import BRANCH_PREFIX, Workspace
from oko.io.work.overlaps import find_conflicts

_MAX_CONCURRENT_MERGES = 4

type _Trial = tuple[tuple[str, str], frozenset[str]]  # two commits, and the paths that both changed
type _Pair = tuple[str, str]  # workspace ids


@define(eq=False)
class ConflictDetector(Actor):
    _fleet: FleetState
    _conflicts: ObservableMap[tuple[Overlap, ...]]
    _workspaces: WorkspaceStore
    _changes: DirtyKeySet = Factory(DirtyKeySet)
    _trials: dict[_Pair, _Trial] = Factory(dict)
    _results: dict[_Trial, tuple[str, ...] | Refusal | None] = Factory(dict)  # None while it runs
    _limiter: trio.CapacityLimiter = Factory(lambda: trio.CapacityLimiter(_MAX_CONCURRENT_MERGES))
    _result_signal: ConditionSignal = Factory(ConditionSignal)
    _nursery: trio.Nursery | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._update_on_changes)

    @detached
    async def refresh_conflicts(self, timeout_seconds: float) -> dict[_Pair, str]:
        """Waits for the trial merges of the current statuses. Returns the cause for each that failed."""
        self._results = {
            trial: result for trial, result in self._results.items() if not isinstance(result, Refusal)
        }
        self._update_conflicts()
        await self._result_signal.wait_until(lambda: None not in self._results.values(), timeout_seconds)
        return {
            pair: str(result or "their trial merge has not finished")
            for pair, trial in self._trials.items()
            if not isinstance(result := self._results[trial], tuple)
        }

    async def _update_on_changes(self) -> None:
        fleet, add_key = self._fleet, self._changes.add_key
        with fleet.checkout_statuses.subscribe(add_key), fleet.workspaces.subscribe(add_key):
            while True:
                self._changes.drain_keys()
                self._update_conflicts()
                await self._changes.wait()

    def _update_conflicts(self) -> None:
        assert self._nursery
        self._trials = self._list_trials()
        old_results, self._results = self._results, {}
        for pair, trial in self._trials.items():
            if trial not in old_results and trial not in self._results:
                self._nursery.start_soon(self._run_trial, self._fleet.workspaces[pair[0]], trial)
            self._results[trial] = old_results.get(trial)
        self._publish_conflicts()

    def _list_trials(self) -> dict[_Pair, _Trial]:
        branches = [
            (workspace, status.branch)
            for workspace in self._fleet.workspaces.values()
            if (status := self._fleet.checkout_statuses.get(workspace.id))
            and status.branch
            and status.branch.changed_paths
        ]
        return {
            (first.id, second.id): ((first_branch.commits[0], second_branch.commits[0]), paths)
            for (first, first_branch), (second, second_branch) in combinations(branches, 2)
            if _may_both_merge(first, second) and (paths := first_branch.list_shared_paths(second_branch))
        }

    async def _run_trial(self, workspace: Workspace, trial: _Trial) -> None:
        result: tuple[str, ...] | Refusal
        async with self._limiter:
            if trial not in self._results:  # a later commit has replaced it
                return
            try:
                paths = await self._workspaces.inspect_checkout(workspace, find_conflicts, *trial)
                result = tuple(map(escape_surrogates, paths))
            except Refusal as refusal:
                result = refusal
        if trial in self._results:
            self._results[trial] = result
            self._publish_conflicts()

    def _publish_conflicts(self) -> None:
        """A pair keeps its last result while its next trial runs."""
        conflicts: defaultdict[str, list[Overlap]] = defaultdict(list)
        for (first_id, second_id), trial in self._trials.items():
            if (paths := self._results[trial]) is None:
                old_overlaps = self._conflicts.get(first_id, ())
                paths = next((old.paths for old in old_overlaps if old.other_id == second_id), ())
            if paths and isinstance(paths, tuple):
                conflicts[first_id].append(Overlap(second_id, paths))
                conflicts[second_id].append(Overlap(first_id, paths))
        self._conflicts.replace_values({key: tuple(overlaps) for key, overlaps in conflicts.items()})
        self._result_signal.notify_all()


def _may_both_merge(first: Workspace, second: Workspace) -> bool:
    """False for two attempts at one task, and for branches with different bases unless one is stacked."""
    if first.git_directory != second.git_directory or (first.group and first.group == second.group):
        return False
    bases = {workspace.worktree and workspace.worktree.base for workspace in (first, second)}
    return len(bases) == 1 or any(not base or base.startswith(BRANCH_PREFIX) for base in bases)
