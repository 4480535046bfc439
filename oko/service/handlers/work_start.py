"""The handler of `oko new`: an agent for each harness, each in a worktree if there is a task."""

import os
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from attrs import asdict, evolve, fields_dict, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.work.factory import (
    WorkspaceFactory,
    WorktreeSource,
    assign_worktree,
    build_duplicate_name_error,
)
from oko.actors.work.store import WorkspaceStore
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.start import StartSessionRequest
from oko.api.work_start import (
    FailedStart,
    StartedAgent,
    StartWorkRequest,
    StartWorkResponse,
    WorkStartOperations,
)
from oko.core.answers import format_answer_hint
from oko.core.delivery.records import NEW_DEFECT
from oko.core.delivery.state import DeliveryStatus, sanitize_text
from oko.core.errors import Refusal, UsageError
from oko.core.governance.defects import Defect
from oko.core.hosts.addresses import format_launch_address
from oko.core.limits import MAX_ATTEMPTS
from oko.core.terminals import TerminalStatus
from oko.core.work.names import derive_attempt_names, derive_name, iter_numbered_names
from oko.core.work.workspace import FirstMessage, Workspace, validate_budget
from oko.io.registers import peer_items, work_items
from oko.io.registers.workspaces import save_workspace
from oko.service.context import RequestContext
from oko.service.handlers.initial_message import InitialMessageSender
from oko.service.handlers.launcher import ExitedAtStartError, Launcher, get_caller_environment
from oko.service.handlers.start import StartHandlers, ValidatedStart
from oko.service.handlers.work_agents import WorkAgentControl
from oko.service.registry import handles


@frozen
class WorkStartHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _workspace_factory: WorkspaceFactory
    _launcher: Launcher
    _start_handlers: StartHandlers
    _initial_message: InitialMessageSender
    _agents: WorkAgentControl

    @handles(WorkStartOperations.start)
    async def start_work(self, context: RequestContext, request: StartWorkRequest) -> StartWorkResponse:
        """With several harnesses, one that fails is a row under `failed`, and not an error."""
        request = evolve(request, cwd=os.path.expanduser(request.cwd))
        if not os.path.isabs(request.cwd):
            raise UsageError(f"work.start takes an absolute cwd; got {request.cwd}")
        if len(request.harnesses) > MAX_ATTEMPTS:
            raise UsageError(f"oko new takes at most {MAX_ATTEMPTS} harnesses; got {len(request.harnesses)}")
        validate_budget(request.budget)
        harnesses = [name.lower() for name in request.harnesses] or [
            await self._start_handlers.find_default_harness(context, request)
        ]
        names: Sequence[str | None] = (
            derive_attempt_names(request.name, harnesses)
            if request.name is not None
            else [None] * len(harnesses)
        )
        source, workspaces = None, list[Workspace]()
        if request.text is not None and not request.here and is_in_git_repository(request.cwd):
            if request.defect or request.assign or request.text_of:
                raise UsageError("work.start records its own work item; `sessions.start` takes a defect")
            source, workspaces = await self._reserve_workspaces(
                request, sanitize_text(request.text), harnesses
            )
            names = [workspace.name for workspace in workspaces]
        elif request.base is not None:
            raise UsageError(
                "oko new --base is for a worktree, which needs TEXT, a git repository and no --here"
            )
        elif request.budget:
            raise UsageError(
                "oko new --budget is for a worktree, which needs TEXT, a git repository and no --here; "
                "`budget` in config.toml applies to every agent"
            )

        results: dict[int, StartedAgent | Refusal] = {}

        async def start_agent(index: int) -> None:
            start_request = _build_start_request(request, harnesses[index], names[index])
            attempt_context = evolve(
                context,
                request_address=context.request_key and format_launch_address(index),
                peer_items=context.peer_items[index : index + 1],
            )
            try:
                if source:
                    results[index] = await self._start_in_worktree(
                        attempt_context, start_request, source, workspaces[index]
                    )
                else:
                    response = await self._start_handlers.start_session(attempt_context, start_request)
                    work_id = next((message.defect for message in response.sent), None)
                    results[index] = _build_row(response, work=work_id, branch=None)
            except Refusal as refusal:
                results[index] = refusal

        await run_concurrently(start_agent, range(len(harnesses)), len(harnesses))
        if len(harnesses) == 1 and isinstance(results[0], Refusal):
            raise results[0]
        agents, failures = [], []
        for index, result in sorted(results.items()):
            if isinstance(result, Refusal):
                failures.append(FailedStart(harnesses[index], names[index], str(result)))
                continue
            agents.append(result)
            for message in result.failed:
                retry_hint = f"; to retry: {message.retry}" if message.retry else ""
                cause = f"it runs, but its text is {message.delivery}: {message.cause}{retry_hint}"
                failures.append(FailedStart(result.harness, result.name, cause))
        return StartWorkResponse(agents, failures)

    async def _reserve_workspaces(
        self, request: StartWorkRequest, text: str, harnesses: Sequence[str]
    ) -> tuple[WorktreeSource, list[Workspace]]:
        async with self._workspace_factory.naming_lock:
            source = await self._workspace_factory.read_source(
                request.cwd, get_caller_environment(request), request.base
            )
            used_names = {
                *source.used_names,
                *(
                    workspace.name.casefold()
                    for workspace in self._fleet.workspaces.values()
                    if workspace.worktree
                ),
                *(status.launch.name.casefold() for status in self._fleet.list_running_terminals()),
            }
            base_names = (
                [request.name] if request.name is not None else iter_numbered_names(derive_name(text))
            )
            for base_name in base_names:
                names = derive_attempt_names(base_name, harnesses)
                if not (duplicate_names := [name for name in names if name.casefold() in used_names]):
                    break
            else:
                if duplicate_names[0].casefold() in source.used_names:
                    raise build_duplicate_name_error(
                        self._workspace_factory.build_workspace(source, duplicate_names[0])
                    )
                raise Refusal(
                    f"a running agent or a worktree is already named {duplicate_names[0]}; "
                    f"choose another name"
                )
            workspaces: list[Workspace] = []
            for name in names:
                workspace = self._workspace_factory.build_workspace(source, name, workspaces)
                workspace = evolve(workspace, budget=request.budget or None)
                workspaces.append(
                    evolve(workspace, group=request.group or (workspaces[0] if workspaces else workspace).id)
                )
            await self._store.write(lambda db: [save_workspace(db, workspace) for workspace in workspaces])
        return source, workspaces

    async def _start_in_worktree(
        self,
        context: RequestContext,
        request: StartSessionRequest,
        source: WorktreeSource,
        workspace: Workspace,
    ) -> StartedAgent:
        assert workspace.worktree
        author, note = context.caller.name, None
        try:
            start = await self._start_handlers.validate_start(context, request)
        except Refusal:
            await self._workspace_factory.abandon_workspace(workspace, author, source.git.env)
            raise
        await self._workspace_factory.prepare_worktree(source, workspace, author)
        try:
            message = FirstMessage(text=sanitize_text(request.text or ""), sender=author)
            item = await self._store.write(
                _open_item, context, workspace.id, message, start.launch.supervisor
            )
            response, note = await self._launch_and_send(
                context,
                request,
                evolve(start, launch=assign_worktree(start.launch, source, workspace)),
                workspace,
            )
        except Refusal as refusal:
            # A plain program may have done work from its arguments alone.
            may_have_worked = isinstance(refusal, ExitedAtStartError) and refusal.launch.is_plain_program
            if not self._find_running_terminal(workspace):
                await self._workspace_factory.abandon_workspace(
                    workspace, author, source.git.env, removes_worktree=not may_have_worked
                )
            if may_have_worked:
                hint = f"It got no text. Its worktree is kept; `oko rm {workspace.name}` removes it"
                raise Refusal(f"{refusal}\n{hint}") from refusal
            raise
        finally:
            if workspace.id in self._fleet.workspaces:
                await self._workspaces.update_workspace(workspace.id, is_starting=False)
        return _build_row(response, work=item.id, branch=workspace.worktree.branch, note=note)

    async def _launch_and_send(
        self,
        context: RequestContext,
        request: StartSessionRequest,
        start: ValidatedStart,
        workspace: Workspace,
    ) -> tuple[LaunchResponse, str | None]:
        """For an agent at a start-up dialog, the `WorkCoordinator` sends the text later."""
        try:
            await self._launcher.launch_agent(start.launch, request)
        except Refusal:
            if not (status := self._find_running_terminal(workspace)):
                raise
            response = await self._initial_message.send_and_report(context, status, LaunchOptions(), None)
            return evolve(response, delivery=DeliveryStatus.QUEUED), _describe_startup(status)
        return await self._agents.deliver_first_message(workspace.id, start.checked_ruling), None

    def _find_running_terminal(self, workspace: Workspace) -> TerminalStatus | None:
        status = self._fleet.work.find_workspace_terminal(workspace)
        return status if status and status.is_running else None


