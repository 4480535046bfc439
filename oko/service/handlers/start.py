"""Handlers that start and rename an agent."""

import os
from collections.abc import Callable

from attrs import evolve, frozen

from oko.actors.registers import RoleRegister
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.broker import Broker
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.start import (
    ListHarnessesRequest,
    ListHarnessesResponse,
    RenameSessionRequest,
    RenameSessionResponse,
    StartOperations,
    StartSessionRequest,
)
from oko.core.errors import Refusal, UsageError
from oko.core.inbox.operator_events import OperatorNamedAgent
from oko.core.roles import RoleName, require_assignable_supervisor
from oko.core.terminals import LaunchRecord, require_unique_name, validate_name
from oko.harness import get_harness
from oko.service.context import RequestContext
from oko.service.handlers.initial_message import InitialMessageSender
from oko.service.handlers.launcher import Launcher, get_caller_environment
from oko.service.handlers.writer_conflicts import WriterGuard
from oko.service.registry import handles
from oko.service.resolver import SessionResolver
lazy from oko.actors.work.factory import WorkspaceFactory


@frozen
class ValidatedStart:
    launch: LaunchRecord
    checked_ruling: int | None  # the newest that its text was compared with


@frozen
class StartHandlers:
    _fleet: FleetState
    _role_register: Ref[RoleRegister]
    _resolver: SessionResolver
    _launcher: Launcher
    _writer_guard: WriterGuard
    _initial_message: InitialMessageSender
    _broker: Ref[Broker]
    _get_workspace_factory: Callable[[], WorkspaceFactory]

    @handles(StartOperations.start)
    async def start_session(self, context: RequestContext, request: StartSessionRequest) -> LaunchResponse:
        start = await self.validate_start(context, request)
        launch = start.launch
        if request.worktree is not None:
            launch = await self._get_workspace_factory().open_worktree(
                launch, request.worktree, get_caller_environment(request)
            )
        status = await self._launcher.launch_agent(launch, request)
        return await self._initial_message.send_and_report(context, status, request, start.checked_ruling)

    async def validate_start(self, context: RequestContext, request: StartSessionRequest) -> ValidatedStart:
        name = (
            await self.find_default_harness(context, request) if request.harness is None else request.harness
        )
        harness, args = self._launcher.selector.resolve_request(name, request.args, request.cwd)
        if not os.path.isabs(request.cwd):
            raise UsageError(f"sessions.start takes an absolute cwd; got {request.cwd}")
        if request.name is not None:
            validate_name(request.name)
            self._record_name(context, request.name)
        role, supervisor = await self._resolve_role(context, request)
        launch = self._launcher.build_launch_record(
            context, harness, request.name or "", request.cwd, evolve(request, args=args)
        )
        if not harness.is_plain_program:
            await self._writer_guard.require_single_writer(get_harness(harness.base), args, launch.cwd)
        if request.text is not None or request.text_of is not None:
            self._launcher.require_permitted_text(launch, context)
        # These two checks run again later; failing here avoids a model call and a leftover worktree.
        require_unique_name(request.name or "", self._fleet.list_running_terminals())
        self._launcher.selector.find_program(harness, get_caller_environment(request))
        checked_ruling = await self._initial_message.validate_message(
            request, request.name or "the new agent", is_executor=supervisor is not None
        )
        return ValidatedStart(evolve(launch, role=role, supervisor=supervisor), checked_ruling)

    @handles(StartOperations.harnesses)
    async def list_harnesses(
        self, context: RequestContext, request: ListHarnessesRequest
    ) -> ListHarnessesResponse:
        """The installed harnesses, and the one that `sessions.start` uses by default."""
        names = self._launcher.selector.list_installed_harnesses(
            get_caller_environment(LaunchOptions(env=request.env))
        )
        return ListHarnessesResponse(names, await self._launcher.selector.find_default_harness(names))

    @handles(StartOperations.rename)
    async def rename_session(
        self, context: RequestContext, request: RenameSessionRequest
    ) -> RenameSessionResponse:
        """Renames a running agent. A session may rename itself, and the agents that it controls."""
        validate_name(request.name)
        terminal, _ = await self._resolver.resolve_running_terminal(request.id)
        launch = self._fleet.terminals[terminal].launch
        context.require_own_terminal_or_control(terminal)
        await self._broker.ask(Broker.rename_terminal, terminal, request.name)
        self._record_name(context, request.name)
        return RenameSessionResponse(terminal, launch.session, request.name, launch.name)

    async def find_default_harness(self, context: RequestContext, request: LaunchOptions) -> str:
        listing = await self.list_harnesses(context, ListHarnessesRequest(request.env))
        if listing.default is None:
            self._launcher.selector.validate_default_harness()
            raise Refusal(
                f"no harness is the default yet; pass --harness with one of {', '.join(listing.harnesses)}, "
                "or set defaultHarness in ~/.oko/config.toml"
            )
        return listing.default

    def _record_name(self, context: RequestContext, name: str) -> None:
        if context.caller.is_operator:
            self._fleet.operator_events.publish_event(OperatorNamedAgent(name))

    async def _resolve_role(
        self, context: RequestContext, request: StartSessionRequest
    ) -> tuple[RoleName | None, str | None]:
        if request.role is RoleName.SUPERVISOR and request.supervisor:
            raise UsageError(
                "oko sessions start --role supervisor does not take --supervisor; a supervisor works "
                "under nobody"
            )
        if request.role is RoleName.EXECUTOR and not request.supervisor:
            raise UsageError("oko sessions start --role executor requires --supervisor <id>")
        if request.role is None and request.supervisor is None:
            return None, None
        roles = await self._role_register.ask(RoleRegister.load_roles)
        if request.supervisor is None:
            return request.role, None
        supervisor = await self._resolver.resolve_session_or_raw_id(request.supervisor)
        require_assignable_supervisor(roles, supervisor, context.peer_key)
        if not context.caller.is_operator and supervisor != context.caller.session:
            context.require_control_of(self._fleet.get_target(supervisor))
        return RoleName.EXECUTOR, supervisor
