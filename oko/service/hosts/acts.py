"""Forwards a request that acts, at most once. The first text of a launch gets a local record."""

from contextlib import suppress
from sqlite3 import Connection
from typing import Any

import trio
from attrs import evolve, frozen

from oko.actors.hosts.connection import HostConnection, generate_key
from oko.actors.hosts.link import NotSent, ReplyLost
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.operation import AnyOperation
from oko.api.work_start import StartWorkResponse
from oko.core.delivery.records import SendPlan
from oko.core.errors import Refusal
from oko.core.hosts.addresses import format_launch_address, qualify_identifier
from oko.core.hosts.protocol import RequestReport, RequestState
from oko.core.hosts.settlement import RemoteDelivery
from oko.core.hosts.teams import PEER_PARAMETER
from oko.core.limits import MAX_ATTEMPTS
from oko.io.registers import remote_deliveries, remote_items
from oko.io.storage.codec import unstructure
from oko.io.system.timeouts import Timeouts
from oko.service.context import RequestContext
from oko.service.hosts.sends import RemoteSender, build_recipient, localize_message_ids, select_local_id
from oko.service.hosts.splitting import RequestPart


@frozen
class ActForwarder:
    _table: HostTable
    _store: RegisterStore
    _sender: RemoteSender

    async def forward_act(
        self, context: RequestContext, operation: AnyOperation, part: RequestPart, params: dict[str, Any]
    ) -> Any:
        """After a lost reply it asks for the outcome. A repeat could act long after the caller decided."""
        assert part.host is not None
        host, key, records = part.host, part.key or generate_key(), list[RemoteDelivery]()
        connection = await self._table.get_connection(host)
        try:
            with connection.hold_key(key):
                if isinstance(part.request, LaunchOptions) and params.keys() & {"text", "textOf"}:
                    records, params = await self._record_first_texts(context, connection, part, params, key)
                report = await self._send_request(connection, operation, params, key, records)
        except ReplyLost as error:
            if not (stored_report := await self._fetch_report(host, connection.machine, key)):
                ids = " and ".join(record.id for record in records)
                hint = f". Its text is {ids} here, which Oko settles once {host} answers" if ids else ""
                raise ReplyLost(
                    f"{error}. The outcome of {operation.name} is unknown, and Oko does not repeat it; "
                    f"check the agent before you do{hint}"
                ) from error
            report = stored_report
        if report.state is RequestState.FENCED:
            raise NotSent(f"the link was lost before {operation.name} reached {host}, so nothing was done")
        if report.outcome is None:
            raise ReplyLost(
                f"the service on {host} stopped during {operation.name}, so its outcome is unknown"
            )
        response = connection.decode_outcome(operation, report.outcome)
        return _localize_response(response, records, report, host) if records else response

    async def _record_first_texts(
        self,
        context: RequestContext,
        connection: HostConnection,
        part: RequestPart,
        params: dict[str, Any],
        key: str,
    ) -> tuple[list[RemoteDelivery], dict[str, Any]]:
        """Records one for each agent, and each local item. Also returns the `params` that name those."""
        host, machine, sender = connection.host, connection.machine, context.caller.name
        text = await self._sender.read_text(connection, params)
        # Until the host reports the session.
        name = params.get("id") or params.get("name") or "new"
        known_key = self._table.state.find_agent_key(name, host) if "id" in params else None
        recipient = build_recipient(known_key or qualify_identifier(name, host), "", text)
        item_peer = part.peer if part.has_local_items else None

        def record_texts(db: Connection) -> tuple[list[RemoteDelivery], tuple[str, ...]]:
            records, item_ids = [], []
            for index in range(min(len(params.get("harnesses", ())) or 1, MAX_ATTEMPTS)):
                item_id = None
                if item_peer:
                    item_id = remote_items.record_item(db, text, sender, item_peer.supervisor, machine)
                    item_ids.append(item_id)
                plan = SendPlan(
                    sender=sender,
                    text=text,
                    text_of=select_local_id(part.request.text_of, params) if known_key else None,
                    defect=item_id,
                    intervention=part.request.intervention,
                    recipients=(
                        evolve(recipient, address=format_launch_address(index), is_executor=bool(item_id)),
                    ),
                )
                records = remote_deliveries.record_send(db, plan, host, machine, key)  # all of that key
            return records, tuple(item_ids)

        with trio.CancelScope(shield=True):  # its settlement must find the records
            records, item_ids = await self._store.write(record_texts)
        if item_peer:
            params = params | {PEER_PARAMETER: unstructure(evolve(item_peer, items=item_ids))}
        return records, params

    async def _send_request(
        self,
        connection: HostConnection,
        operation: AnyOperation,
        params: dict[str, Any],
        key: str,
        records: list[RemoteDelivery],
    ) -> RequestReport:
        try:
            report = await connection.act(operation.name, params, key)
        except Refusal as refusal:
            if records:
                await self._sender.record_failure(records, refusal)
            raise
        if records:
            await connection.record_report(records, report, is_late=False)
        return report

    async def _fetch_report(self, host: str, machine: str, key: str) -> RequestReport | None:
        """Also settles the records of `key`."""
        with suppress(Refusal):
            connection = await self._table.get_connection(host, trio.current_time() + Timeouts.host_reply)
            if connection.machine == machine:
                report = await connection.fetch_report(key)
                with suppress(Refusal):  # the connection retries
                    await connection.settle_key(key)
                return report
        return None


def _localize_response(response: Any, records: list[RemoteDelivery], report: RequestReport, host: str) -> Any:
    """Gives each first text the id of its local record."""
    ids_by_address = {record.address: record.id for record in records}
    local_ids = {
        qualify_identifier(linked.message, host): ids_by_address[linked.address]
        for linked in report.deliveries
        if linked.address in ids_by_address
    }

    def localize_agent[R: LaunchResponse](agent: R) -> R:
        return evolve(
            agent,
            sent=tuple(localize_message_ids(agent.sent, local_ids)),
            failed=tuple(localize_message_ids(agent.failed, local_ids)),
        )

    if isinstance(response, StartWorkResponse):
        return evolve(response, agents=list(map(localize_agent, response.agents)))
    return localize_agent(response)