def _open_item(
    db: Connection, context: RequestContext, workspace_id: str, message: FirstMessage, supervisor: str | None
) -> Defect:
    item = work_items.open_item(db, workspace_id, message, supervisor).item
    assert item
    if context.request_key:
        work_items.update_workspace(
            db, workspace_id, request_key=context.request_key, request_address=context.request_address
        )
    if context.peer_key and context.peer_items:
        peer_items.link_copy(db, item.id, context.peer_key, context.peer_items[0])
    return item


def is_in_git_repository(cwd: str) -> bool:
    return any(os.path.lexists(directory / ".git") for directory in (Path(cwd), *Path(cwd).parents))


def _build_start_request(request: StartWorkRequest, harness: str, name: str | None) -> StartSessionRequest:
    options = {field: getattr(request, field) for field in fields_dict(LaunchOptions)}
    has_instruction = request.supervisor and request.text is not None
    options["defect"] = request.defect or (NEW_DEFECT if has_instruction else None)
    return StartSessionRequest(
        **options,
        harness=harness,
        cwd=request.cwd,
        name=name,
        supervisor=request.supervisor,
    )


def _build_row(response: LaunchResponse, **fields: Any) -> StartedAgent:
    return StartedAgent(**asdict(response, recurse=False) | fields)


def _describe_startup(status: TerminalStatus) -> str:
    name, dialog = status.launch.name, status.dialog
    hint = format_answer_hint(name, dialog) if dialog and dialog.is_answerable else f"`oko attach {name}`"
    state = (
        f"waits on a start-up dialog:\n{dialog.text}\nAnswer it" if dialog else "is still starting. See it"
    )
    return f"it {state} with {hint}. It gets its text once it is ready."
