"""Derives the local record of a message to a host from that host's report."""

from collections.abc import Mapping

from attrs import frozen

from oko.core.delivery.state import DeliveryResult, DeliveryStage, DeliveryStatus
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.hosts.addresses import LAUNCH_ADDRESS_PREFIX
from oko.core.hosts.protocol import KEY_RETENTION_SECONDS, LinkedDelivery, RequestReport, RequestState

_CLOCK_MARGIN_SECONDS = 86400.0


@frozen(kw_only=True)
class RemoteDelivery:
    id: str  # of the local record
    host: str
    machine: str
    key: str  # its request's idempotency key
    address: str  # its target, as the request names it to the host
    remote_id: str | None = None  # qualified; None until the host has reported it
    sent_at: float
    status: DeliveryStatus = DeliveryStatus.UNKNOWN  # of the local record, when it was read
    is_settled: bool = False  # no later report can change it

    @property
    def is_first_text(self) -> bool:
        return self.address.startswith(LAUNCH_ADDRESS_PREFIX)


@frozen
class Settlement:
    result: DeliveryResult
    linked: LinkedDelivery | None = None  # None if the host has no record of it

    @property
    def is_final(self) -> bool:
        return self.linked is None or self.result.stage is DeliveryStage.DONE


def settle_delivery(
    delivery: RemoteDelivery, report: RequestReport, causes: Mapping[str, str], now: float
) -> Settlement:
    """`report` is qualified. `causes` has the host's reason for each target that it refused, by address."""
    host = delivery.host
    if linked := next((other for other in report.deliveries if other.address == delivery.address), None):
        # A starting service would take a record at the stage `typing` for one of its own terminals'.
        stage = DeliveryStage.AWAITED if linked.stage is DeliveryStage.TYPING else linked.stage
        stage = DeliveryStage.DONE if linked.delivery is DeliveryStatus.SUBMITTED else stage
        session = linked.session or (linked.terminal if delivery.is_first_text else None)
        return Settlement(DeliveryResult(delivery.id, linked.delivery, stage, linked.cause, session), linked)
    may_be_expired = now - delivery.sent_at > KEY_RETENTION_SECONDS - _CLOCK_MARGIN_SECONDS
    if delivery.remote_id or (may_be_expired and report.state is RequestState.FENCED):
        return build_unknown_settlement(delivery, f"{host} no longer has a record of it")
    if report.state is RequestState.FENCED:
        cause = f"it never reached {host}, and was not sent"
    elif report.outcome is None:
        cause = f"the service on {host} stopped before it recorded this, so it was not sent"
    elif report.outcome.error:
        cause = report.outcome.error.message
    elif delivery.is_first_text:
        cause = f"its agent on {host} did not become ready, so it was not sent"
    else:
        cause = causes.get(delivery.address, f"{host} sent nothing under the name {delivery.address}")
    return Settlement(build_refusal(delivery.id, cause))


def build_unknown_settlement(delivery: RemoteDelivery, cause: str) -> Settlement:
    return Settlement(build_delivery_result(DeliveryEvent.MARK_UNKNOWN, delivery.id, cause))


def describe_lost_reply(host: str) -> str:
    return (
        f"the reply of {host} has not arrived; Oko settles this once {host} answers, and never sends it again"
    )


def needs_local_item(delivery: RemoteDelivery, settlement: Settlement) -> bool:
    """For a settlement after the sender got its result: whether only this machine can report a failure."""
    if linked := settlement.linked:
        was_unknown = delivery.status is DeliveryStatus.UNKNOWN
        return was_unknown and linked.delivery.is_retryable and not linked.has_inbox_item
    return True
