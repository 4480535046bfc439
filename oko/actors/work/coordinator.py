"""Takes the steps of a work item for which no caller waits, and deletes what has expired."""

import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import trio
from attrs import Factory, define, evolve

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.work.agent_control import AgentControl
from oko.actors.work.merge_queue import MergeQueue
from oko.actors.work.store import STATE_DIRECTORY, WorkspaceStore, run_blocking
from oko.actors.work.verifier import Verifier
from oko.core.errors import Refusal
from oko.core.governance.defects import DefectState
from oko.core.work.results import MergedWork
from oko.core.work.workspace import MergeStage, VerificationState, Workspace
from oko.io.registers.workspaces import list_current_workspaces, list_repositories_since
from oko.io.system.home import Home
from oko.io.work.ignored_files import RETENTION_SECONDS, delete_expired_files

_EXPIRY_INTERVAL_SECONDS = 6 * 3600.0
_EXPIRY_LOOKBACK_SECONDS = 366 * 86400.0
_RETRY_DELAY_SECONDS = 30.0

log = logging.getLogger(__name__)


@define(eq=False)
class WorkCoordinator(Actor):
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _agents: AgentControl
    _get_verifier: Callable[[], Ref[Verifier]]  # these two spawn the actor, which recovers its own work
    _get_merge_queue: Callable[[Workspace], Ref[MergeQueue]]
    _interrupted_starts: set[str]  # the workspaces that an earlier service was starting
    _timer: WakeupTimer = Factory(WakeupTimer)
    _active_ids: set[str] = Factory(set)  # the workspaces that have a step running

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._watch_workspaces, nursery)
        nursery.start_soon(self._delete_expired_periodically)
        for workspace in self._fleet.workspaces.values():
            if workspace.verification.state is VerificationState.RUNNING:
                self._get_verifier()
            if workspace.is_merging:
                self._get_merge_queue(workspace)

    async def _watch_workspaces(self, nursery: trio.Nursery) -> None:
        fleet, pending_ids = self._fleet, set[str]()

        def on_terminal_change(terminal_id: str) -> None:
            if (status := fleet.terminals.get(terminal_id)) and status.launch.workspace in pending_ids:
                self._timer.schedule_in(0)

        with (
            fleet.workspaces.subscribe(lambda _: self._timer.schedule_in(0)),
            fleet.terminals.subscribe(on_terminal_change),
        ):
            while True:
                pending_ids.clear()
                for workspace in fleet.workspaces.values():
                    if workspace.first_message or workspace.merge or workspace.id in self._interrupted_starts:
                        pending_ids.add(workspace.id)
                        if workspace.id not in self._active_ids and (step := self._find_step(workspace)):
                            self._active_ids.add(workspace.id)
                            nursery.start_soon(self._run_step, step, workspace)
                await self._timer.wait()

    def _find_step(self, workspace: Workspace) -> Callable[[Workspace], Awaitable[object]] | None:
        if workspace.id in self._interrupted_starts:
            return self._recover_start
        if workspace.is_busy:
            return None
        status = self._fleet.work.find_workspace_terminal(workspace)
        if workspace.first_message:
            is_ready = status and status.is_running and status.has_prompted and status.launch.register_key
            return (
                self._send_first_message
                if is_ready and status and not status.launch.has_pending_transfer
                else None
            )
        is_done = workspace.item and workspace.item.state is DefectState.REPAIRED
        return self._retry_merge if is_done and not self._workspaces.is_agent_active(workspace) else None

    async def _run_step(self, step: Callable[[Workspace], Awaitable[object]], workspace: Workspace) -> None:
        try:
            await step(workspace)
        except Refusal as refusal:
            log.warning("a step of %s failed: %s", workspace.name, refusal)
            await trio.sleep(_RETRY_DELAY_SECONDS)
        self._active_ids.remove(workspace.id)
        self._timer.schedule_in(0)

    async def _recover_start(self, workspace: Workspace) -> None:
        has_agent = self._fleet.work.find_workspace_terminal(workspace) is not None
        failure = None if has_agent else "its set-up was interrupted, and no agent was started"
        await self._workspaces.update_workspace(
            workspace.id, is_starting=False, failure=failure, last_run=None
        )
        self._interrupted_starts.remove(workspace.id)

    async def _send_first_message(self, workspace: Workspace) -> None:
        try:
            await self._agents.send_first_message(workspace.id)
        except Refusal as refusal:
            await self._workspaces.update_workspace(
                workspace.id, first_message=None, failure=f"its first message failed: {refusal}"
            )

    async def _retry_merge(self, workspace: Workspace) -> None:
        assert workspace.merge
        envs_by_workspace = {workspace.id: self._workspaces.select_environment(workspace, None)}
        merge = evolve(workspace.merge, stage=MergeStage.QUEUED)
        result = (
            await self._get_merge_queue(workspace).ask(MergeQueue.merge_branches, envs_by_workspace, merge)
        )[workspace.id]
        if isinstance(result, MergedWork) and result.warning:
            await self._workspaces.update_workspace(workspace.id, failure=result.warning)
        elif (
            current_workspace := self._fleet.workspaces.get(workspace.id)
        ) and current_workspace.merge == workspace.merge:
            raise Refusal("it could not be queued")

    async def _delete_expired_periodically(self) -> None:
        while True:
            with suppress(Refusal):
                if self._store.exists():
                    since_time = time.time() - _EXPIRY_LOOKBACK_SECONDS
                    for repository in await self._store.read(list_repositories_since, since_time):
                        await run_blocking(delete_expired_files, repository)
                    current_ids = await self._store.read(list_current_workspaces)
                    await run_blocking(
                        _delete_expired_logs, self._home.get_path(STATE_DIRECTORY), current_ids
                    )
            await trio.sleep(_EXPIRY_INTERVAL_SECONDS)


def _delete_expired_logs(directory: str, current_ids: Collection[str]) -> None:
    for entry in os.scandir(directory):
        if entry.name not in current_ids and time.time() - entry.stat().st_mtime > RETENTION_SECONDS:
            shutil.rmtree(entry.path, ignore_errors=True)
