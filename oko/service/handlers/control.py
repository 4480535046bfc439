"""Handlers of the control pass."""

from collections.abc import Sequence

from attrs import frozen

from oko.actors.control.actor import ControlActor
from oko.actors.control.handovers import build_handover_text
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.api.control import (
    ControlOperations,
    ControlState,
    HandoverResponse,
    RunControlRequest,
    RunControlResponse,
    SetControlRequest,
    ShowControlRequest,
)
from oko.api.terminals import AgentIdRequest
from oko.core.control.rate_limits import ControlRecord
from oko.core.errors import Refusal
from oko.core.shell import quote_identifier
from oko.core.times import format_time
from oko.io.registers import control
from oko.io.storage.attention_files import get_control_enabled_at
from oko.io.storage.config import Config
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class ControlHandlers:
    _home: Home
    _config: Config
    _fleet: FleetState
    _store: RegisterStore
    _role_register: Ref[RoleRegister]
    _transcripts: Transcripts
    _resolver: SessionResolver
    _control_actor: Ref[ControlActor]
    _open_tasks: OpenTaskLoader

    @handles(ControlOperations.control_show)
    async def show_control(self, context: RequestContext, request: ShowControlRequest) -> ControlState:
        records = await self._store.read(control.list_latest_records, request.query_limit)
        return self._build_state(request.apply_limit([*records])[0])

    @handles(ControlOperations.control_set)
    async def set_control(self, context: RequestContext, request: SetControlRequest) -> ControlState:
        """Enables or disables the control pass, which consumes the agents' quota."""
        await self._control_actor.ask(ControlActor.set_enabled, request.on)
        return self._build_state(())

    @handles(ControlOperations.control_run)
    async def run_control(self, context: RequestContext, request: RunControlRequest) -> RunControlResponse:
        """Runs one control pass, even if the pass is disabled."""
        await self._role_register.ask(RoleRegister.load_roles)
        await self._open_tasks.ensure_loaded()
        actions = await self._control_actor.ask(ControlActor.run_pass, request.dry_run)
        return RunControlResponse(request.dry_run, actions)

    @handles(ControlOperations.handover)
    async def get_handover(self, context: RequestContext, request: AgentIdRequest) -> HandoverResponse:
        """Returns the role description that the control pass sends to a session. It sends nothing."""
        session = await self._resolver.resolve_session(request.id, read_only=True)
        if (role := (await self._role_register.ask(RoleRegister.load_roles)).get(session)) is None:
            label = quote_identifier(self._fleet.get_label(session))
            raise Refusal(
                f"session {self._fleet.get_label(session)} has no role, so it has no handover; "
                f"record one with `oko sessions role set {label} supervisor --by operator`"
            )
        await self._transcripts.load_activity(session)
        await self._open_tasks.ensure_loaded()
        return HandoverResponse(session, role.role, role.supervisor, build_handover_text(self._fleet, role))

    def _build_state(self, records: Sequence[ControlRecord]) -> ControlState:
        since_time = get_control_enabled_at(self._home)
        return ControlState(
            on=since_time is not None,
            since=format_time(since_time) if since_time else None,
            continue_after_usage_limit=self._config.continue_after_usage_limit,
            typed=records,
        )
