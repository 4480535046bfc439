"""Forwards the part of a local send whose recipients are executors on hosts, in one request for each host."""

from collections import defaultdict
from collections.abc import Sequence
from sqlite3 import Connection

from attrs import Factory, evolve, frozen

from oko.actors.hosts.connection import HostConnection, generate_key
from oko.actors.hosts.link import NotSent
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.api.host_link import DELIVER
from oko.core.callers import OPERATOR
from oko.core.control.templates import OKO_SENDER
from oko.core.delivery.records import NEW_DEFECT, Recipient, SendPlan
from oko.core.delivery.state import DeliveryResult, OutgoingMessage
from oko.core.errors import Refusal
from oko.core.hosts.settlement import RemoteDelivery
from oko.core.hosts.teams import PeerItem, PeerRecipient, PeerSend
from oko.io.registers import remote_deliveries, remote_items, remote_teams
from oko.io.storage.codec import unstructure
from oko.service.hosts.sends import RemoteSender


@frozen
class TeamSend:
    """One send. The dispatcher records its remote and local recipients in one transaction."""

    _fleet: FleetState
    _store: RegisterStore
    _table: HostTable
    _sender: RemoteSender
    _plan: SendPlan
    _records_by_host: dict[str, list[RemoteDelivery]] = Factory(dict)
    _items_by_host: dict[str, tuple[PeerItem, ...]] = Factory(dict)

    def record_deliveries(self, db: Connection, messages: Sequence[OutgoingMessage]) -> None:
        addresses_by_host: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for message, recipient in zip(messages, self._plan.recipients, strict=True):
            if recipient.host:
                addresses_by_host[recipient.host][message.id] = recipient.address
        for host, addresses in addresses_by_host.items():
            machine = self._table.get_entry(host).machine or ""
            self._records_by_host[host] = remote_deliveries.add_remote_rows(
                db, addresses, host, machine, generate_key()
            )
            if (defect := self._plan.defect) and defect.lower() != NEW_DEFECT:
                self._items_by_host[host] = remote_items.list_items(db, host, defect)

    async def deliver_messages(self, results: dict[str, DeliveryResult]) -> None:
        """Adds each message's result to `results`, by its id."""

        async def deliver_to_host(host: str) -> None:
            results.update((result.delivery_id, result) for result in await self._deliver_to_host(host))

        await run_concurrently(deliver_to_host, self._records_by_host, len(self._records_by_host))

    async def _deliver_to_host(self, host: str) -> list[DeliveryResult]:
        records = self._records_by_host[host]
        try:
            connection = await self._table.get_connection(host)
        except Refusal as refusal:
            return await self._record_failure(records, NotSent(str(refusal)))
        with connection.hold_key(key := records[0].key):
            try:
                send = await self._build_send(host)
                records = await self._update_machine(records, connection)
            except Refusal as refusal:
                return await self._record_failure(records, NotSent(str(refusal)))
            try:
                report = await connection.act(DELIVER.name, unstructure(send), key)
            except Refusal as refusal:
                return await self._record_failure(records, refusal)
            return [other.result for other in await connection.record_report(records, report, is_late=False)]

    async def _build_send(self, host: str) -> PeerSend:
        plan, sender = self._plan, self._plan.sender
        if sender not in (OPERATOR, OKO_SENDER):
            terminal = self._fleet.find_running_terminal(sender)  # a resent text may predate a `/clear`
            session = terminal.launch.key if terminal else sender
            if not (peer_key := await self._store.read(remote_teams.find_peer_key, host, session)):
                raise Refusal(f"its sender {self._fleet.get_label(sender)} has no executor on {host}")
            sender = peer_key
        return PeerSend(
            sender=sender,
            text=plan.text,
            submit=plan.submit,
            now=plan.now,
            intervention=plan.intervention,
            recipients=tuple(_convert_recipient(other) for other in plan.recipients if other.host == host),
            items=self._items_by_host.get(host, ()),
        )

    async def _update_machine(
        self, records: list[RemoteDelivery], connection: HostConnection
    ) -> list[RemoteDelivery]:
        """The stored id is that of `oko hosts add`. It differs if the host's state was since recreated."""
        if records[0].machine != connection.machine:
            await self._store.write(remote_deliveries.set_machine, records[0].key, connection.machine)
        return [evolve(record, machine=connection.machine) for record in records]

    async def _record_failure(self, records: list[RemoteDelivery], refusal: Refusal) -> list[DeliveryResult]:
        return [result for _, result in await self._sender.record_failure(records, refusal)]


def _convert_recipient(recipient: Recipient) -> PeerRecipient:
    return PeerRecipient(recipient.address, recipient.opening, recipient.follows_successor)
