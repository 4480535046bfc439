"""Records a new workspace, and makes its worktree ready to work in."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import trio
from attrs import Factory, evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.work.command_runner import CommandFailure, CommandRunner
from oko.actors.work.remover import WorkspaceRemover
from oko.actors.work.store import Environment, WorkspaceStore, run_blocking
from oko.core.errors import Refusal
from oko.core.shell import format_command
from oko.core.terminals import LaunchRecord
from oko.core.work.names import generate_workspace_id, select_port, validate_worktree_name
from oko.core.work.project import ProjectSettings
from oko.core.work.workspace import BRANCH_PREFIX, CommandKind, Workspace, Worktree
from oko.io.registers.workspaces import save_workspace
from oko.io.work import creation
from oko.io.work.git import Git
from oko.io.work.ignored_files import record_generated_files
from oko.io.work.layout import Location, find_admin_directory, locate_directory, require_intact_worktree


@frozen
class WorktreeSource:
    """What the worktrees of one request start from."""

    git: Git
    location: Location
    base: str | None
    start_commit: str
    used_names: Collection[str]  # of directories and branches, in lowercase
    settings: ProjectSettings  # trusted, if it has a `setup`


@frozen
class WorkspaceFactory:
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _command_runner: CommandRunner
    _workspace_remover: WorkspaceRemover
    naming_lock: trio.Lock = Factory(trio.Lock)  # held from choosing a name until it is recorded

    async def read_source(self, cwd: str, env: Environment, base_ref: str | None = None) -> WorktreeSource:
        git = Git(cwd, env)
        location = await run_blocking(locate_directory, git)
        project = await self._workspaces.read_project(location.repository)
        settings = project.require_trust() if project.settings.setup else ProjectSettings()
        base, start_commit = await run_blocking(creation.resolve_start, git, base_ref)
        used_names = await run_blocking(creation.list_used_names, git, location.repository)
        return WorktreeSource(git, location, base, start_commit, used_names, settings)

    def build_workspace(
        self, source: WorktreeSource, name: str, reserved_workspaces: Sequence[Workspace] = ()
    ) -> Workspace:
        validate_worktree_name(name)
        path = creation.get_worktree_path(source.location.repository, name)
        other_workspaces = *self._fleet.workspaces.values(), *reserved_workspaces
        port = select_port(path, {other.worktree.port for other in other_workspaces if other.worktree})
        return Workspace(
            id=generate_workspace_id(),
            name=name,
            path=path,
            repository=source.location.repository,
            git_directory=source.location.git_directory,
            created_at=time.time(),
            worktree=Worktree(
                branch=BRANCH_PREFIX + name, base=source.base, start_commit=source.start_commit, port=port
            ),
            is_starting=True,
        )

    async def open_worktree(self, launch: LaunchRecord, name: str, env: Environment) -> LaunchRecord:
        """For `sessions start --worktree`: uses the worktree `name`, which it creates if there is none."""
        validate_worktree_name(name)
        source = await self.read_source(launch.cwd, env)
        async with self.naming_lock:
            workspace = self.build_workspace(source, name)
            other_workspaces = self._fleet.workspaces.values()
            stored_workspace = next(
                (other for other in other_workspaces if other.worktree and other.path == workspace.path), None
            )
            exists = find_admin_directory(workspace.path, workspace.git_directory) is not None
            if stored_workspace:
                if stored_workspace.is_starting or stored_workspace.is_merging:
                    raise Refusal(f"the worktree {name} is being set up or merged; name another")
                workspace = stored_workspace
            elif exists:
                workspace = await run_blocking(creation.adopt_worktree, source.git, workspace)
            elif name.casefold() in source.used_names:
                raise build_duplicate_name_error(workspace)
            supervisor = launch.supervisor or workspace.supervisor
            await self._store.write(
                save_workspace, evolve(workspace, is_starting=not exists, supervisor=supervisor)
            )
        if exists:
            require_intact_worktree(workspace)
        else:
            await self.prepare_worktree(source, workspace, launch.started_by, is_new=not stored_workspace)
            await self._workspaces.update_workspace(workspace.id, is_starting=False)
        return assign_worktree(launch, source, workspace)

    async def prepare_worktree(
        self, source: WorktreeSource, workspace: Workspace, author: str, *, is_new: bool = True
    ) -> None:
        """`workspace` is recorded. After a failure, a new one is removed again."""
        git = source.git
        try:
            async with self._workspaces.get_repository_lock(workspace):
                await run_blocking(creation.add_worktree, git, workspace, reuses_branch=not is_new)
            has_copies = await run_blocking(creation.copy_included_files, git, workspace)
            await self._command_runner.run_command(workspace, CommandKind.SETUP, source.settings, git.env)
            if has_copies or source.settings.setup:
                self._workspaces.ensure_state_directory(workspace)
                manifest_path = self._workspaces.get_manifest_path(workspace)
                await self._workspaces.run_in_checkout(workspace, git, record_generated_files, manifest_path)
        except Refusal as refusal:
            cause = refusal.format_with_output() if isinstance(refusal, CommandFailure) else str(refusal)
            await self.abandon_workspace(workspace, author, git.env, removes_worktree=is_new)
            raise Refusal(f"no agent was started, because {cause}") from refusal

    async def abandon_workspace(
        self, workspace: Workspace, author: str, env: Environment, *, removes_worktree: bool = True
    ) -> None:
        with suppress(Refusal):  # `work list` shows what is left
            await self._workspaces.update_workspace(workspace.id, is_starting=False, first_message=None)
            if removes_worktree:
                await self._workspace_remover.remove_workspace(workspace.id, author, env, discard=True)


def build_duplicate_name_error(workspace: Workspace) -> Refusal:
    assert workspace.worktree
    branch, path = workspace.worktree.branch, workspace.path
    return Refusal(
        f"the branch {branch} or the directory {path} exists from earlier work; choose another name, or "
        f"continue it with `{format_command(['git', 'worktree', 'add', path, branch])}` and "
        f"`oko sessions start --worktree {workspace.name}`"
    )


def assign_worktree(launch: LaunchRecord, source: WorktreeSource, workspace: Workspace) -> LaunchRecord:
    """The agent starts in the worktree's counterpart of the caller's directory, if it has one."""
    directory = os.path.normpath(os.path.join(workspace.path, source.location.prefix))
    is_usable = os.path.isdir(directory) and os.path.realpath(directory) == directory
    return evolve(
        launch,
        workspace=workspace.id,
        worktree=workspace.path,
        cwd=directory if is_usable else workspace.path,
    )
