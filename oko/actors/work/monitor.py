"""Publishes each workspace's `CheckoutStatus`, and runs git only after a file event."""

import math
import os
from collections import defaultdict
from collections.abc import Collection

import trio
from attrs import Factory, define

from oko.actors.runtime import Actor, ConditionSignal, ObservableMap, WakeupTimer, detached
from oko.actors.state.fleet import FleetState
from oko.actors.work.file_events import FileEventSource
from oko.actors.work.store import WorkspaceStore
from oko.core.errors import Refusal
from oko.core.work.status import CheckoutStatus
from oko.core.work.workspace import Workspace
from oko.io.work.directory_watcher import FileEvent
from oko.io.work.status import list_git_paths, list_tree_directories, read_checkout_status

_DEBOUNCE_SECONDS = 0.1
_THROTTLE_FACTOR, _MAX_THROTTLE_SECONDS = 4, 30.0  # the pause after a read, as a multiple of its duration
_READS_PER_REPOSITORY = 4
_TREE_KEY_SUFFIX = "/tree"


@define(eq=False)
class _Checkout:
    timer: WakeupTimer = Factory(WakeupTimer)
    cancel_scope: trio.CancelScope = Factory(trio.CancelScope)
    version: int = 0  # incremented by each invalidation
    read_version: int = 0  # that of the published status
    next_read_at: float = -math.inf  # the earliest that a file in the tree causes; on trio's clock
    is_urgent: bool = False  # the next read does not wait for that
    inputs: object = None  # the workspace's fields on which the status depends
    git_paths: Collection[str] = ()
    ignored_paths: frozenset[str] = frozenset()
    needs_scan: bool = True
    is_git_watched: bool = False
    is_tree_watched: bool = False

    @property
    def is_watched(self) -> bool:
        return self.is_git_watched and self.is_tree_watched

    def invalidate_status(self, *, is_throttled: bool = False) -> None:
        self.version += 1
        self.is_urgent |= not is_throttled
        self.timer.schedule_in(_DEBOUNCE_SECONDS)


