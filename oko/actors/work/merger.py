"""The steps of one merge: rebase, verify, fast-forward, clean up. Each is stored first, for recovery."""

import fcntl
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from attrs import evolve, frozen

from oko.actors.governance.attribution import Attributor
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.work.agent_control import AgentControl
from oko.actors.work.command_runner import CommandRunner
from oko.actors.work.remover import WorkspaceRemover
from oko.actors.work.store import Environment, WorkspaceStore, run_blocking
from oko.actors.work.verifier import attribute_commit
from oko.core.errors import Refusal
from oko.core.work.project import Project, ProjectSettings
from oko.core.work.results import MergedWork
from oko.core.work.workspace import CommandKind, MergeStage, Verification, VerificationState, Workspace
from oko.io.registers import work_items
from oko.io.system.files import lock_file
from oko.io.work import merging
from oko.io.work.changes import find_base, require_patch_digest
from oko.io.work.git import TIMEOUT_SECONDS, Git

_MAX_REBASE_COUNT = 3  # while the base keeps moving

log = logging.getLogger(__name__)


@frozen
class BranchMerger:
    """Its caller holds the workspace's lock, and merges one branch of a repository at a time."""

    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _runner: CommandRunner
    _remover: WorkspaceRemover
    _attributor: Attributor
    _agents: AgentControl

    async def merge_branch(self, workspace: Workspace, env: Environment) -> MergedWork:
        """After a Refusal no branch has changed, and the caller must call `end_merge`."""
        async with self._open_git(workspace, env) as git:
            project = await self._workspaces.read_project(workspace.repository)
            settings = project.require_trust()
            for _ in range(_MAX_REBASE_COUNT):
                if base := await self._advance_base(workspace, git, settings):
                    return await self._finish_merge(workspace.id, git, project, base)
        raise Refusal(f"its base moved during each of {_MAX_REBASE_COUNT} attempts")

    async def recover_merge(self, workspace: Workspace) -> None:
        """Finishes a merge that has reached the base, and undoes any other."""
        merge, workspaces = workspace.merge, self._workspaces
        assert merge
        failure = "its merge was interrupted, and no branch has changed"
        try:
            async with self._open_git(workspace, workspaces.select_environment(workspace, None)) as git:
                base, tip = await run_blocking(find_base, git, workspace)
                commit = merge.candidate_commit
                if commit and (
                    merge.stage is MergeStage.LANDED or await run_blocking(git.is_ancestor, commit, tip)
                ):
                    project = await workspaces.read_project(workspace.repository)
                    if warning := (await self._finish_merge(workspace.id, git, project, base)).warning:
                        await self.end_merge(workspace, failure=warning)
                    return
                if merge.stage is MergeStage.REBASING:
                    own_commits = {tip, merge.original_commit or tip, commit or tip}
                    saved_ref = await workspaces.run_in_checkout(
                        workspace, git, merging.restore_branch, workspace, own_commits, is_recovery=True
                    )
                    failure += f"; its worktree's state is saved as {saved_ref}" * bool(saved_ref)
        except Refusal as refusal:
            failure = f"its merge was interrupted, and could not be finished or undone: {refusal}"
        await self.end_merge(workspace, failure=failure, last_run=None)

    async def end_merge(self, workspace: Workspace, **changes: object) -> None:
        try:
            await self._workspaces.update_workspace(workspace.id, merge=None, **changes)
        except Refusal as refusal:  # the next service recovers it
            log.warning("the end of %s's merge was not recorded: %s", workspace.name, refusal)

    @asynccontextmanager
    async def _open_git(self, workspace: Workspace, env: Environment) -> AsyncIterator[Git]:
        """First waits for any git process that a killed service left running for this workspace."""
        self._workspaces.ensure_state_directory(workspace)
        lock_path = self._workspaces.get_state_path(workspace, "git.lock")
        with await run_blocking(lock_file, lock_path, TIMEOUT_SECONDS) as file:
            try:
                yield Git(workspace.repository, env, lock_descriptors=(file.fileno(),))
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a hook's daemon may have inherited it

    async def _advance_base(self, workspace: Workspace, git: Git, settings: ProjectSettings) -> str | None:
        """Returns the base's name once it has the work, or None if it moved meanwhile.

        Otherwise, and after a Refusal, the worktree is back on its unchanged branch.
        """
        assert workspace.merge
        workspaces = self._workspaces
        plan = await workspaces.run_in_checkout(workspace, git, merging.plan_merge, workspace)
        if (digest := workspace.merge.digest) is not None:
            await workspaces.run_in_checkout(
                workspace, git, require_patch_digest, plan.fork_commit, plan.original_commit, digest
            )
        merge = evolve(workspace.merge, stage=MergeStage.REBASING, original_commit=plan.original_commit)
        commit, own_commits = plan.original_commit, {plan.base_commit, plan.original_commit}
        squash_title = (workspace.item.title if workspace.item else workspace.name) if merge.squash else None

        async def restore_branch() -> str | None:
            return await workspaces.run_in_checkout(
                workspace, git, merging.restore_branch, workspace, own_commits
            )

        try:
            if plan.fork_commit != plan.base_commit or merge.squash:
                await workspaces.update_workspace(workspace.id, merge=merge)
                commit = await workspaces.run_in_checkout(
                    workspace, git, merging.build_candidate, workspace, plan, squash_title
                )
                own_commits.add(commit)
            merge = evolve(merge, candidate_commit=commit)
            if settings.verify and not workspace.verification.has_passed(commit, settings.verify):
                await workspaces.update_workspace(workspace.id, merge=merge)
                await self._runner.run_check(
                    workspace,
                    CommandKind.MERGE,
                    settings,
                    git,
                    commit,
                    lambda: not workspaces.is_agent_active(workspace),
                )
            await workspaces.update_workspace(
                workspace.id, merge=evolve(merge, passed_command=settings.verify or None)
            )
            if await run_blocking(merging.fast_forward_base, git, workspace, plan, commit):
                return plan.base
        except Refusal as refusal:
            try:
                if saved_ref := await restore_branch():
                    refusal.args = (
                        f"{refusal}; what changed in its worktree meanwhile is saved as {saved_ref}",
                    )
            except Refusal as restore_refusal:
                refusal.args = (f"{refusal}; its branch was not checked out again: {restore_refusal}",)
            raise
        if saved_ref := await restore_branch():
            raise Refusal(f"its worktree changed during the merge; those changes are saved as {saved_ref}")
        return None

    async def _finish_merge(self, workspace_id: str, git: Git, project: Project, base: str) -> MergedWork:
        """The base has the work, so a failure here is only a warning. Safe to repeat after a kill."""
        workspace = self._workspaces.get_workspace(workspace_id)
        merge = workspace.merge
        assert merge and merge.original_commit and merge.candidate_commit
        result = MergedWork(
            name=workspace.name,
            commit=merge.candidate_commit,
            base=base,
            work=workspace.item.id if workspace.item else None,
            verified=merge.passed_command is not None,
            other_attempts=tuple(
                other.name
                for other in self._fleet.workspaces.values()
                if other.group and other.group == workspace.group and other.id != workspace.id
            ),
        )
        try:
            if merge.stage is not MergeStage.LANDED:
                saved_ref = await self._workspaces.run_in_checkout(
                    workspace, git, merging.move_branch, workspace, merge.original_commit, result.commit
                )
                workspace = await self._record_landing(workspace, merge.original_commit)
                if saved_ref:
                    raise Refusal(f"it changed during the merge; those changes are saved as {saved_ref}")
            if not merge.keep:
                if self._workspaces.is_agent_active(workspace):
                    raise Refusal("its agent has begun another turn")
                removal = await self._remover.remove_locked_workspace(
                    workspace, merge.requested_by, git.without_hooks(), project
                )
                return evolve(result, removal=removal)
        except Refusal as refusal:
            result = evolve(result, warning=f"it is merged, but its worktree was kept: {refusal}")
        state = VerificationState.PASSED if result.verified else VerificationState.NONE
        verification = Verification(state, result.commit, merge.passed_command)
        await self.end_merge(workspace, verification=verification, group=None)
        return result

    async def _record_landing(self, workspace: Workspace, original_commit: str) -> Workspace:
        item = workspace.item
        is_credited = item is None or (item.revision or "").endswith(original_commit)
        attribution = (
            None if is_credited else await attribute_commit(self._attributor, workspace, original_commit)
        )
        workspace = await self._store.write(work_items.record_merge, workspace.id, attribution)
        if item:
            await self._agents.remove_reports(item.id)
        return workspace
