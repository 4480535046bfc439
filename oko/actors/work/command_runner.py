"""Runs the commands of `.oko.toml`, a few at a time, each with its agent's rights towards Oko."""

import os
import time
from collections.abc import Callable

import trio
from attrs import Factory, evolve, frozen

from oko.actors.state.fleet import FleetState
from oko.actors.work.store import Environment, WorkspaceStore, run_blocking
from oko.core.errors import Refusal
from oko.core.terminals import generate_terminal_id
from oko.core.text import truncate_to_line
from oko.core.work.project import ProjectSettings
from oko.core.work.workspace import CommandKind, CommandRun, Workspace
from oko.harness import get_marker_variables
from oko.harness.traits import MarkerKind
from oko.io.system.environment import build_agent_variables, strip_repository_variables
from oko.io.system.home import Home
from oko.io.system.origins import mark_agent
from oko.io.work.changes import list_hidden_changes, read_status
from oko.io.work.git import Git, format_paths
from oko.io.work.ignored_files import preserve_files
from oko.io.work.shell_command import read_log_tail, run_shell_command
from oko.io.work.snapshots import save_working_tree

_MAX_CONCURRENT_COMMANDS = max(2, min((os.process_cpu_count() or 1) // 2, 4))


class CommandFailure(Refusal):
    def __init__(self, cause: str, output: str, log_path: str) -> None:
        super().__init__(cause)
        self.output = output
        self.log_path = log_path

    def format_with_output(self) -> str:
        return f"{self}; its log is {self.log_path}" + f", which ends:\n{self.output}" * bool(self.output)


class CheckoutChanged(CommandFailure):
    """The check passed, but not on the committed tree."""


@frozen
class CommandRunner:
    _home: Home
    _fleet: FleetState
    _workspaces: WorkspaceStore
    _capacity_limiter: trio.CapacityLimiter = Factory(lambda: trio.CapacityLimiter(_MAX_CONCURRENT_COMMANDS))

    async def run_command(
        self, workspace: Workspace, kind: CommandKind, settings: ProjectSettings, env: Environment
    ) -> None:
        """`settings` must be trusted. Raises CommandFailure."""
        name = CommandKind.VERIFY if kind is CommandKind.MERGE else kind
        if (command := settings.commands.get(name)) is None:
            return
        status = self._fleet.work.find_workspace_terminal(workspace)
        terminal_id = status.launch.id if status else generate_terminal_id()  # one with no rights
        env = {
            key: value
            for key, value in strip_repository_variables(env).items()
            if key not in get_marker_variables(MarkerKind.SESSION_ID)
        }
        env |= build_agent_variables(self._home, terminal_id) | workspace.variables | {"PWD": workspace.path}
        log_path = self._workspaces.get_log_path(workspace, kind)
        async with self._capacity_limiter:
            self._workspaces.ensure_state_directory(workspace)
            await run_blocking(_remove_log, log_path)  # so that no reader takes it for this run's
            run = CommandRun(kind=kind, command=command, started_at=time.time())
            await self._workspaces.update_workspace(workspace.id, last_run=run)
            failure = await run_shell_command(
                command,
                workspace.path,
                env,
                log_path,
                settings.timeout,
                on_start=lambda pid: mark_agent(pid, self._home, terminal_id),
                preserves_daemons=kind is CommandKind.SETUP,
            )
        last_run = evolve(run, ended_at=time.time(), failure=failure)
        await self._workspaces.update_workspace(workspace.id, last_run=last_run)
        if failure:
            cause = f"the {name} command `{truncate_to_line(command)}` {failure}"
            raise CommandFailure(cause, await run_blocking(read_log_tail, log_path), log_path)

    async def run_check(
        self,
        workspace: Workspace,
        kind: CommandKind,
        settings: ProjectSettings,
        git: Git,
        commit: str,
        is_agent_paused: Callable[[], bool],
    ) -> None:
        """Runs `verify` in a checkout that equals `commit`. Raises CommandFailure.

        While `is_agent_paused`, new untracked files are the check's own, and are moved out of a worktree.
        """
        log_path, failure = self._workspaces.get_log_path(workspace, kind), None
        if hidden_paths := await self._workspaces.run_in_checkout(workspace, git, list_hidden_changes):
            raise Refusal(
                f"{workspace.name} has uncommitted changes that `git update-index` hides: "
                f"{format_paths(hidden_paths)}; commit or revert them first"
            )
        try:
            await self.run_command(workspace, kind, settings, git.env)
        except CommandFailure as error:
            failure = error
        entries = await self._workspaces.run_in_checkout(workspace, git, read_status)
        untracked_paths = [entry.path for entry in entries if entry.is_untracked]
        if untracked_paths and workspace.worktree and is_agent_paused():
            await self._workspaces.run_in_checkout(
                workspace, git, _move_check_outputs, workspace, untracked_paths, log_path
            )
        if failure:
            raise failure
        if changed_paths := [entry.path for entry in entries if not entry.is_untracked]:
            change = f"{format_paths(changed_paths)} changed"
        elif await self._workspaces.run_in_checkout(workspace, git, Git.find_commit, "HEAD") != commit:
            change = "HEAD moved"
        else:
            return
        raise CheckoutChanged(f"{change} during the check, so it did not verify {commit[:12]}", "", log_path)


def _remove_log(log_path: str) -> None:
    if os.path.lexists(log_path):
        os.unlink(log_path)


def _move_check_outputs(git: Git, workspace: Workspace, paths: list[str], log_path: str) -> None:
    """The user may have written one of them, so a ref has them too: the directory expires."""
    saved_ref = save_working_tree(git, workspace)
    directory = preserve_files(workspace, paths)
    with open(log_path, "a", encoding="utf-8") as file:
        file.write(
            f"\n[Oko] The check left {format_paths(paths)}, which is now in {directory} and {saved_ref}\n"
        )
