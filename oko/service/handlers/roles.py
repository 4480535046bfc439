"""Handlers that record and show supervisor and executor roles."""

from attrs import frozen

from oko.actors.ledger.history_marker import HistoryMarker
from oko.actors.registers import RoleRegister
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.api.operation import NoParameters
from oko.api.roles import (
    ClearRoleResponse,
    ListRolesResponse,
    RolesOperations,
    RoleView,
    SessionIdRequest,
    SetRoleRequest,
)
from oko.core.callers import OPERATOR
from oko.core.errors import UsageError
from oko.core.roles import (
    RoleName,
    Roles,
    get_supervisor,
    is_peer_key,
    list_executors,
    parse_role_request,
    require_assignable_supervisor,
    require_distinct_supervisor,
)
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver, UnknownSessionError


@frozen
class RolesHandlers:
    _fleet: FleetState
    _role_register: Ref[RoleRegister]
    _transcripts: Transcripts
    _resolver: SessionResolver
    _history_marker: HistoryMarker

    @handles(RolesOperations.role_set)
    async def set_role(self, context: RequestContext, request: SetRoleRequest) -> RoleView:
        if request.by is not None and not request.by.strip():
            raise UsageError("oko sessions role set requires --by <text>")
        role = parse_role_request(request.id, request.role, request.supervisor)
        recorder = await self.resolve_recorder(context, request.by or context.caller.name)
        session = await self._resolve_local_session(request.id)
        supervisor = (
            await self._resolver.resolve_session_or_raw_id(request.supervisor) if request.supervisor else None
        )
        require_distinct_supervisor(session, supervisor)
        if supervisor and is_peer_key(supervisor):
            require_assignable_supervisor(self._fleet.roles, supervisor, context.peer_key)
        await self._check_authority(context, session, supervisor)
        roles = await self._role_register.ask(RoleRegister.set_role, session, role, supervisor, recorder)
        await self._history_marker.mark_sessions([session])
        return self._build_view(roles, session)

    @handles(RolesOperations.role_show)
    async def show_role(self, context: RequestContext, request: SessionIdRequest) -> RoleView:
        roles = await self._role_register.ask(RoleRegister.load_roles)
        remote_key = self._fleet.find_remote_executor(request.id)
        return self._build_view(
            roles, remote_key or await self._resolve_local_session(request.id, read_only=True)
        )

    @handles(RolesOperations.role_clear)
    async def clear_role(self, context: RequestContext, request: SessionIdRequest) -> ClearRoleResponse:
        session = await self._resolver.resolve_session_or_raw_id(request.id)
        await self._check_authority(context, session, None)
        await self._role_register.ask(RoleRegister.clear_role, session)
        return ClearRoleResponse(session, True)

    @handles(RolesOperations.roles)
    async def list_roles(self, context: RequestContext, request: NoParameters) -> ListRolesResponse:
        roles = await self._role_register.ask(RoleRegister.load_roles)
        return ListRolesResponse([self._build_view(roles, session) for session in roles])

    def _build_view(self, roles: Roles, session: str) -> RoleView:
        role, terminal = roles.get(session), self._fleet.get_terminal(session)
        remote_agent = self._fleet.hosts.agents.get(session)
        return RoleView(
            session=session,
            name=terminal.launch.name if terminal else remote_agent.row.agent.name if remote_agent else None,
            role=role.role if role else None,
            supervisor=role.supervisor if role else None,
            executors=list_executors(roles, session) if role and role.role is RoleName.SUPERVISOR else [],
            recorded_by=role.recorded_by if role else None,
            recorded_at=role.recorded_at if role else None,
        )

    async def _resolve_local_session(self, raw_id: str, *, read_only: bool = False) -> str:
        """A role outlives its session's transcript, and can then only be listed or cleared."""
        session = await self._resolver.resolve_session(raw_id, read_only=read_only)
        if not self._fleet.is_running(session):
            matches = await self._transcripts.catalog.ask(Catalog.find_sessions, session)
            if session not in matches:
                raise UnknownSessionError(raw_id)
        return session

    async def resolve_recorder(self, context: RequestContext, raw_id: str) -> str:
        try:
            is_operator = raw_id.strip().lower() == OPERATOR
            recorder = OPERATOR if is_operator else await self._resolve_local_session(raw_id)
        except UnknownSessionError as error:
            raise UsageError(
                f"oko sessions role set: --by is operator or the id of a session on this machine; {error}"
            ) from error
        context.require_own_name(recorder, "role")
        return recorder

    async def _check_authority(
        self, context: RequestContext, session: str, new_supervisor: str | None
    ) -> None:
        """A session may add an executor that has no role, but not release itself or take another's."""
        if context.caller.is_operator:
            return
        caller_session, roles = context.caller.session, await self._role_register.ask(RoleRegister.load_roles)
        if (current_supervisor := get_supervisor(roles, session)) not in (None, caller_session):
            raise context.build_forbidden_error(
                f"change the role of {self._fleet.get_label(session)}, "
                f"which works under {self._fleet.get_label(current_supervisor)}"
            )
        if session != caller_session and not (new_supervisor == caller_session and session not in roles):
            context.require_control_of(self._fleet.get_target(session))
