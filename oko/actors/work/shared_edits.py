"""Publishes the uncommitted files that several live agents have edited in one checkout."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import permutations

import trio
from attrs import Factory, define

from oko.actors.runtime import Actor, ObservableMap, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.work.file_events import FileEventSource
from oko.actors.work.store import run_abandonable
from oko.core.errors import Refusal
from oko.core.terminals import AgentState
from oko.core.work.status import Overlap
from oko.io.system.environment import strip_oko_variables
from oko.io.system.repository import find_checkout_root
from oko.io.work.directory_watcher import FileEvent
from oko.io.work.git import Git
from oko.io.work.overlaps import select_uncommitted_edits
from oko.io.work.status import list_git_paths

_DEBOUNCE_SECONDS = 0.2
_MAX_SILENCE_SECONDS = 7200.0  # after which a session with no known process is not live

type _EditTimes = Mapping[str, Mapping[str, float]]  # by path, and then by agent key


@define(eq=False)
class _Checkout:
    edit_times: _EditTimes  # of the relative paths that several agents edited
    timer: WakeupTimer = Factory(WakeupTimer)
    cancel_scope: trio.CancelScope = Factory(trio.CancelScope)
    watched_paths: Collection[str] = ()
    agents_by_path: Mapping[str, list[str]] = Factory(dict)  # those whose edit is not committed


@define(eq=False)
class SharedEditDetector(Actor):
    _fleet: FleetState
    _overlaps: ObservableMap[tuple[Overlap, ...]]
    _timer: WakeupTimer = Factory(WakeupTimer)
    _dirty_keys: set[str] = Factory(set)
    _edits: dict[str, Mapping[str, float]] = Factory(dict)  # `Activity.edit_times` of each live agent
    _resolved_edits: dict[str, Mapping[str, float]] = Factory(dict)  # the same, with symlinks resolved
    _expiry_times: dict[str, float] = Factory(dict)  # of the agents with no known process
    _checkouts: dict[str, _Checkout] = Factory(dict)  # by root
    _events: FileEventSource | None = None

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        self._events = FileEventSource(nursery, self._handle_event)
        nursery.start_soon(self._update_on_changes, nursery)

    def close(self) -> None:
        if self._events:
            self._events.close()

    async def _update_on_changes(self, nursery: trio.Nursery) -> None:
        def on_change(key: str) -> None:
            activity = self._fleet.activity.get(key)
            if key in self._edits or (activity and activity.edit_times):
                self._dirty_keys.add(key)
                self._timer.schedule_in(_DEBOUNCE_SECONDS)

        with self._fleet.subscribe(on_change):
            self._dirty_keys.update(self._fleet.activity)
            self._publish_overlaps()
            while True:
                if changed_edits := self._update_edits():
                    edits_by_root = await trio.to_thread.run_sync(
                        self._group_edits, changed_edits, abandon_on_cancel=True
                    )
                    self._update_checkouts(nursery, edits_by_root)
                await self._timer.wait()

    def _update_edits(self) -> dict[str, Mapping[str, float]]:
        """Returns the edits that changed, by agent. Those of an agent that is no longer live are empty."""
        now, changed_edits = time.time(), {}
        keys, self._dirty_keys = self._dirty_keys, set()
        for key in keys | {key for key, expires_at in self._expiry_times.items() if expires_at <= now}:
            self._expiry_times.pop(key, None)
            expires_at = self._get_expiry_time(key)
            edits = self._fleet.activity[key].edit_times if expires_at > now else {}
            if edits != self._edits.pop(key, {}):
                changed_edits[key] = edits
            if edits:
                self._edits[key] = edits
                if expires_at < math.inf:
                    self._expiry_times[key] = expires_at
        if self._expiry_times:
            self._timer.schedule_in(min(self._expiry_times.values()) - now)
        return changed_edits

    def _get_expiry_time(self, key: str) -> float:
        fleet = self._fleet
        activity, status = fleet.activity.get(key), fleet.reported_statuses.get(key)
        if activity is None or fleet.build_agent(key).state is AgentState.ENDED:
            return -math.inf
        has_process = fleet.is_running(key) or (status and status.is_running)
        return math.inf if has_process else activity.last_at + _MAX_SILENCE_SECONDS

    def _group_edits(self, changed_edits: Mapping[str, Mapping[str, float]]) -> dict[str, _EditTimes]:
        """Returns the paths with several agents, by their nearest checkout. It runs in a thread."""
        for key, edits in changed_edits.items():
            self._resolved_edits.pop(key, None)
            if edits:
                self._resolved_edits[key] = {
                    os.path.realpath(path): edited_at for path, edited_at in edits.items() if _is_valid(path)
                }
        times_by_path: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for key, edits in self._resolved_edits.items():
            for path, edited_at in edits.items():
                times_by_path[path][key] = edited_at
        edits_by_root: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(dict)
        for path, times in times_by_path.items():
            if len(times) > 1 and (root := find_checkout_root(os.path.dirname(path))):
                edits_by_root[root][os.path.relpath(path, root)] = times
        return dict(edits_by_root)

    def _update_checkouts(self, nursery: trio.Nursery, edits_by_root: Mapping[str, _EditTimes]) -> None:
        assert self._events
        for root in self._checkouts.keys() - edits_by_root.keys():
            self._checkouts.pop(root).cancel_scope.cancel()
            self._events.remove_key(root)
            self._fleet.clear_read_error(_describe_source(root))
        for root, edit_times in edits_by_root.items():
            if (checkout := self._checkouts.get(root)) is None:
                checkout = self._checkouts[root] = _Checkout(edit_times)
                nursery.start_soon(self._read_on_changes, root, checkout)
            elif checkout.edit_times != edit_times or not checkout.watched_paths:
                checkout.edit_times = edit_times
                checkout.timer.schedule_in(0)
        self._publish_overlaps()

    def _handle_event(self, event: FileEvent) -> None:
        checkout = self._checkouts.get(event.key)
        if checkout and (event.path is None or event.path in checkout.watched_paths):
            checkout.timer.schedule_in(_DEBOUNCE_SECONDS)

    async def _read_on_changes(self, root: str, checkout: _Checkout) -> None:
        assert self._events
        git = Git(root, strip_oko_variables(os.environ)).without_hooks()
        with checkout.cancel_scope:
            while True:
                await trio.lowlevel.checkpoint()
                checkout.watched_paths = ()
                with suppress(OSError):  # then only an agent's next edit causes a read
                    paths = list_git_paths(root) | {f"{root}/{path}" for path in checkout.edit_times}
                    self._events.set_directories(root, set(map(os.path.dirname, paths)))
                    checkout.watched_paths = paths
                try:
                    checkout.agents_by_path = await run_abandonable(
                        select_uncommitted_edits, git, checkout.edit_times
                    )
                    self._fleet.clear_read_error(_describe_source(root))
                except Refusal as refusal:
                    self._fleet.report_read_error(_describe_source(root), str(refusal))
                self._publish_overlaps()
                await checkout.timer.wait()

    def _publish_overlaps(self) -> None:
        paths_by_pair: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for checkout in self._checkouts.values():
            for path, keys in checkout.agents_by_path.items():
                for pair in permutations((key for key in keys if key in self._edits), 2):
                    paths_by_pair[pair].append(path)
        overlaps: dict[str, tuple[Overlap, ...]] = {}
        for (key, other_key), paths in sorted(paths_by_pair.items()):
            overlaps[key] = *overlaps.get(key, ()), Overlap(other_key, tuple(sorted(paths)))
        self._overlaps.replace_values(overlaps)


def _is_valid(path: str) -> bool:
    """A transcript may hold any text as a path."""
    return os.path.isabs(path) and path.isprintable()


def _describe_source(root: str) -> str:
    return f"the shared edits in {root}"
