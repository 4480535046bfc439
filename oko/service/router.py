"""Decodes a request, checks its caller's access, and calls its handler."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from attrs import evolve, frozen

from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import HostState
from oko.api.operation import Access, AnyOperation
from oko.core.callers import Caller
from oko.core.errors import UsageError
from oko.io.storage.codec import structure
from oko.service.context import ReplyRollbacks, RequestContext, StreamHandler
from oko.service.registry import HANDLERS_BY_OPERATION
from oko.service.resolver import SessionResolver
lazy from oko.core.hosts.teams import PeerCall


def decode_request(operation: AnyOperation, params: object) -> Any:
    try:
        return structure(params, operation.request_type)
    except ValueError as error:
        raise UsageError(f"{operation.name} cannot take these parameters: {error}") from error


class RemoteRouter(Protocol):
    async def route_request(
        self,
        context: RequestContext,
        operation: AnyOperation,
        request: Any,
        call_locally: Callable[[Any], Awaitable[Any]],
    ) -> object: ...


@frozen
class RequestRouter:
    _fleet: FleetState
    _resolver: SessionResolver
    _supervisors_answer: bool
    _get_handlers: Callable[[str], object]  # builds the handler object of an operation's `group`
    _hosts: HostState
    _get_host_router: Callable[[], RemoteRouter]

    async def route_request(
        self,
        operation: AnyOperation,
        params: object,
        caller: Caller,
        upgrade_connection: Callable[[StreamHandler], None] | None = None,
        rollbacks: ReplyRollbacks | None = None,
    ) -> object:
        request, caller = decode_request(operation, params), self._fleet.refresh_caller(caller)
        context = RequestContext(
            self._fleet, caller, self._supervisors_answer, upgrade_connection, rollbacks or ReplyRollbacks()
        )
        if operation.route and (self._hosts.statuses or getattr(request, "host", None) is not None):
            call_locally = partial(self._call_handler, operation, context)
            return await self._get_host_router().route_request(context, operation, request, call_locally)
        return await self._call_handler(operation, context, request)

    async def route_locally(
        self,
        operation: AnyOperation,
        params: object,
        request_key: str | None = None,
        peer: PeerCall | None = None,
        rollbacks: ReplyRollbacks | None = None,
    ) -> object:
        """For another machine's request, which neither sees nor reaches this machine's hosts."""
        context = RequestContext(
            self._fleet,
            Caller(session=peer.supervisor) if peer and peer.is_caller else Caller(),
            supervisors_answer=bool(peer and peer.may_answer),
            rollbacks=rollbacks or ReplyRollbacks(),
            request_key=request_key,
            peer_key=peer.supervisor if peer else None,
            peer_items=peer.items if peer else (),
        )
        return await self._call_handler(operation, context, decode_request(operation, params))

    async def _call_handler(self, operation: AnyOperation, context: RequestContext, request: Any) -> object:
        if not context.caller.is_operator:
            request = await self._authorize_session(operation, context, request)
        handlers = self._get_handlers(operation.group)  # imports its module, which fills HANDLERS
        return await HANDLERS_BY_OPERATION[operation.name](handlers, context, request)

    async def _authorize_session(self, operation: AnyOperation, context: RequestContext, request: Any) -> Any:
        """Returns `request` with the id of the authorized session, since a name can be reassigned."""
        access = operation.access
        if access is Access.NO_SESSION or (access is Access.ANSWERER and not context.supervisors_answer):
            raise context.build_forbidden_error(f"call {operation.name}, which only the operator may call")
        if access in (Access.DRIVER, Access.ANSWERER):
            context.require_control_of(target := await self._resolver.resolve_target(request.id))
            return evolve(request, id=target.key)
        return request
