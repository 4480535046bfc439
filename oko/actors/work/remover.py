"""Ends a workspace's agent, runs `teardown`, and removes its worktree and branch."""

import os
from collections.abc import Collection
from contextlib import suppress

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.work.agent_control import AgentControl
from oko.actors.work.command_runner import CommandFailure, CommandRunner
from oko.actors.work.store import Environment, WorkspaceStore, run_blocking
from oko.core.errors import Refusal
from oko.core.terminals import AgentState
from oko.core.work.project import Project
from oko.core.work.results import Removal
from oko.core.work.workspace import CommandKind, Workspace
from oko.io.registers import work_items
from oko.io.system.paths import is_inside
from oko.io.work.git import Git
from oko.io.work.pull_requests import read_pull_request
from oko.io.work.removal import RemovalPlan, plan_removal, remove_worktree


@frozen
class WorkspaceRemover:
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _command_runner: CommandRunner
    _agents: AgentControl

    async def check_removal(self, workspace: Workspace, env: Environment, *, discard: bool) -> None:
        """Raises what `remove_workspace` would, before a running check is cancelled for it."""
        git = Git(workspace.repository, env).without_hooks()
        merged_commits = await self._check_pull_request(git, workspace, discard=discard)
        await self._plan_removal(git, workspace, merged_commits, discard=discard)

    async def remove_workspace(
        self, workspace_id: str, author: str, env: Environment, *, discard: bool
    ) -> Removal:
        async with self._workspaces.get_workspace_lock(workspace_id):
            workspace = self._workspaces.get_workspace(workspace_id)
            require_available(workspace)
            if not os.path.isdir(workspace.git_directory) and not os.path.lexists(workspace.path):
                return await self._delete_workspace_record(workspace, author, discard=discard)
            git = Git(workspace.repository, env).without_hooks()
            merged_commits = await self._check_pull_request(git, workspace, discard=discard)
            await self._plan_removal(git, workspace, merged_commits, discard=discard)
            project = await self._workspaces.read_project(workspace.repository)
            return await self.remove_locked_workspace(
                workspace, author, git, project, merged_commits, discard=discard
            )

    async def remove_locked_workspace(
        self,
        workspace: Workspace,
        author: str,
        git: Git,
        project: Project,
        merged_commits: Collection[str] = (),
        *,
        discard: bool = False,
    ) -> Removal:
        """The caller holds the workspace's lock."""
        assert workspace.worktree
        self._require_unshared_worktree(workspace)
        if status := self._fleet.work.find_workspace_terminal(workspace):
            await self._agents.end_agent(status.launch.id, author)
        warning = await self._run_teardown(workspace, project, git.env, discard=discard)
        async with self._workspaces.get_repository_lock(workspace):
            plan = await self._plan_removal(git, workspace, merged_commits, discard=discard)
            manifest_path = self._workspaces.get_manifest_path(workspace)
            removal = await run_blocking(remove_worktree, git, workspace, plan, manifest_path)
        has_commits = any(commit != workspace.worktree.start_commit for commit in plan.commits)
        is_merged = has_commits and not plan.unmerged_work
        outcome = f"its work is saved as {removal.saved_ref}" if removal.saved_ref else "it had no commit"
        reason = f"its worktree was removed, and {'its work is merged' if is_merged else outcome}"
        await self._record_removal(workspace, author, reason, is_merged=is_merged)
        return evolve(removal, warning=warning)

    async def _delete_workspace_record(self, workspace: Workspace, author: str, *, discard: bool) -> Removal:
        if not discard:
            raise Refusal(
                f"{workspace.repository} is missing; if it was deleted, --discard forgets the worktree"
            )
        if status := self._fleet.work.find_workspace_terminal(workspace):
            await self._agents.end_agent(status.launch.id, author)
        await self._record_removal(workspace, author, "its repository is missing", is_merged=False)
        assert workspace.worktree
        return Removal(name=workspace.name, branch=workspace.worktree.branch, repository_missing=True)

    async def _record_removal(
        self, workspace: Workspace, author: str, reason: str, *, is_merged: bool
    ) -> None:
        await self._store.write(work_items.record_removal, workspace.id, author, reason, is_merged=is_merged)
        if workspace.item:
            await self._agents.remove_reports(workspace.item.id)
        with suppress(OSError):  # the logs' retention counts from now
            os.utime(self._workspaces.get_state_path(workspace, ""))

    async def _plan_removal(
        self, git: Git, workspace: Workspace, merged_commits: Collection[str], *, discard: bool
    ) -> RemovalPlan:
        self._require_unshared_worktree(workspace)
        plan = await run_blocking(plan_removal, git, workspace, merged_commits)
        if plan.unmerged_work and not discard:
            raise Refusal(
                f"{workspace.name} has {plan.unmerged_work}; `oko diff {workspace.name}` shows the work, and "
                f"`oko rm {workspace.name} --discard` saves it under a ref and removes the worktree"
            )
        return plan

    async def _check_pull_request(self, git: Git, workspace: Workspace, *, discard: bool) -> list[str]:
        """Returns the commit that its pull request merged, if any."""
        if not (url := workspace.pull_request and workspace.pull_request.url):
            return []
        try:
            state, commit = await run_blocking(read_pull_request, git, url)
        except Refusal:  # offline; the comparison with the base still protects the work
            return []
        if state == "OPEN" and not discard:
            raise Refusal(f"its pull request {url} is still open; --discard removes the worktree anyway")
        return [commit] if state == "MERGED" else []

    async def _run_teardown(
        self, workspace: Workspace, project: Project, env: Environment, *, discard: bool
    ) -> str | None:
        """Returns a warning if it did not run, or failed and `discard` is set."""
        if not (project.settings.teardown and os.path.isdir(workspace.path)):
            return None
        if not project.is_trusted:
            return f"the teardown command did not run, because {project.path} is not trusted"
        try:
            await self._command_runner.run_command(workspace, CommandKind.TEARDOWN, project.settings, env)
        except CommandFailure as failure:
            if not discard:
                raise Refusal(
                    f"only --discard removes it, because {failure.format_with_output()}"
                ) from failure
            return failure.format_with_output()
        return None

    def _require_unshared_worktree(self, workspace: Workspace) -> None:
        fleet = self._fleet
        keys = [
            status.launch.key
            for status in fleet.list_running_terminals()
            if status.launch.workspace != workspace.id and is_inside(status.launch.cwd, workspace.path)
        ]
        for session, activity in fleet.activity.items():
            if (
                (cwd := activity.cwd or "").startswith(workspace.path)
                and is_inside(cwd, workspace.path)
                and not fleet.has_run_in_terminal(session)
            ):
                reported_status = fleet.reported_statuses.get(session)
                is_working = fleet.build_agent(session).state in (AgentState.WORKING, AgentState.DIALOG)
                keys += [session] * bool(is_working or (reported_status and reported_status.is_running))
        if keys:
            raise Refusal(f"{fleet.get_label(keys[0])} also works in {workspace.path}; end it first")


def require_available(workspace: Workspace) -> None:
    if workspace.is_merging or workspace.is_starting:
        activity = "is in the merge queue" if workspace.is_merging else "is still being set up"
        raise Refusal(f"{workspace.name} {activity}; `oko work list` shows when that has ended")
