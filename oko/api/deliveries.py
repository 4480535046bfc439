"""The records of sent messages."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.api.pagination import build_limit_argument
from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.state import DeliveryStatus
from oko.core.roles import RoleName


@frozen(kw_only=True)
class ListDeliveriesRequest:
    id: str | None = None
    held: bool = False
    limit: int = 50


@frozen
class ListDeliveriesResponse:
    deliveries: list[DeliveryRecord]


@frozen
class MessageIdRequest:
    message: str


@frozen(kw_only=True)
class ShowDeliveryResponse:
    record: DeliveryRecord
    sender_name: str
    sender_role: RoleName | None  # the current role
    target_name: str | None


@frozen(kw_only=True)
class UndeliveredMessage:
    message: str
    sender: str
    delivery: DeliveryStatus
    cause: str
    excerpt: str
    retry: str | None  # a command, if a retry cannot deliver the message twice


_MESSAGE_ARGUMENT = Argument("message", "its id, such as M12")


class DeliveriesOperations[T](Namespace[T]):
    deliveries = Operation(
        "sessions.deliveries",
        ListDeliveriesRequest,
        ListDeliveriesResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    deliveries.add_route(RouteEffect.READ, "id")
    deliveries.add_command(
        "List the sent messages, with the delivery status of each.",
        Argument("id", "only those to this agent"),
        Argument("--held", "only those that wait for a turn to end"),
        build_limit_argument(50),
        example="parser --held",
    )
    deliveries.add_tool("deliveries", read_only=True)

    delivery = Operation(
        "sessions.delivery", MessageIdRequest, ShowDeliveryResponse, Access.ANY_SESSION, is_read_only=True
    )
    delivery.add_route(RouteEffect.READ, "message")
    delivery.add_command("Show a message's sender, target and exact text.", _MESSAGE_ARGUMENT, example="M12")
    delivery.add_tool("delivery", read_only=True)

    cancel = Operation("sessions.cancel", MessageIdRequest, DeliveryRecord, Access.ANY_SESSION)
    cancel.add_route(RouteEffect.ACT, "message")
    cancel.add_command(
        "Cancel a message that is held for a busy agent, or dismiss one that was queued and then failed.",
        _MESSAGE_ARGUMENT,
        example="M12",
    )