@define(eq=False)
class WorktreeMonitor(Actor):
    _fleet: FleetState
    _statuses: ObservableMap[CheckoutStatus]
    _workspaces: WorkspaceStore
    _should_watch: bool  # false in a command with no service
    _checkouts: dict[str, _Checkout] = Factory(dict)  # by workspace id
    _limiters: defaultdict[str, trio.CapacityLimiter] = Factory(
        lambda: defaultdict(lambda: trio.CapacityLimiter(_READS_PER_REPOSITORY))
    )
    _result_times: dict[str, float] = Factory(dict)  # of the last call of each unwatched worktree's agent
    _read_signal: ConditionSignal = Factory(ConditionSignal)
    _events: FileEventSource | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        self._events = FileEventSource(nursery, self._handle_event) if self._should_watch else None
        await nursery.start(self._track_workspaces)

    def close(self) -> None:
        if self._events:
            self._events.close()

    @detached
    async def refresh_statuses(self, timeout_seconds: float) -> list[str]:
        """Waits until the statuses cover every earlier change. Returns the ids of those that timed out."""
        if self._events:
            self._events.dispatch_events()
        is_synchronous = self._events is not None and self._events.is_synchronous
        versions = {}
        for workspace_id, checkout in self._checkouts.items():
            # Moving an ancestor of a watched directory causes no event.
            is_missing = not os.path.isdir(self._fleet.workspaces[workspace_id].path)
            if is_missing or not (is_synchronous and checkout.is_watched):
                checkout.version += 1
            if checkout.read_version < checkout.version:
                versions[workspace_id] = checkout.version
                checkout.is_urgent = True
                checkout.timer.schedule_in(0)

        def list_pending_ids() -> list[str]:
            return [
                workspace_id
                for workspace_id, version in versions.items()
                if (checkout := self._checkouts.get(workspace_id)) and checkout.read_version < version
            ]

        await self._read_signal.wait_until(lambda: not list_pending_ids(), timeout_seconds)
        return list_pending_ids()

    async def _track_workspaces(self, task_status: trio.TaskStatus[None]) -> None:
        fleet = self._fleet
        async with trio.open_nursery() as nursery:
            with (
                fleet.workspaces.subscribe(lambda key: self._update_checkout(nursery, key)),
                fleet.activity.subscribe(self._handle_activity),
            ):
                for workspace_id in {*fleet.workspaces, *self._statuses}:
                    self._update_checkout(nursery, workspace_id)
                task_status.started()
                await trio.sleep_forever()

    def _update_checkout(self, nursery: trio.Nursery, workspace_id: str) -> None:
        """A workspace that is starting or merging keeps its last status, and is not read."""
        workspace = self._fleet.workspaces.get(workspace_id)
        if workspace is None or workspace.is_starting or workspace.is_merging:
            if checkout := self._checkouts.pop(workspace_id, None):
                checkout.cancel_scope.cancel()
                self._read_signal.notify_all()
            if self._events:
                self._events.remove_key(workspace_id)
                self._events.remove_key(workspace_id + _TREE_KEY_SUFFIX)
            if workspace is None:
                self._statuses.remove_key(workspace_id)
                self._result_times.pop(workspace_id, None)
            return
        if (checkout := self._checkouts.get(workspace_id)) is None:
            checkout = self._checkouts[workspace_id] = _Checkout()
            nursery.start_soon(self._read_on_changes, workspace_id, checkout)
        if (inputs := (workspace.worktree, workspace.verification.commit)) != checkout.inputs:
            checkout.inputs = inputs
            checkout.invalidate_status()

    def _handle_activity(self, session: str) -> None:
        terminal, activity = self._fleet.get_terminal(session), self._fleet.activity.get(session)
        workspace_id = (terminal.launch.workspace if terminal else None) or ""
        checkout = self._checkouts.get(workspace_id)
        if checkout and activity and not checkout.is_watched:
            if self._result_times.get(workspace_id) != activity.last_result_at:
                checkout.invalidate_status(is_throttled=activity.turn_open)
            self._result_times[workspace_id] = activity.last_result_at

    def _handle_event(self, event: FileEvent) -> None:
        if (checkout := self._checkouts.get(event.key.removesuffix(_TREE_KEY_SUFFIX))) is None:
            return
        if event.path is None:
            checkout.needs_scan = True
            checkout.invalidate_status()
        elif not event.key.endswith(_TREE_KEY_SUFFIX):
            if event.path in checkout.git_paths:
                checkout.invalidate_status()
        elif event.path + "/" * event.is_directory not in checkout.ignored_paths:
            checkout.needs_scan |= event.is_directory
            checkout.invalidate_status(is_throttled=True)

    async def _read_on_changes(self, workspace_id: str, checkout: _Checkout) -> None:
        with checkout.cancel_scope:
            while True:
                await checkout.timer.wait()
                if checkout.read_version == checkout.version:
                    continue
                if not checkout.is_urgent and checkout.next_read_at > trio.current_time():
                    checkout.timer.schedule_in(checkout.next_read_at - trio.current_time())
                    continue
                async with self._limiters[self._fleet.workspaces[workspace_id].git_directory]:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    version, started_at, checkout.is_urgent = checkout.version, trio.current_time(), False
                    status = await self._read_status(self._fleet.workspaces[workspace_id], checkout)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._statuses.set_value(workspace_id, status)
                checkout.read_version = version
                self._read_signal.notify_all()
                pause_seconds = _THROTTLE_FACTOR * (trio.current_time() - started_at)
                checkout.next_read_at = trio.current_time() + min(pause_seconds, _MAX_THROTTLE_SECONDS)

    async def _read_status(self, workspace: Workspace, checkout: _Checkout) -> CheckoutStatus:
        """Reads again after it adds a watch, since a change there may have had no event."""
        status = self._statuses.get(workspace.id, CheckoutStatus())
        try:
            self._watch_git_paths(workspace, checkout)
            for is_repeat in (False, True):
                reading = await self._workspaces.inspect_checkout(
                    workspace, read_checkout_status, workspace, status
                )
                status, changed_paths = reading.status, reading.ignored_paths ^ checkout.ignored_paths
                checkout.ignored_paths = reading.ignored_paths
                checkout.needs_scan |= any(path.endswith("/") for path in changed_paths)
                if not (checkout.needs_scan and await self._watch_tree(workspace, checkout)):
                    break
                if is_repeat:
                    checkout.invalidate_status(is_throttled=True)
        except Refusal as refusal:
            checkout.needs_scan, checkout.is_tree_watched = True, False  # so that a request reads it again
            return CheckoutStatus(error=str(refusal))
        return status

    def _watch_git_paths(self, workspace: Workspace, checkout: _Checkout) -> None:
        if self._events:
            base = workspace.worktree.base if workspace.worktree else None
            try:
                checkout.git_paths = list_git_paths(workspace.path, base)
                self._events.set_directories(workspace.id, set(map(os.path.dirname, checkout.git_paths)))
                checkout.is_git_watched = True
            except OSError:
                checkout.is_git_watched = False

    async def _watch_tree(self, workspace: Workspace, checkout: _Checkout) -> bool:
        """Returns whether a watch is new."""
        checkout.needs_scan = False
        if not (self._events and workspace.worktree):
            checkout.is_tree_watched = True
            return False
        directories = await trio.to_thread.run_sync(
            list_tree_directories, workspace.path, checkout.ignored_paths, abandon_on_cancel=True
        )
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            has_new_watch = self._events.set_directories(workspace.id + _TREE_KEY_SUFFIX, directories or ())
        except OSError:
            checkout.is_tree_watched = False
            return False
        checkout.is_tree_watched = directories is not None
        checkout.needs_scan |= has_new_watch  # a subdirectory may have been created before its parent's watch
        return has_new_watch
