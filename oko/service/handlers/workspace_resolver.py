"""Resolves the NAME of `done`, `diff`, `merge` and the like to a workspace."""

import os
import time
from collections.abc import Callable, Mapping

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.actors.work.store import WorkspaceStore, run_blocking
from oko.core.errors import Refusal, UsageError
from oko.core.os_text import OsText
from oko.core.roles import get_supervisor
from oko.core.work.names import generate_workspace_id
from oko.core.work.workspace import Workspace
from oko.io.registers.defects import list_unfinished_defects
from oko.io.registers.workspaces import find_removed_worktree
from oko.io.system.environment import strip_oko_variables
from oko.io.work.git import Git
from oko.io.work.layout import locate_directory
from oko.service.context import RequestContext
from oko.service.handlers.enclosing_worktree import select_enclosing
from oko.service.resolver import SessionResolver, UnknownSessionError


@frozen
class WorkTarget:
    workspace: Workspace  # not stored, for an agent in a checkout of the user's that has had no `done`
    key: str | None  # of its agent
    item_id: str | None = None  # if NAME is an item that has no worktree


@frozen
class WorkspaceResolver:
    _fleet: FleetState
    _transcripts: Transcripts
    _resolver: SessionResolver
    _workspaces: WorkspaceStore
    _store: RegisterStore

    async def resolve_target(
        self, context: RequestContext, raw_id: str | None, cwd: str | None, *, read_only: bool = False
    ) -> WorkTarget:
        fleet = self._fleet
        if raw_id is None and context.caller.is_operator:
            return self._build_target(self._find_enclosing_worktree(cwd))
        if raw_id is None:
            status = fleet.terminals.get(context.caller.terminal or "")
            return await self._resolve_agent(status.launch.key if status else context.caller.name)
        status = fleet.find_terminal_by_name(name := raw_id.strip().casefold())
        is_agent = status and (status.is_running or status.launch.workspace in fleet.workspaces)
        if not is_agent and (workspace := self._find_by_name(name)):
            item = None if workspace.worktree else workspace.item  # a checkout's agent may have several
            item_id = item.id if item and item.is_unfinished and item.id.casefold() == name else None
            return evolve(self._build_target(workspace), item_id=item_id)
        # An item's id, such as D3, is also a prefix of many session ids.
        if not is_agent and (item_target := await self._resolve_item(name)):
            return item_target
        try:
            target = await self._resolver.resolve_target(raw_id, read_only=read_only)
        except UnknownSessionError:
            raise await self._build_unknown_name_error(raw_id.strip()) from None
        if target.terminal and (workspace_id := target.terminal.launch.workspace):
            if workspace_id not in fleet.workspaces:
                raise Refusal(f"the worktree of {target.terminal.launch.name} was already removed")
            return self._build_target(fleet.workspaces[workspace_id])
        return await self._resolve_agent(target.key)

    async def resolve_worktree(
        self, context: RequestContext, raw_id: str | None, cwd: str | None, verb: str
    ) -> Workspace:
        """For the operations that only the operator and the agent's supervisor may call."""
        target = await self.resolve_target(context, raw_id, cwd)
        workspace = target.workspace
        if not workspace.worktree:
            raise Refusal(
                f"{workspace.name} works in {workspace.path}, which is not a worktree that Oko made"
            )
        is_running = target.key is not None and self._fleet.is_running(target.key)
        supervisor = get_supervisor(self._fleet.roles, target.key) or (
            None if is_running else workspace.supervisor
        )
        if not (context.caller.is_operator or (supervisor and context.matches_caller_history(supervisor))):
            raise context.build_forbidden_error(
                f"{verb} {workspace.name}, since it is not that agent's supervisor"
            )
        return workspace

    def select_environment(
        self, context: RequestContext, workspace: Workspace, env: Mapping[OsText, OsText] | None
    ) -> dict[str, str]:
        is_used = env and context.caller.is_operator
        return self._workspaces.select_environment(
            workspace, {str(key): value for key, value in (env or {}).items()} if is_used else None
        )

    def _build_target(self, workspace: Workspace) -> WorkTarget:
        return WorkTarget(workspace, self._fleet.work.get_workspace_key(workspace))

    def _find_by_name(self, name: str) -> Workspace | None:
        def select_workspaces(get_name: Callable[[Workspace], str | None]) -> list[Workspace]:
            return [
                other
                for other in self._fleet.workspaces.values()
                if (get_name(other) or "").casefold() == name
            ]

        matches = (
            select_workspaces(lambda other: other.name if other.worktree else None)
            or select_workspaces(lambda other: other.item.id if other.item else None)
            or select_workspaces(lambda other: other.id)
            or select_workspaces(lambda other: other.group)[:1]
        )
        if len(matches) > 1:
            choices = ", ".join(f"{other.id} ({other.path})" for other in matches)
            raise Refusal(f"{name} names several worktrees; pass the id of one: {choices}")
        return matches[0] if name and matches else None

    def _find_enclosing_worktree(self, cwd: str | None) -> Workspace:
        if cwd is None or not os.path.isabs(cwd):
            raise UsageError(f"the request needs an id, or an absolute cwd; got the cwd {cwd}")
        candidates = ((other.path, other) for other in self._fleet.workspaces.values() if other.worktree)
        return select_enclosing(cwd, candidates, "`oko work list` shows the names")[0]

    async def _resolve_item(self, name: str) -> WorkTarget | None:
        """An unfinished item that has no workspace resolves to its owner."""
        items = await self._store.read(list_unfinished_defects) if self._store.exists() else {}
        if (item := items.get(name.upper())) is None:
            return None
        if item.owner is None:
            raise Refusal(f"{item.id} has no agent; `oko defects assign {item.id} --owner NAME` sets one")
        return evolve(await self._resolve_agent(item.owner), item_id=item.id)

    async def _build_unknown_name_error(self, name: str) -> Refusal:
        if not (self._store.exists() and (workspace := await self._store.read(find_removed_worktree, name))):
            return Refusal(
                f"no agent, worktree or unfinished work item is named {name}; `oko work list` shows them"
            )
        history_hint = f"; `oko defects show {workspace.item.id}` shows its history" if workspace.item else ""
        return Refusal(f"the worktree {workspace.name} was already removed{history_hint}")

    async def _resolve_agent(self, key: str) -> WorkTarget:
        if workspace := self._fleet.work.find_workspace(key):
            return WorkTarget(workspace, key)
        activity = await self._transcripts.load_activity(key)
        label = self._fleet.get_label(key)
        if (cwd := self._fleet.build_agent(key, activity).cwd) is None:
            raise Refusal(f"the directory of {label} is not known")
        location = await run_blocking(locate_directory, Git(cwd, strip_oko_variables(os.environ)))
        workspace = Workspace(
            id=generate_workspace_id(),
            name=label,
            path=location.checkout,
            repository=location.repository,
            git_directory=location.git_directory,
            created_at=time.time(),
        )
        return WorkTarget(workspace, key)
