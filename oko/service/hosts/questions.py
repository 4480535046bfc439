"""`ask` on a host: one act sends the question, and a read, which a reconnect repeats, awaits the answers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve, frozen

from oko.actors.hosts.connection import HostConnection
from oko.actors.hosts.link import NotSent, ReplyLost
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.api.ask import AskOperations, AskRequest, AskResponse, FailedQuestion, validate_ask_request
from oko.core.errors import Refusal
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.hosts.teams import PEER_PARAMETER
from oko.io.registers import deliveries, remote_deliveries
from oko.service.context import RequestContext
from oko.service.hosts.sends import RemoteSender
from oko.service.hosts.splitting import merge_responses

_RETRY_DELAY_SECONDS = 0.1


@frozen
class RemoteAsker:
    _table: HostTable
    _store: RegisterStore
    _sender: RemoteSender

    async def ask_agents(
        self,
        context: RequestContext,
        host: str,
        request: AskRequest,
        params: dict[str, Any],
        messages: list[str],
    ) -> AskResponse:
        """`messages` are those of `request` as the caller named them: local ids, or `ID@HOST`."""
        validate_ask_request(request)
        deadline, unsent_rows = trio.current_time() + request.timeout, list[FailedQuestion]()
        if not request.messages:
            send = await self._sender.forward_send(context, AskOperations.ask, host, params | {"timeout": 0})
            messages = [record.id for record, _ in send.results]
            if send.report and send.report.outcome:
                with suppress(ReplyLost):  # the records have the result of the send
                    response = send.connection.decode_outcome(AskOperations.ask, send.report.outcome)
                    remote_ids = [row.message for row in response.replies] + [
                        row.message for row in response.failed if row.message
                    ]
                    messages = [send.local_ids.get(remote_id, remote_id) for remote_id in remote_ids]
                    unsent_rows = [row for row in response.failed if not row.message]
        peer_params = {name: value for name, value in params.items() if name == PEER_PARAMETER}
        response = (
            await self._wait_for_answers(host, messages, deadline, peer_params) if messages else AskResponse()
        )
        return merge_responses([response, AskResponse(failed=unsent_rows)])

    async def _wait_for_answers(
        self, host: str, messages: Sequence[str], deadline: float, peer_params: dict[str, Any]
    ) -> AskResponse:
        while True:
            try:
                connection = await self._table.get_connection(host, deadline)
                return await self._read_answers(connection, messages, deadline, peer_params)
            except (NotSent, ReplyLost) as error:
                if trio.current_time() >= deadline:
                    cause = f"{host} is not connected" if isinstance(error, NotSent) else str(error)
                    return AskResponse(failed=[await self._build_pending_row(id_, cause) for id_ in messages])
            await trio.sleep(_RETRY_DELAY_SECONDS)

    async def _read_answers(
        self,
        connection: HostConnection,
        messages: Sequence[str],
        deadline: float,
        peer_params: dict[str, Any],
    ) -> AskResponse:
        caller_ids, unsent_rows = {}, []  # the former by the host's id
        for message in messages:
            if remote_id := await self._find_remote_id(connection, message):
                caller_ids[remote_id] = message
            else:
                unsent_rows.append(await self._build_unsent_row(message))
        response = AskResponse()
        if caller_ids:
            remote_ids = [split_address(remote_id)[0] for remote_id in caller_ids]
            params = {"messages": remote_ids, "timeout": max(deadline - trio.current_time(), 0)}
            response = await connection.read(AskOperations.ask, params | peer_params)
        return AskResponse(
            [evolve(row, message=caller_ids.get(row.message, row.message)) for row in response.replies],
            [evolve(row, message=caller_ids.get(row.message or "", row.message)) for row in response.failed]
            + unsent_rows,
        )

    async def _find_remote_id(self, connection: HostConnection, message: str) -> str | None:
        """Returns None if the host has no record of `message`."""
        identifier, host = split_address(message)
        if host:
            return qualify_identifier(identifier, host)
        record = await self._store.read(remote_deliveries.find_delivery, message)
        if record and not (record.remote_id or record.is_settled):
            await connection.settle_key(record.key)
            record = await self._store.read(remote_deliveries.find_delivery, message)
        return record.remote_id if record and record.machine == connection.machine else None

    async def _find_name(self, message: str) -> str:
        with suppress(Refusal):
            if record := await self._store.read(remote_deliveries.find_delivery, message):
                return qualify_identifier(record.address, record.host)
        return message

    async def _build_pending_row(self, message: str, cause: str) -> FailedQuestion:
        name, command = await self._find_name(message), f"oko ask --message {message}"
        return FailedQuestion(name=name, message=message, cause=cause, pending=True, command=command)

    async def _build_unsent_row(self, message: str) -> FailedQuestion:
        record, name = (
            await self._store.read(deliveries.get_delivery, message),
            await self._find_name(message),
        )
        return FailedQuestion(
            name=name,
            message=message,
            cause=f"the question is {record.delivery}: {record.cause}",
            command=f"oko ask {name} --text-of {message}" if record.delivery.is_retryable else None,
        )
