"""The handlers of `done` and `work log`."""

import math
from collections.abc import Callable

from attrs import frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.work.store import WorkspaceStore, run_blocking
from oko.actors.work.verifier import Verifier
from oko.api.work_checks import FinishWorkRequest, GetLogRequest, GetLogResponse, WorkChecksOperations
from oko.core.errors import Refusal, UsageError
from oko.core.governance.defects import validate_note_lengths
from oko.core.work.results import CheckResult
from oko.core.work.workspace import Workspace
from oko.io.registers import defects, work_items
from oko.io.system.timeouts import Timeouts
from oko.io.work.changes import require_committed
from oko.io.work.git import Git
from oko.io.work.shell_command import read_log
from oko.service.context import RequestContext
from oko.service.handlers.workspace_resolver import WorkspaceResolver, WorkTarget
from oko.service.registry import handles

_LOG_PAGE_BYTES = 64 << 10


@frozen
class WorkChecksHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _resolver: WorkspaceResolver
    _get_verifier: Callable[[], Ref[Verifier]]

    @handles(WorkChecksOperations.done)
    async def finish_work(self, context: RequestContext, request: FinishWorkRequest) -> CheckResult:
        """A failed check is the response's `failed`, and not an error."""
        validate_note_lengths(request.text)
        caller, summary = context.caller, (request.text or "").strip() or None
        target = await self._resolver.resolve_target(context, request.id, request.cwd)
        if not caller.is_operator:
            context.require_self_or_control(target.key or target.workspace.name)
        env = self._resolver.select_environment(context, target.workspace, request.env)
        workspace = await self._ensure_item(context, target, request.defect or target.item_id, summary, env)
        status = self._fleet.terminals.get(caller.terminal or "")
        can_be_notified = not (status and self._workspaces.find_message_refusal(status.launch))
        wait_seconds = Timeouts.done if can_be_notified and not caller.is_operator else math.inf
        return await self._get_verifier().ask(
            Verifier.verify_work, workspace.id, caller.name, summary, env, caller.terminal, wait_seconds
        )

    async def _ensure_item(
        self,
        context: RequestContext,
        target: WorkTarget,
        raw_id: str | None,
        summary: str | None,
        env: dict[str, str],
    ) -> Workspace:
        """Links the workspace to the agent's one open item, or to a new one."""
        workspace, key = target.workspace, target.key
        linked_item = workspace.item if workspace.item and workspace.item.is_unfinished else None
        if linked_item and workspace.worktree and raw_id is None:
            if linked_item.owner or not (key and self._fleet.is_running(key)):
                return workspace
            # Its executor released it when it was ended, and has been resumed since.
            return await self._store.write(
                work_items.link_item, workspace, linked_item.id, linked_item.title, key, context.caller.name
            )
        titles = (
            (await self._store.read(defects.list_open_defects_by_session, [key])).get(key, {}) if key else {}
        )
        candidates = [
            await self._store.read(defects.get_defect, item_id)
            for item_id in ([raw_id] if raw_id else titles)
        ]
        if raw_id and not (linked_item and candidates[0].id == linked_item.id):
            if linked_item and workspace.worktree:
                raise Refusal(f"the worktree {workspace.name} is for {linked_item.id}, and not for {raw_id}")
            if candidates[0].id not in titles or candidates[0].owner not in (None, key):
                raise Refusal(
                    f"{candidates[0].id} is not open work of {workspace.name}; `oko work list` shows it"
                )
        item_ids = [item.id for item in candidates if raw_id or item.owner in (None, key)]
        if len(item_ids) > 1:
            choices = ", ".join(f"{item_id} ({titles[item_id]})" for item_id in item_ids)
            # An item with no owner does not identify its agent, so it cannot be NAME.
            has_owners = all(item.owner for item in candidates if item.id in item_ids)
            hint = f", as in `oko done {item_ids[0]}`" if has_owners else " with --defect <id>"
            raise Refusal(f"{workspace.name} has several open work items: {choices}; name one{hint}")
        if linked_item and item_ids in ([], [linked_item.id]):
            return workspace
        # So that a refused `done` records nothing.
        (await self._workspaces.read_project(workspace.repository)).require_trust()
        await self._workspaces.run_in_checkout(
            workspace, Git(workspace.path, env), require_committed, workspace
        )
        title = summary or f"The work of {workspace.name}"
        return await self._store.write(
            work_items.link_item, workspace, next(iter(item_ids), None), title, key, context.caller.name
        )

    @handles(WorkChecksOperations.log)
    async def get_log(self, context: RequestContext, request: GetLogRequest) -> GetLogResponse:
        if (request.offset or 0) < 0:
            raise UsageError(f"work.log takes an offset of 0 or more; got {request.offset}")
        target = await self._resolver.resolve_target(context, request.id, request.cwd, read_only=True)
        workspace = target.workspace
        if not context.caller.is_operator:  # a log may show the operator's secrets
            context.require_self_or_control(target.key or workspace.name)
        run = workspace.last_run
        if (kind := request.kind or (run.kind if run else None)) is None:
            return GetLogResponse(name=workspace.name, run=None, path=None, text="", offset=0)
        path = self._workspaces.get_log_path(workspace, kind)
        start_offset = -_LOG_PAGE_BYTES if request.offset is None else request.offset
        text, offset = await run_blocking(read_log, path, start_offset, _LOG_PAGE_BYTES, raw=request.raw)
        run = run if run and run.kind is kind else None
        return GetLogResponse(name=workspace.name, run=run, path=path, text=text, offset=offset)
