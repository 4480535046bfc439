"""Access to a workspace: its record, its lock, its files in `~/.oko`, its environment and its git."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Concatenate

import trio
from attrs import Factory, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, LaunchRecord
from oko.core.work.project import Project
from oko.core.work.workspace import CommandKind, Workspace
from oko.io.registers import work_items
from oko.io.storage.config import find_message_refusal
from oko.io.system.environment import strip_oko_variables
from oko.io.system.home import Home
from oko.io.system.origins import read_environment
from oko.io.work.git import Git
from oko.io.work.layout import require_intact_worktree
from oko.io.work.project_file import read_project

STATE_DIRECTORY = "workspaces"

type Environment = Mapping[str, str]


async def run_blocking[**P, R](job: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Runs `job` in a thread. A file system error becomes a Refusal, so that it crashes no actor."""
    try:
        return await trio.to_thread.run_sync(lambda: job(*args, **kwargs))
    except OSError as error:
        raise Refusal(f"a file operation failed: {error}") from error


async def run_abandonable[**P, R](job: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """As `run_blocking`, for a `job` that only reads. It delays no cancellation and no other thread."""
    try:
        return await trio.to_thread.run_sync(
            lambda: job(*args, **kwargs), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
    except OSError as error:
        raise Refusal(f"a file operation failed: {error}") from error


@frozen
class WorkspaceStore:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _locks_by_key: defaultdict[str, trio.Lock] = Factory(lambda: defaultdict(trio.Lock))

    def get_workspace(self, workspace_id: str) -> Workspace:
        if workspace := self._fleet.workspaces.get(workspace_id):
            return workspace
        raise Refusal("its worktree was removed meanwhile")

    async def update_workspace(self, workspace_id: str, **changes: Any) -> Workspace:
        return await self._store.write(work_items.update_workspace, workspace_id, **changes)

    def get_workspace_lock(self, workspace_id: str) -> trio.Lock:
        """Held by a check, a merge and a removal."""
        return self._locks_by_key[workspace_id]

    def get_repository_lock(self, workspace: Workspace) -> trio.Lock:
        """Held to add or remove a worktree: git fails on another's half-written files."""
        return self._locks_by_key[workspace.git_directory]

    def get_state_path(self, workspace: Workspace, name: str) -> str:
        return self._home.get_path(STATE_DIRECTORY, workspace.id, name)

    def ensure_state_directory(self, workspace: Workspace) -> None:
        self._home.ensure_directory(STATE_DIRECTORY, workspace.id)

    def get_log_path(self, workspace: Workspace, kind: CommandKind) -> str:
        return self.get_state_path(workspace, f"{kind}.log")

    def get_manifest_path(self, workspace: Workspace) -> str:
        return self.get_state_path(workspace, "generated-files.msgpack")

    async def read_project(self, repository: str) -> Project:
        return await run_blocking(read_project, self._home, repository)

    def is_agent_active(self, workspace: Workspace) -> bool:
        """Whether its agent is in a turn, or is about to begin one."""
        status = self._fleet.work.find_workspace_terminal(workspace)
        if status is None or not status.is_running:
            return False
        return status.state is not AgentState.IDLE or bool(status.held and not status.is_blocked_by_draft)

    def find_message_refusal(self, launch: LaunchRecord) -> str | None:
        """Returns why Oko may type none of its own texts to the agent of `launch`, or None."""
        return find_message_refusal(self._home, launch)

    def select_environment(self, workspace: Workspace, operator_env: Environment | None) -> dict[str, str]:
        """The operator's, else that with which the agent was started, else the service's.

        Never a calling session's: it could choose the programs that run outside its sandbox.
        """
        status = self._fleet.work.find_workspace_terminal(workspace)
        if not operator_env and status and status.is_running:
            operator_env = read_environment(status.launch.pid)
        return strip_oko_variables(operator_env or os.environ)

    async def run_in_checkout[**P, R](
        self,
        workspace: Workspace,
        git: Git,
        job: Callable[Concatenate[Git, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Calls `job` in a thread, with `git` in the workspace's directory and without hooks."""
        return await run_blocking(lambda: job(_open_checkout(workspace, git), *args, **kwargs))

    async def inspect_checkout[**P, R](
        self, workspace: Workspace, job: Callable[Concatenate[Git, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """As `run_in_checkout`, for a background `job` that only reads."""
        git = Git(workspace.path, self.select_environment(workspace, None))
        return await run_abandonable(lambda: job(_open_checkout(workspace, git), *args, **kwargs))


def _open_checkout(workspace: Workspace, git: Git) -> Git:
    require_intact_worktree(workspace)
    return git.in_directory(workspace.path).without_hooks()
