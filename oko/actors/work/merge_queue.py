"""Orders one repository's merges, and sends a failure to its agent for `--resolve`."""

import math
from collections.abc import Mapping

import trio
from attrs import Factory, define, evolve

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, ConditionSignal, detached
from oko.actors.state.fleet import FleetState
from oko.actors.work.agent_control import AgentControl
from oko.actors.work.command_runner import CommandFailure
from oko.actors.work.merger import BranchMerger
from oko.actors.work.store import Environment, WorkspaceStore, run_blocking
from oko.core.errors import Refusal
from oko.core.work.messages import format_merge_failure
from oko.core.work.results import FailedWork, MergedWork
from oko.core.work.workspace import Merge, MergeStage, Workspace
from oko.io.registers import work_items
from oko.io.system.timeouts import Timeouts
from oko.io.work.changes import find_base
from oko.io.work.git import Git
from oko.io.work.merging import MergeConflict

_MAX_RESOLVE_COUNT = 3  # each one spends the agent's quota


@define(eq=False)
class MergeQueue(Actor):
    ask_timeout_seconds = math.inf  # each command has its own timeout

    _git_directory: str
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _merger: BranchMerger
    _agents: AgentControl
    _queue_lock: trio.StrictFIFOLock = Factory(trio.StrictFIFOLock)

    async def start(self, nursery: trio.Nursery) -> None:
        for workspace in list(self._fleet.workspaces.values()):
            if workspace.git_directory == self._git_directory and workspace.is_merging:
                async with self._workspaces.get_workspace_lock(workspace.id):
                    await self._merger.recover_merge(workspace)

    @detached
    async def merge_branches(
        self, envs_by_workspace: Mapping[str, Environment], merge: Merge
    ) -> dict[str, MergedWork | FailedWork]:
        """Queues every workspace, and then merges each in order."""
        results: dict[str, MergedWork | FailedWork] = {}
        queued_workspaces = []
        for workspace_id in envs_by_workspace:
            name = workspace_id
            try:
                name = self._workspaces.get_workspace(workspace_id).name
                queued_workspaces.append(await self._store.write(work_items.queue_merge, workspace_id, merge))
            except Refusal as refusal:
                results[workspace_id] = FailedWork(name=name, cause=str(refusal))
        for workspace in queued_workspaces:
            try:
                results[workspace.id] = await self._merge_branch(workspace, envs_by_workspace[workspace.id])
            except Refusal as refusal:
                results[workspace.id] = await self._handle_failure(workspace, merge, refusal)
        return results

    async def _merge_branch(self, workspace: Workspace, env: Environment) -> MergedWork:
        await self._wait_for_turn_end(workspace)
        async with self._workspaces.get_workspace_lock(workspace.id), self._queue_lock:
            workspace = self._workspaces.get_workspace(workspace.id)
            if self._workspaces.is_agent_active(workspace):
                raise Refusal("its agent began another turn meanwhile; merge it once that has ended")
            return await self._merger.merge_branch(workspace, env)

    async def _wait_for_turn_end(self, workspace: Workspace) -> None:
        """An agent calls `done` before the end of its turn, and the rebase changes its files."""
        change_signal = ConditionSignal()
        with self._fleet.terminals.subscribe(lambda _: change_signal.notify_all()):
            if not await change_signal.wait_until(
                lambda: not self._workspaces.is_agent_active(workspace), Timeouts.turn_end
            ):
                raise Refusal("its agent is still in a turn; wait for that, or interrupt it")

    async def _handle_failure(self, workspace: Workspace, merge: Merge, refusal: Refusal) -> FailedWork:
        result = FailedWork(name=workspace.name, cause=str(refusal))
        if isinstance(refusal, CommandFailure):
            result = evolve(result, output=refusal.output, log=refusal.log_path)
        if merge.resolve and isinstance(refusal, CommandFailure | MergeConflict):
            try:
                await self._send_failure(workspace, merge, result)
                return evolve(result, resolving=True)
            except Refusal as send_refusal:
                result = evolve(result, cause=f"{refusal}; that was not sent to its agent: {send_refusal}")
        await self._merger.end_merge(
            workspace, failure=f"it was not merged: {result.cause}" if merge.resolve_count else None
        )
        return result

    async def _send_failure(self, workspace: Workspace, merge: Merge, result: FailedWork) -> None:
        status = self._fleet.work.find_workspace_terminal(workspace)
        if status is None or not status.is_running:
            verb = "restart" if status and status.launch.is_plain_program else "sessions resume"
            raise Refusal(f"it is not running; `oko {verb} {workspace.name}` starts it")
        if reason := self._workspaces.find_message_refusal(status.launch):
            raise Refusal(reason)
        if merge.resolve_count >= _MAX_RESOLVE_COUNT:
            raise Refusal(f"it has already tried {merge.resolve_count} times")
        git = Git(workspace.repository, self._workspaces.select_environment(workspace, None))
        base, _ = await run_blocking(find_base, git, workspace)
        if workspace.item:
            await self._store.write(
                work_items.reopen_item, workspace.item.id, status.launch.key, merge.requested_by, result.cause
            )
            await self._agents.remove_reports(workspace.item.id)
        # The agent is asked to change the diff, so its digest no longer applies.
        merge = evolve(merge, stage=MergeStage.RESOLVING, resolve_count=merge.resolve_count + 1, digest=None)
        await self._workspaces.update_workspace(workspace.id, merge=merge)
        await self._agents.send_notice(
            status.launch.id, format_merge_failure(base, result.cause, result.output)
        )
