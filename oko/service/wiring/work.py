"""Builds the actors and components that take a work item from its worktree to its merge."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from oko.actors.runtime import ActorGroup, Ref
from oko.core.work.workspace import Workspace
from oko.service.wiring.actors import ActorWiring
lazy from oko.actors.work.agent_control import AgentControl
lazy from oko.actors.work.command_runner import CommandRunner
lazy from oko.actors.work.conflicts import ConflictDetector
lazy from oko.actors.work.coordinator import WorkCoordinator
lazy from oko.actors.work.factory import WorkspaceFactory
lazy from oko.actors.work.listing import WorkListPublisher
lazy from oko.actors.work.merge_queue import MergeQueue
lazy from oko.actors.work.merger import BranchMerger
lazy from oko.actors.work.monitor import WorktreeMonitor
lazy from oko.actors.work.remover import WorkspaceRemover
lazy from oko.actors.work.shared_edits import SharedEditDetector
lazy from oko.actors.work.store import WorkspaceStore
lazy from oko.actors.work.verifier import Verifier


class WorkWiring:
    def __init__(self, actors: ActorWiring, get_agent_control: Callable[[], AgentControl]) -> None:
        self._actor_wiring = actors
        self._get_agent_control = get_agent_control
        self._interrupted_starts: set[str] = set()
        self._merge_queues: ActorGroup[MergeQueue] = ActorGroup(actors.supervisor, "merge queue")

    def record_interrupted_starts(self) -> None:
        """Call before the first request, when every starting workspace is an earlier service's."""
        workspaces = self._actor_wiring.fleet.workspaces.values()
        self._interrupted_starts.update(workspace.id for workspace in workspaces if workspace.is_starting)

    @cached_property
    def workspaces(self) -> WorkspaceStore:
        return WorkspaceStore(self._actor_wiring.home, self._actor_wiring.fleet, self._actor_wiring.store)

    @cached_property
    def runner(self) -> CommandRunner:
        return CommandRunner(self._actor_wiring.home, self._actor_wiring.fleet, self.workspaces)

    @cached_property
    def remover(self) -> WorkspaceRemover:
        actors = self._actor_wiring
        return WorkspaceRemover(
            actors.fleet, actors.store, self.workspaces, self.runner, self._get_agent_control()
        )

    @cached_property
    def factory(self) -> WorkspaceFactory:
        return WorkspaceFactory(
            self._actor_wiring.fleet, self._actor_wiring.store, self.workspaces, self.runner, self.remover
        )

    @cached_property
    def verifier(self) -> Ref[Verifier]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "verifier",
            Verifier,
            actors.fleet,
            actors.store,
            self.workspaces,
            self.runner,
            actors.attributor,
            self._get_agent_control(),
        )

    def start_monitors(self) -> list[Ref[Any]]:
        return [self.monitor, self.conflict_detector, self.shared_edit_detector, self.list_publisher]

    @cached_property
    def monitor(self) -> Ref[WorktreeMonitor]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "worktree monitor",
            WorktreeMonitor,
            actors.fleet,
            actors.monitor_maps.statuses,
            self.workspaces,
            actors.runs_background_tasks,
        )

    @cached_property
    def conflict_detector(self) -> Ref[ConflictDetector]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "conflicts", ConflictDetector, actors.fleet, actors.monitor_maps.conflicts, self.workspaces
        )

    @cached_property
    def shared_edit_detector(self) -> Ref[SharedEditDetector]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "shared edits", SharedEditDetector, actors.fleet, actors.monitor_maps.shared_edits
        )

    @cached_property
    def list_publisher(self) -> Ref[WorkListPublisher]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "work list", WorkListPublisher, actors.fleet, actors.monitor_maps.rows, actors.work_register
        )

    def get_verifier(self) -> Ref[Verifier]:
        return self.verifier

    @cached_property
    def merger(self) -> BranchMerger:
        actors = self._actor_wiring
        return BranchMerger(
            actors.fleet,
            actors.store,
            self.workspaces,
            self.runner,
            self.remover,
            actors.attributor,
            self._get_agent_control(),
        )

    def get_merge_queue(self, workspace: Workspace) -> Ref[MergeQueue]:
        actors = self._actor_wiring
        return self._merge_queues.ensure_actor(
            workspace.git_directory,
            MergeQueue,
            actors.fleet,
            actors.store,
            self.workspaces,
            self.merger,
            self._get_agent_control(),
        )

    @cached_property
    def coordinator(self) -> Ref[WorkCoordinator]:
        actors = self._actor_wiring
        return actors.supervisor.spawn(
            "work coordinator",
            WorkCoordinator,
            actors.home,
            actors.fleet,
            actors.store,
            self.workspaces,
            self._get_agent_control(),
            self.get_verifier,
            self.get_merge_queue,
            self._interrupted_starts,
        )
