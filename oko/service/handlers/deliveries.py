"""Handlers that list, show and cancel deliveries."""

from attrs import frozen

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.api.deliveries import (
    DeliveriesOperations,
    ListDeliveriesRequest,
    ListDeliveriesResponse,
    MessageIdRequest,
    ShowDeliveryResponse,
    UndeliveredMessage,
)
from oko.api.pagination import check_limit
from oko.core.delivery.records import DeliveryRecord
from oko.io.registers import deliveries, work
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class DeliveriesHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _dispatcher: Dispatcher
    _resolver: SessionResolver

    @handles(DeliveriesOperations.deliveries)
    async def list_deliveries(
        self, context: RequestContext, request: ListDeliveriesRequest
    ) -> ListDeliveriesResponse:
        session = await self._resolver.resolve_filter(request.id)
        records = await self._store.read(
            deliveries.list_deliveries, session, request.held, check_limit(request.limit)
        )
        return ListDeliveriesResponse(records)

    @handles(DeliveriesOperations.delivery)
    async def show_delivery(self, context: RequestContext, request: MessageIdRequest) -> ShowDeliveryResponse:
        """Lets a recipient verify a message's sender, target and text."""
        fleet, record = self._fleet, await self._store.read(deliveries.get_delivery, request.message)
        terminal = fleet.find_running_terminal(record.sender)
        sender = terminal.launch.key if terminal else record.sender
        target = record.target or record.terminal
        return ShowDeliveryResponse(
            record=record,
            sender_name=fleet.get_label(sender),
            sender_role=fleet.get_role_name(sender),
            target_name=target and fleet.get_label(target),
        )

    @handles(DeliveriesOperations.cancel)
    async def cancel_delivery(self, context: RequestContext, request: MessageIdRequest) -> DeliveryRecord:
        """Cancels a held message, or dismisses an undelivered one. A session must be its sender."""
        sender = (await self._store.read(deliveries.get_delivery, request.message)).sender
        if not context.can_act_as(sender):
            raise context.build_forbidden_error(f"cancel a text that {sender} sent")
        cancelled_delivery = await self._store.write(
            work.cancel_or_dismiss, request.message, context.caller.name
        )
        self._dispatcher.withdraw_message(cancelled_delivery)
        return cancelled_delivery


def list_undelivered_messages(context: RequestContext, key: str) -> tuple[UndeliveredMessage, ...]:
    return tuple(
        UndeliveredMessage(
            message=record.id,
            sender=record.sender,
            delivery=record.delivery,
            cause=record.cause,
            excerpt=record.excerpt,
            retry=context.format_retry(record),
        )
        for record in context.fleet.undelivered.get(key, ())
    )
