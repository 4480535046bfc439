"""Joins the workspaces with their agents, and both with their sessions' costs."""

from __future__ import annotations  # `Protocol` would evaluate them, and so run the lazy imports

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from oko.actors.state.map_view import MapView
from oko.core.governance.defects import Defect
from oko.core.terminals import LaunchRecord, TerminalStatus, select_current_terminal
from oko.core.work.workspace import Workspace
lazy from oko.core.agents import UsageSummary
lazy from oko.core.work.status import AgentOverlap, CheckoutStatus, Overlap, WorkState


class _Fleet(Protocol):
    """The part of `FleetState` that the joins read."""

    terminals: MapView[TerminalStatus]
    workspaces: MapView[Workspace]
    work_items: MapView[Defect]
    checkout_statuses: MapView[CheckoutStatus]
    conflicts: MapView[tuple[Overlap, ...]]
    shared_edits: MapView[tuple[Overlap, ...]]
    usage: MapView[UsageSummary]

    def get_terminal(self, key: str | None) -> TerminalStatus | None: ...
    def find_running_terminal(self, key: str) -> TerminalStatus | None: ...
    def list_workspace_terminals(self, workspace_id: str) -> list[TerminalStatus]: ...
    def is_running(self, key: str) -> bool: ...
    def has_agent(self, key: str) -> bool: ...
    def get_label(self, key: str) -> str: ...


class WorkJoins:
    def __init__(self, fleet: _Fleet) -> None:
        self._fleet = fleet
        self._workspaces_by_owner: dict[str | None, Workspace] = {}  # the latest of each
        self._indexed_change_count = 0  # of `fleet.workspaces`
        # Both outlive a terminal's eviction, since the cost of a work item includes its sessions.
        self._predecessors: dict[str, tuple[str, ...]] = {}  # by session
        self._workspace_sessions: dict[str, dict[str, tuple[str, ...]]] = {}  # by workspace, then terminal id

    def index_sessions(self, launch: LaunchRecord) -> None:
        if launch.predecessors:
            self._predecessors[launch.key] = launch.predecessors
        if launch.workspace:
            sessions_by_terminal = self._workspace_sessions.setdefault(launch.workspace, {})
            sessions_by_terminal[launch.id] = launch.key, *launch.predecessors

    def find_workspace(self, key: str) -> Workspace | None:
        """Returns the agent's worktree, or else the workspace of the latest item that it owns."""
        terminal = self._fleet.get_terminal(key)
        if terminal and (workspace := self._fleet.workspaces.get(terminal.launch.workspace or "")):
            return workspace
        if self._indexed_change_count != (workspaces := self._fleet.workspaces).change_count:
            self._indexed_change_count = workspaces.change_count
            self._workspaces_by_owner = {
                other.item.owner: other for other in workspaces.values() if other.item
            }
        return self._workspaces_by_owner.get(key)

    def find_workspace_terminal(self, workspace: Workspace) -> TerminalStatus | None:
        """Returns the running terminal of the workspace's agent, or else its last one."""
        if not workspace.worktree:
            owner = workspace.item and workspace.item.owner
            return (
                (self._fleet.find_running_terminal(owner) or self._fleet.get_terminal(owner))
                if owner
                else None
            )
        return select_current_terminal(self._fleet.list_workspace_terminals(workspace.id))

    def get_workspace_key(self, workspace: Workspace) -> str | None:
        """Returns the key of the workspace's agent."""
        if status := self.find_workspace_terminal(workspace):
            return status.launch.key
        return workspace.item.owner if workspace.item else None

    def get_sign_key(self, workspace: Workspace) -> str:
        """Returns the key under which the workspace's signs are ranked: its agent's, or else its own id."""
        key = self.get_workspace_key(workspace)
        return key if key and self._fleet.has_agent(key) else workspace.id

    def list_affected_sign_keys(self, workspace_id: str) -> list[str]:
        """Its own id is a key while it has no agent. A conflict is a sign of both agents."""
        other_ids = (overlap.other_id for overlap in self._fleet.conflicts.get(workspace_id, ()))
        workspaces = filter(None, map(self._fleet.workspaces.get, (workspace_id, *other_ids)))
        return [workspace_id, *map(self.get_sign_key, workspaces)]

    def find_work_state(self, key: str) -> WorkState | None:
        """Returns the workspace whose signs belong to `key`, with its status."""
        workspace = self._fleet.workspaces.get(key) or self.find_workspace(key)
        if workspace is None or self.get_sign_key(workspace) != key:
            return None
        return WorkState(workspace, self._fleet.checkout_statuses.get(workspace.id) or CheckoutStatus())

    def list_overlaps(self, key: str, work: WorkState | None) -> list[AgentOverlap]:
        """`work` is the result of `find_work_state(key)`."""
        overlaps = [
            AgentOverlap(
                overlap.other_id, self._fleet.get_label(overlap.other_id), overlap.paths, is_conflict=False
            )
            for overlap in self._fleet.shared_edits.get(key, ())
        ]
        if work and self._fleet.is_running(key) and not work.workspace.merge:
            for overlap in self._fleet.conflicts.get(work.workspace.id, ()):
                other = self._fleet.workspaces.get(overlap.other_id)
                if (
                    other
                    and not other.merge
                    and self._fleet.is_running(other_key := self.get_sign_key(other))
                ):
                    overlaps.append(AgentOverlap(other_key, other.name, overlap.paths, is_conflict=True))
        return overlaps

    def list_agent_sessions(self, key: str) -> set[str]:
        """Includes the sessions whose work it inherited, as at `/clear`."""
        return {key, *self._predecessors.get(key, ())}

    def list_workspace_sessions(self, workspace: Workspace) -> set[str]:
        sessions = {*keys for keys in self._workspace_sessions.get(workspace.id, {}).values()}
        owner = workspace.item.owner if workspace.item else None
        return sessions | self.list_agent_sessions(owner) if owner else sessions

    def list_work_sessions(self) -> set[str]:
        """Returns the sessions whose costs the work list sums."""
        owners = (item.owner for item in self._fleet.work_items.values() if item.owner)
        sessions = {*self.list_workspace_sessions(workspace) for workspace in self._fleet.workspaces.values()}
        return sessions.union(*map(self.list_agent_sessions, owners))

    def sum_costs(self, sessions: Iterable[str]) -> UsageSummary:
        """The result's `cost` is None if no session's cost is known."""
        summaries = list(filter(None, map(self._fleet.usage.get, sessions)))
        costs = [summary.cost for summary in summaries if summary.cost is not None]
        has_unpriced = any(summary.has_unpriced for summary in summaries)
        return UsageSummary(math.fsum(costs) if costs else None, has_unpriced=has_unpriced)

    @contextmanager
    def subscribe(self, on_change: Callable[[str], None]) -> Iterator[None]:
        """Calls `on_change` with the key of each agent whose workspace or checkout status changes."""
        known_workspaces = dict(self._fleet.workspaces)

        def on_workspace_change(workspace_id: str) -> None:
            """Also reports the agent that the workspace had before its change or removal."""
            old_workspace = known_workspaces.pop(workspace_id, None)
            if workspace := self._fleet.workspaces.get(workspace_id):
                known_workspaces[workspace_id] = workspace
            for key in {self.get_workspace_key(other) for other in (old_workspace, workspace) if other}:
                if key:
                    on_change(key)

        with (
            self._fleet.checkout_statuses.subscribe(on_workspace_change),
            self._fleet.workspaces.subscribe(on_workspace_change),
        ):
            yield
