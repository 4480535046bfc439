"""Sends messages to one host in one request, with a local record of each."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve, frozen

from oko.actors.hosts.connection import HostConnection, generate_key
from oko.actors.hosts.link import NotSent
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.actors.state.hosts import select_host_values
from oko.api.deliveries import DeliveriesOperations
from oko.api.operation import AnyOperation
from oko.core.callers import OPERATOR
from oko.core.delivery.records import Recipient, SendPlan
from oko.core.delivery.state import DeliveryResult, Intervention, sanitize_text
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.errors import Refusal, UsageError
from oko.core.fingerprints import compute_fingerprint
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.hosts.protocol import RequestReport
from oko.core.hosts.settlement import RemoteDelivery, Settlement, describe_lost_reply
from oko.core.inbox.operator_events import OperatorReplied
from oko.core.send_report import FailedMessage, SendReport, SentMessage
from oko.core.shell import format_command
from oko.core.terminals import AgentState
from oko.io.registers import deliveries, remote_deliveries
from oko.service.context import RequestContext


@frozen
class ForwardedSend:
    connection: HostConnection
    results: list[tuple[RemoteDelivery, DeliveryResult]]
    local_ids: dict[str, str]  # by the host's id of each message
    report: RequestReport | None  # None if the host did not reply


@frozen
class RemoteSender:
    _table: HostTable
    _store: RegisterStore

    async def send_messages(
        self,
        context: RequestContext,
        operation: AnyOperation,
        host: str,
        params: dict[str, Any],
        text_of: str | None,
    ) -> SendReport:
        """The rows have the ids of the local records."""
        sent_at = time.time()
        send = await self.forward_send(context, operation, host, params, text_of)
        report = None
        if send.report and (outcome := send.report.outcome):
            try:
                report = send.connection.decode_outcome(operation, outcome)
            except Refusal:
                if not send.results or (outcome.error and not send.report.deliveries):
                    raise
        if report is None:
            report = _build_report(send)
        else:
            report = SendReport(
                report.defect,
                localize_message_ids(report.sent, send.local_ids),
                localize_message_ids(report.failed, send.local_ids),
            )
        for row in report.sent if context.caller.is_operator else ():
            context.fleet.operator_events.publish_event(OperatorReplied(row.target, sent_at))
        return report

    async def forward_send(
        self,
        context: RequestContext,
        operation: AnyOperation,
        host: str,
        params: dict[str, Any],
        text_of: str | None = None,
    ) -> ForwardedSend:
        """Raises Refusal only if nothing was sent, or if there is no local record to report a lost reply."""
        connection, key = await self._table.get_connection(host), generate_key()
        text = await self.read_text(connection, params)
        plan = SendPlan(
            sender=context.caller.name,
            text=text,
            submit=params.get("submit", operation.name != "sessions.send"),
            intervention=Intervention(params.get("intervention", Intervention.MESSAGE)),
            recipients=self._build_recipients(host, params, text),
            text_of=select_local_id(text_of, params),
        )
        if "ids" in params:
            params = params | {"ids": [recipient.address for recipient in plan.recipients]}
        with connection.hold_key(key):
            with trio.CancelScope(shield=True):  # its settlement must find the records
                records = await self._store.write(
                    remote_deliveries.record_send, plan, host, connection.machine, key
                )
            try:
                report = await connection.act(operation.name, params, key)
            except Refusal as refusal:
                if not records:
                    raise
                return ForwardedSend(connection, await self.record_failure(records, refusal), {}, None)
            settlements = await connection.record_report(records, report, is_late=False, defers_write=True)
        results = [(record, other.result) for record, other in zip(records, settlements, strict=True)]
        local_ids = {other.linked.message: other.result.delivery_id for other in settlements if other.linked}
        return ForwardedSend(connection, results, local_ids, report)

    async def resolve_text(
        self, host: str, params: dict[str, Any], text_of: str | None, *, is_from_session: bool
    ) -> dict[str, Any]:
        """Replaces `textOf` with the text, if `text_of` is a message of this machine."""
        if text_of is None or split_address(text_of)[1] == host:
            return params
        if "text" in params:
            raise UsageError("the request takes a text or --text-of <message>, and not both")
        sender = (await self._store.read(deliveries.get_delivery, text_of)).sender
        if sender != OPERATOR and not is_from_session:
            raise Refusal(f"{text_of} is from {sender}, and {host} would take it for yours; use --text")
        text = await self._store.read(deliveries.read_verified_text, text_of)
        return {key: value for key, value in params.items() if key != "textOf"} | {"text": text}

    async def read_text(self, connection: HostConnection, params: Mapping[str, Any]) -> str:
        if "textOf" not in params:
            return sanitize_text(params.get("text", ""))
        record = (await connection.read(DeliveriesOperations.delivery, {"message": params["textOf"]})).record
        return sanitize_text(record.text.removeprefix(record.opening))

    def _build_recipients(self, host: str, params: Mapping[str, Any], text: str) -> tuple[Recipient, ...]:
        """One for each agent, as far as the mirror tells. The host's report has the actual sessions."""
        agents = [agent.row.agent for agent in select_host_values(self._table.state.agents, host).values()]
        agents.sort(key=lambda agent: agent.state is not AgentState.ENDED)  # a running one owns its name
        keys = {
            identifier.casefold(): agent.agent_key
            for agent in agents
            for identifier in (agent.name, agent.terminal, agent.session)
            if identifier
        }

        def find_key(address: str) -> str:
            qualified_address = qualify_identifier(address.strip(), host)
            return keys.get(qualified_address.casefold(), qualified_address)

        addresses = [*params.get("ids", ()), *([params["id"]] if "id" in params else ())]
        if "executorsOf" in params:
            supervisor = find_key(params["executorsOf"])
            addresses += (split_address(a.agent_key)[0] for a in agents if a.supervisor == supervisor)
        recipient, addresses_by_key = (
            build_recipient("", "", text),
            {find_key(other): other for other in addresses},
        )
        return tuple(
            evolve(recipient, session=key, address=address) for key, address in addresses_by_key.items()
        )

    async def record_failure(
        self, records: list[RemoteDelivery], refusal: Refusal
    ) -> list[tuple[RemoteDelivery, DeliveryResult]]:
        """After any refusal but `NotSent`, the records stay `unknown` until the host reports them."""
        if not isinstance(refusal, NotSent):
            cause = f"{describe_lost_reply(records[0].host)} ({refusal})"
            return [
                (record, build_delivery_result(DeliveryEvent.MARK_UNKNOWN, record.id, cause))
                for record in records
            ]
        pairs = [(record, Settlement(build_refusal(record.id, str(refusal)))) for record in records]
        with suppress(Refusal):  # the host's report settles them
            await self._store.write(remote_deliveries.record_settlements, pairs, is_late=False)
        return [(record, settlement.result) for record, settlement in pairs]


