"""The handlers of `work list` and `work budget`."""

from collections.abc import Collection

from attrs import frozen

from oko.actors.registers.work import WorkRegister
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog
from oko.actors.usage import UsageTracker
from oko.actors.work.conflicts import ConflictDetector
from oko.actors.work.listing import WorkListPublisher
from oko.actors.work.monitor import WorktreeMonitor
from oko.actors.work.store import WorkspaceStore
from oko.api.operation import NoParameters
from oko.api.work_list import ListWorkResponse, SetBudgetRequest, SetBudgetResponse, WorkListOperations
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.work.rows import add_workspace_fields
from oko.core.work.status import CheckoutStatus
from oko.core.work.workspace import validate_budget
from oko.service.context import RequestContext
from oko.service.handlers.workspace_resolver import WorkspaceResolver
from oko.service.registry import handles

_READ_TIMEOUT_SECONDS = 10.0


@frozen
class WorkListHandlers:
    _fleet: FleetState
    _register: Ref[WorkRegister]
    _catalog: Ref[Catalog]
    _usage_tracker: Ref[UsageTracker]
    _workspaces: WorkspaceStore
    _resolver: WorkspaceResolver
    _monitor: Ref[WorktreeMonitor]
    _conflict_detector: Ref[ConflictDetector]
    _publisher: Ref[WorkListPublisher]

    @handles(WorkListOperations.list)
    async def list_work(self, context: RequestContext, request: NoParameters) -> ListWorkResponse:
        """Covers every change that precedes the call. A status that is not read in time is null."""
        fleet = self._fleet
        await self._register.ask(WorkRegister.load_work_items)
        read_errors = await self._refresh_costs()
        late_ids = await self._monitor.ask(WorktreeMonitor.refresh_statuses, _READ_TIMEOUT_SECONDS)
        failed_trials = await self._conflict_detector.ask(
            ConflictDetector.refresh_conflicts, _READ_TIMEOUT_SECONDS
        )
        rows = await self._publisher.ask(WorkListPublisher.refresh_rows)
        for index, row in enumerate(rows):
            if (workspace := fleet.workspaces.get(row.key)) is None:
                continue
            status = fleet.checkout_statuses.get(row.key, CheckoutStatus())
            if row.key in late_ids:
                status = CheckoutStatus(error=f"git did not finish within {_READ_TIMEOUT_SECONDS:g} s")
                rows[index] = add_workspace_fields(row, workspace, status)
            if status.error:
                read_errors.append(ReadError(workspace.path, status.error))
        for pair, cause in failed_trials.items():
            read_errors.append(ReadError(f"the conflicts of {self._format_names(pair)}", cause))
        return ListWorkResponse(rows, read_errors)

    @handles(WorkListOperations.budget)
    async def set_budget(self, context: RequestContext, request: SetBudgetRequest) -> SetBudgetResponse:
        validate_budget(request.budget)
        workspace = await self._resolver.resolve_worktree(context, request.id, None, "set the budget of")
        workspace = await self._workspaces.update_workspace(workspace.id, budget=request.budget or None)
        return SetBudgetResponse(workspace.name, workspace.budget)

    async def _refresh_costs(self) -> list[ReadError]:
        try:
            if sessions := self._fleet.work.list_work_sessions():
                await self._catalog.ask(Catalog.wait_for_initial_read)
                await self._usage_tracker.ask(UsageTracker.refresh_summaries, sessions)
        except Refusal as refusal:
            return [ReadError("costs", str(refusal))]
        return []

    def _format_names(self, workspace_ids: Collection[str]) -> str:
        workspaces = map(self._fleet.workspaces.get, workspace_ids)
        return " and ".join(workspace.name for workspace in workspaces if workspace)
