"""Sends to and ends the agent of a work item, for the actors of `oko.actors.work`."""

from attrs import evolve, frozen

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.terminals import AgentIdRequest
from oko.core.callers import OPERATOR, Caller
from oko.core.control.templates import OKO_SENDER
from oko.core.delivery.state import sanitize_text
from oko.core.errors import Refusal
from oko.core.roles import get_supervisor
from oko.core.work.messages import format_first_message
from oko.harness.program import get_driver
from oko.io.registers import work_items
from oko.service.context import RequestContext
from oko.service.handlers.initial_message import InitialMessageSender
from oko.service.handlers.terminals import TerminalsHandlers
from oko.service.handlers.work_reports import WorkReportWriter


@frozen
class WorkAgentControl:
    _fleet: FleetState
    _store: RegisterStore
    _dispatcher: Dispatcher
    _initial_message: InitialMessageSender
    _terminals_handlers: TerminalsHandlers
    _work_reports: WorkReportWriter

    async def send_first_message(self, workspace_id: str) -> None:
        if failures := (await self.deliver_first_message(workspace_id, None)).failed:
            raise Refusal(failures[0].cause)

    async def deliver_first_message(self, workspace_id: str, checked_ruling: int | None) -> LaunchResponse:
        """Its agent must have a session."""
        workspace = self._fleet.workspaces.get(workspace_id)
        if not (workspace and (status := self._fleet.work.find_workspace_terminal(workspace))):
            raise Refusal("its worktree was removed meanwhile")
        workspace = await self._store.write(work_items.claim_first_message, workspace_id, status.launch.key)
        if not (workspace.first_message and workspace.item):
            raise Refusal(f"the first message of {workspace.name} was already sent")
        may_have_tool = get_driver(status.launch.harness).accepts_tool_server
        text = format_first_message(workspace.first_message.text, workspace, may_have_tool=may_have_tool)
        if self._dispatcher.find_message_refusal(status):
            text = workspace.first_message.text  # it might run Oko's instructions as a command
        options = LaunchOptions(text=text, defect=workspace.item.id)
        context = evolve(
            self._build_context(workspace.first_message.sender),
            request_key=workspace.request_key,
            request_address=workspace.request_address,
        )
        return await self._initial_message.send_and_report(context, status, options, checked_ruling)

    async def send_notice(self, terminal_id: str, text: str) -> None:
        if (status := self._fleet.terminals.get(terminal_id)) is None:
            raise Refusal("its agent has ended")
        status = self._fleet.find_running_terminal(status.launch.key) or status  # it may have been restarted
        result = await self._dispatcher.send_text(
            ResolvedTarget.from_terminal(status), sanitize_text(text), sender=OKO_SENDER
        )
        if not result.delivery.is_successful:
            raise Refusal(result.cause or f"the text is {result.delivery}")

    async def end_agent(self, terminal_id: str, author: str) -> None:
        await self._terminals_handlers.end_session(self._build_context(author), AgentIdRequest(terminal_id))

    async def report_to_supervisor(self, session: str, item: str, summary: str) -> None:
        if get_supervisor(self._fleet.roles, session):
            workspace = self._fleet.work.find_workspace(session)
            worktree = workspace.name if workspace and workspace.worktree else None
            await self._work_reports.add_report(session, item, summary, is_defect=True, worktree=worktree)

    async def remove_reports(self, item: str) -> None:
        await self._work_reports.remove_reports(item)

    def _build_context(self, author: str) -> RequestContext:
        if author == OPERATOR:
            return RequestContext(self._fleet, Caller())
        status = self._fleet.find_running_terminal(author)
        caller = Caller(status.launch.id, status.launch.register_key) if status else Caller(session=author)
        return RequestContext(self._fleet, caller)