def select_local_id(text_of: str | None, params: Mapping[str, Any]) -> str | None:
    """Returns `text_of` if it is local. The host then gets only the text, and cannot detect a retry."""
    return None if "textOf" in params else text_of


def build_recipient(key: str, address: str, text: str) -> Recipient:
    return Recipient(
        session=key,
        terminal=None,
        follows_successor=True,
        is_executor=False,
        opening="",
        fingerprint=compute_fingerprint(text),
        coordinate=0,
        address=address,
    )


def localize_message_ids[R: (SentMessage, FailedMessage)](
    rows: Iterable[R], local_ids: Mapping[str, str]
) -> list[R]:
    return [evolve(row, message=local_ids.get(row.message, row.message)) for row in rows]


def _build_report(send: ForwardedSend) -> SendReport:
    """From the local records, when the host's own report is missing."""
    report = SendReport(None)
    for record, result in send.results:
        name, status = qualify_identifier(record.address, record.host), result.delivery
        target = result.session or name
        if status.is_successful:
            report.sent.append(SentMessage(target, name, None, None, None, status, record.id, result.cause))
            continue
        retry = format_command(["oko", "sessions", "send", name, "--submit", "--text-of", record.id])
        report.failed.append(
            FailedMessage(
                target, name, status, record.id, result.cause or "", retry if status.is_retryable else None
            )
        )
    return report
