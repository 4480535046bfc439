"""The rules of teams in routing: what is served here, and what accompanies a forwarded request."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from oko.actors.governance.send_validation import SendValidator
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.teams.synchronizer import TeamSynchronizer
from oko.actors.teams.table import TeamTable
from oko.api.answers import AnswerDialogRequest, AnswerDialogResponse
from oko.api.ask import AskRequest
from oko.api.deliveries import DeliveriesOperations
from oko.api.launch import LaunchResponse
from oko.api.operation import AnyOperation, RouteEffect
from oko.api.resume import ResumeSessionRequest
from oko.api.roles import RolesOperations
from oko.api.send import SendEachRequest, SendRequest
from oko.api.session_wait import Until, WaitRequest
from oko.api.terminals import EndSessionResponse, ReleasedWork, TerminalsOperations
from oko.core.delivery.state import sanitize_text
from oko.core.errors import Refusal
from oko.core.hosts.addresses import split_address
from oko.core.hosts.teams import PeerCall
from oko.core.roles import get_supervisor, list_executors
from oko.io.registers import remote_teams, work
from oko.service.context import RequestContext
from oko.service.handlers.send import SendHandlers
from oko.service.handlers.session_wait import MAX_SESSION_WAIT_SECONDS
from oko.service.hosts.access import is_public_read, require_host_access
from oko.service.hosts.splitting import RequestPart
from oko.service.hosts.team_starts import ExecutorStarter, PartForwarder
from oko.service.resolver import SessionResolver


@frozen
class TeamRouter:
    _fleet: FleetState
    _store: RegisterStore
    _resolver: SessionResolver
    _hosts: HostTable
    _teams: TeamTable
    _send_handlers: SendHandlers
    _send_validator: SendValidator
    _starter: ExecutorStarter

    async def prepare_request(self, context: RequestContext, request: Any) -> Any:
        """Rewrites the fields that can refer to executors on hosts."""
        fleet = self._fleet
        if isinstance(request, AskRequest) and not context.caller.is_operator:
            request = evolve(request, timeout=min(request.timeout, MAX_SESSION_WAIT_SECONDS))
        if not fleet.list_remote_executors():
            return request
        await self._hosts.wait_for_startup()  # their names are in the mirrored rows
        if isinstance(request, SendRequest | ResumeSessionRequest) and request.text_of:
            is_local_send = fleet.find_remote_executor(request.id or "") is not None
            if is_local_send and not self._is_on_host(request.defect) and self._is_on_host(request.text_of):
                local_id = await self._store.read(remote_teams.find_local_id, request.text_of)
                request = evolve(request, text_of=local_id or request.text_of)
        if isinstance(request, SendRequest) and request.executors_of and self._is_on_host(request.defect):
            request = await self._select_sole_executor(request, request.executors_of)
        is_idle_wait = isinstance(request, WaitRequest) and request.until is Until.IDLE
        if (is_idle_wait or isinstance(request, AskRequest)) and request.executors_of:
            supervisor = await self._resolver.resolve_session_or_raw_id(
                request.executors_of, read_only=is_idle_wait
            )
            if any(map(fleet.hosts.get_host, list_executors(fleet.roles, supervisor))):
                targets = await self._send_handlers.list_executor_targets(fleet.roles, supervisor)
                labels = (fleet.get_label(target.key) for target in targets)
                request = evolve(
                    request, ids=tuple(dict.fromkeys((*request.ids, *labels))), executors_of=None
                )
        return request

    async def _select_sole_executor(self, request: SendRequest, supervisor: str) -> SendRequest:
        """An item on a host belongs to one worktree, so it cannot go to several executors."""
        if request.id is not None or self._is_on_host(supervisor):
            return request
        targets = await self._send_handlers.list_executor_targets(self._fleet.roles, supervisor)
        if len(targets) > 1:
            raise Refusal(
                f"{request.defect} is recorded on its host, and {self._fleet.get_label(supervisor)} has "
                f"{len(targets)} executors; name its owner instead of --executors-of, or pass --defect new"
            )
        return evolve(request, id=self._fleet.get_label(targets[0].key), executors_of=None)

    def is_served_locally(
        self, context: RequestContext, operation: AnyOperation, request: Any, address: str
    ) -> bool:
        """Whether `address`, which ends in a host's name, is for a handler of this machine."""
        fleet = self._fleet
        if (peer_key := fleet.find_peer_key(address)) is not None:
            return peer_key == get_supervisor(fleet.roles, context.caller.session)
        if (key := fleet.find_remote_executor(address)) is None:
            return False
        if isinstance(request, SendEachRequest) and request.defect is None:
            return fleet.hosts.find_host_item(key) is None
        if isinstance(request, SendRequest | SendEachRequest):
            return not self._is_on_host(request.defect)
        if isinstance(request, WaitRequest):
            return request.until is Until.ATTENTION
        return operation in (RolesOperations.role_show, RolesOperations.role_clear)

    async def forward_part(
        self, context: RequestContext, operation: AnyOperation, part: RequestPart, forward: PartForwarder
    ) -> Any:
        assert operation.route and part.host is not None
        host, request = part.host, part.request
        if is_public_read(operation):
            return await forward(part)
        peer = None if context.caller.is_operator else await self._build_peer_call(context, host)
        require_host_access(context, operation, part, peer)
        self._hosts.get_entry(host)
        if (supervisor := getattr(request, "supervisor", None)) and not self._is_on_host(supervisor):
            return await self._starter.add_executors(context, part, forward)
        if not (peer or self._fleet.list_remote_executors(host)):
            return await forward(part)
        actor = self._teams.get_actor(host)
        if peer:  # the host checks the caller against its copy of the roles
            await actor.ask(TeamSynchronizer.synchronize)
        executors = list(filter(None, map(self._fleet.find_remote_executor, part.addresses)))

        async def forward_request(forwarded_request: Any) -> Any:
            try:
                return await forward(evolve(part, request=forwarded_request, peer=peer))
            finally:
                if operation.route and operation.route.effect is RouteEffect.ACT:
                    with suppress(Refusal):  # a later round records a role that has ended or moved
                        await actor.ask(TeamSynchronizer.synchronize, should_pull=True)

        if executors and operation is TerminalsOperations.end:
            return await self._end_executor(executors[0], request, forward_request)
        if not (executors or peer) or (text := await self._read_text(host, request)) is None:
            return await forward_request(request)
        if executors and not self._is_on_host(getattr(request, "defect", None)):
            if isinstance(request, ResumeSessionRequest):
                return await self._resume_executor(context, executors[0], request, forward_request)
            if isinstance(request, AnswerDialogRequest):
                return await self._answer_executor(context, executors[0], request, forward_request)
        await self._send_validator.validate_question(text)  # the rulings of this machine
        return await forward_request(request)

    async def _build_peer_call(self, context: RequestContext, host: str) -> PeerCall | None:
        if not (peer_key := await self._store.read(remote_teams.find_peer_key, host, context.caller.name)):
            return None
        return PeerCall(supervisor=peer_key, is_caller=True, may_answer=context.supervisors_answer)

    async def _read_text(self, host: str, request: Any) -> str | None:
        """Returns the message that `request` carries to an agent, if any."""
        if not isinstance(
            request, SendRequest | SendEachRequest | AskRequest | ResumeSessionRequest | AnswerDialogRequest
        ):
            return None
        if not (text_of := getattr(request, "text_of", None)):
            return sanitize_text(request.text) if request.text else None
        if not self._is_on_host(text_of):
            return await self._send_handlers.load_text(SendRequest(id="", text_of=text_of))
        connection, params = await self._hosts.get_connection(host), {"message": split_address(text_of)[0]}
        record = (await connection.read(DeliveriesOperations.delivery, params)).record
        return record.text.removeprefix(record.opening)

    async def _end_executor(
        self, key: str, request: Any, forward_request: Callable[[Any], Awaitable[EndSessionResponse]]
    ) -> EndSessionResponse:
        assignments = await self._store.read(work.list_assignments, key)
        response = await forward_request(request)
        released_work = ReleasedWork(
            "executor",
            (*assignments.instructions, *response.released.instructions),
            (*assignments.defects, *response.released.defects),
        )
        return evolve(response, released=released_work)

    async def _resume_executor(
        self,
        context: RequestContext,
        key: str,
        request: ResumeSessionRequest,
        forward_request: Callable[[Any], Awaitable[LaunchResponse]],
    ) -> LaunchResponse:
        context.require_control_of(self._fleet.get_target(key))
        checked_ruling = await self._starter.validate_message(request, key)
        response = await forward_request(self._starter.remove_message(request))
        return await self._starter.send_message(context, response, request, checked_ruling)

    async def _answer_executor(
        self,
        context: RequestContext,
        key: str,
        request: AnswerDialogRequest,
        forward_request: Callable[[Any], Awaitable[AnswerDialogResponse]],
    ) -> AnswerDialogResponse:
        """A text that is an instruction follows the answer as a message, as it does on one machine."""
        if context.caller.is_operator and not request.defect:
            return await forward_request(request)
        send_request = SendRequest(id=key, text=request.text, submit=True, defect=request.defect)
        checked_ruling = await self._send_handlers.check_send(context, send_request)
        response = await forward_request(evolve(request, text=None, defect=None))
        report = await self._send_handlers.execute_send(context, send_request, checked_ruling)
        if not report.sent:
            failure = report.failed[0]
            retry_hint = f"; `{failure.retry}` sends it again" if failure.retry else ""
            raise Refusal(
                f"the dialog was answered, but its text was not delivered: {failure.cause}{retry_hint}"
            )
        return evolve(response, message=report.sent[0].message, delivery=report.sent[0].delivery)

    def _is_on_host(self, address: str | None) -> bool:
        return address is not None and self._fleet.hosts.get_host(address) is not None
