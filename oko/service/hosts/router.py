"""Routes a request to the machines that it names, by its operation's `route`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from attrs import evolve, frozen

from oko.actors.hosts.connection import generate_key
from oko.actors.hosts.link import NotSent, build_invalid_reply_error
from oko.actors.hosts.mirror import normalize_item
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime.synchronization import run_concurrently
from oko.api.ask import AskOperations
from oko.api.defects import Defects
from oko.api.deliveries import DeliveriesOperations
from oko.api.host_link import PING
from oko.api.inbox import Inbox, InboxItems
from oko.api.instructions import Instructions
from oko.api.operation import AnyOperation, NoParameters, RouteEffect
from oko.api.session_wait import SessionWaitOperations
from oko.core.entries import ReadError
from oko.core.errors import Forbidden, Refusal, UsageError
from oko.core.hosts.teams import PEER_PARAMETER
from oko.core.send_report import SendReport
from oko.io.registers import remote_deliveries
from oko.io.storage.codec import structure, unstructure
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts
from oko.service.context import RequestContext
from oko.service.hosts.acts import ActForwarder
from oko.service.hosts.item_aliases import alias_request, alias_response
from oko.service.hosts.listings import LISTING_MERGERS
from oko.service.hosts.naming import record_operator_names
from oko.service.hosts.queries import QUERY_MERGERS
from oko.service.hosts.questions import RemoteAsker
from oko.service.hosts.sends import RemoteSender
from oko.service.hosts.splitting import (
    RequestPart,
    build_failures,
    build_params,
    merge_responses,
    split_request,
)
from oko.service.hosts.team_records import TeamRecordLister
from oko.service.hosts.team_router import TeamRouter
from oko.service.hosts.waits import wait_for_parts

type LocalHandler = Callable[[Any], Awaitable[Any]]

_QUERY_TIMEOUT_SECONDS = 60.0  # for a host that answers pings


@frozen
class HostRouter:
    _home: Home
    _store: RegisterStore
    _table: HostTable
    _sender: RemoteSender
    _acts: ActForwarder
    _asker: RemoteAsker
    _teams: TeamRouter

    async def route_request(
        self, context: RequestContext, operation: AnyOperation, request: Any, call_locally: LocalHandler
    ) -> object:
        if merge_listing := LISTING_MERGERS.get(operation):
            if operation is not Inbox.count:  # a status bar never waits
                await self._table.wait_for_startup()
            return merge_listing(self._table.state, context, request, await call_locally(request))
        request = await self._teams.prepare_request(context, alias_request(context.fleet, operation, request))
        if operation in (Defects.list, Instructions.list):
            lister = TeamRecordLister(context.fleet, call_locally, partial(self._query_host, context))
            return await (lister.list_defects if operation is Defects.list else lister.list_instructions)(
                request
            )
        request, message_hosts = await self._locate_messages(context, operation, request)

        def find_host(address: str) -> str | None:
            host = message_hosts.get(address) or self._table.state.get_host(address)
            fleet = context.fleet  # a stored name or a session id may contain `@`
            if not host or fleet.has_agent(address) or fleet.find_terminal_by_name(address):
                return None
            return None if self._teams.is_served_locally(context, operation, request, address) else host

        parts = split_request(operation, request, find_host)
        if not parts and operation in QUERY_MERGERS and not request.local:
            return await self._query_all_machines(context, operation, request, call_locally)
        if not any(part.host is not None for part in parts):
            return await call_locally(request)
        results: dict[str | None, Any] = {}

        async def call_part(part: RequestPart) -> Any:
            if part.host is None:
                return await call_locally(part.request)
            return await self._route_part(context, operation, part)

        if operation is SessionWaitOperations.wait:
            return await wait_for_parts(parts, call_part)

        async def execute_part(part: RequestPart) -> None:
            try:
                results[part.host] = await call_part(part)
            except Refusal as refusal:
                results[part.host] = refusal

        await run_concurrently(execute_part, parts, len(parts))
        return _combine_results(operation, [(part, results[part.host]) for part in parts])

    async def _locate_messages(
        self, context: RequestContext, operation: AnyOperation, request: Any
    ) -> tuple[Any, dict[str, str]]:
        """Also returns the host of each local message id in `request` that was sent to one."""
        is_cancel = operation is DeliveriesOperations.cancel
        message_ids = [request.message] if is_cancel else getattr(request, "messages", ())
        hosts = {}
        for message_id in (other for other in message_ids if "@" not in other):
            if not (record := await self._store.read(remote_deliveries.find_delivery, message_id)):
                continue
            if not is_cancel:
                hosts[message_id] = record.host
            elif record.remote_id and not any(
                failure.id == record.id
                for failures in context.fleet.undelivered.values()
                for failure in failures
            ):
                request = evolve(request, message=record.remote_id)
        return request, hosts

    async def _route_part(self, context: RequestContext, operation: AnyOperation, part: RequestPart) -> Any:
        """The team router checks the caller, and so it is the only caller of `_forward_part`."""
        forward = partial(self._forward_part, context, operation)
        response = await self._teams.forward_part(context, operation, part, forward)
        return alias_response(response, self._table.state.item_aliases)

    async def _forward_part(self, context: RequestContext, operation: AnyOperation, part: RequestPart) -> Any:
        assert operation.route and part.host is not None
        host, effect = part.host, operation.route.effect
        self._table.get_entry(host)
        params = build_params(part.request, host, self._home.user_home)
        text_of, is_from_session = getattr(part.request, "text_of", None), not context.caller.is_operator
        params = await self._sender.resolve_text(host, params, text_of, is_from_session=is_from_session)
        params |= {PEER_PARAMETER: unstructure(part.peer)} if part.peer else {}
        if operation is AskOperations.ask:
            return await self._asker.ask_agents(context, host, part.request, params, part.addresses)
        if effect is RouteEffect.SEND:
            return await self._sender.send_messages(context, operation, host, params, text_of)
        if effect is not RouteEffect.ACT:
            connection, key = await self._table.get_connection(host), generate_key()
            response = await connection.read(operation, params, key)
            if operation is SessionWaitOperations.wait and response.agents:
                context.rollbacks.add_callback(partial(connection.cancel_read, key))
            return response
        response = await self._acts.forward_act(context, operation, part, params)
        record_operator_names(context, part.request, response)
        try:
            is_items = isinstance(response, InboxItems)
            return evolve(response, items=list(map(normalize_item, response.items))) if is_items else response
        except ValueError as error:
            raise build_invalid_reply_error(host, error) from error

    async def _query_all_machines(
        self, context: RequestContext, operation: AnyOperation, request: Any, call_locally: LocalHandler
    ) -> Any:
        """A host that fails is named under `unread`. This machine's refusal is the request's."""
        results: dict[str | None, Any] = dict.fromkeys([None, *sorted(self._table.entries)])

        async def query_machine(host: str | None) -> None:
            try:
                results[host] = await (
                    self._query_host(context, operation, host, request) if host else call_locally(request)
                )
            except Refusal as refusal:
                results[host] = refusal

        await run_concurrently(query_machine, list(results), len(results))
        if isinstance(results[None], Refusal):
            raise results[None]
        if isinstance(results[None], dict):  # from a `handles_json` handler
            results[None] = structure(results[None], operation.response_type)
        failures = {host: result for host, result in results.items() if isinstance(result, Refusal)}
        response = QUERY_MERGERS[operation](
            request, {host: result for host, result in results.items() if host not in failures}
        )
        read_errors = [ReadError(f"host {host}", str(refusal)) for host, refusal in failures.items()]
        return evolve(response, unread=[*response.unread, *read_errors])

    async def _query_host(
        self, context: RequestContext, operation: AnyOperation, host: str, request: Any
    ) -> Any:
        """The ping tells a hung host from one that has much to read."""
        with trio.move_on_after(timeout_seconds := Timeouts.host_query) as timeout_scope:
            await (await self._table.get_connection(host)).link.call(PING, NoParameters())
            timeout_scope.relative_deadline = timeout_seconds = _QUERY_TIMEOUT_SECONDS
            return await self._route_part(context, operation, RequestPart(host, request))
        raise Refusal(f"it did not answer within {timeout_seconds:g} s")


def _combine_results(operation: AnyOperation, results: list[tuple[RequestPart, Any]]) -> Any:
    """A refusal is the request's own if it is the only result, or if the request is invalid everywhere."""
    first_result = results[0][1]
    is_invalid = all(isinstance(result, UsageError | Forbidden) for _, result in results)
    has_send_rows = operation.response_type is SendReport and isinstance(first_result, NotSent)
    if isinstance(first_result, Refusal) and (is_invalid or (len(results) == 1 and not has_send_rows)):
        raise first_result
    responses = [
        build_failures(operation, part.addresses, str(result)) if isinstance(result, Refusal) else result
        for part, result in results
    ]
    return merge_responses(responses) if len(responses) > 1 else responses[0]
