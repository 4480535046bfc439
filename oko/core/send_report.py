"""The per-target report returned to a sender."""

from collections.abc import Callable

from attrs import Factory, frozen

from oko.core.delivery.state import DeliveryResult, DeliveryStatus
from oko.core.governance.standing import StandingTone
from oko.core.terminals import LaunchRecord


@frozen
class SentMessage:
    target: str
    name: str | None
    terminal: str | None
    defect: str | None
    standing_tone: StandingTone | None  # for an executor
    delivery: DeliveryStatus
    message: str
    note: str | None


@frozen
class FailedMessage:
    target: str
    name: str | None
    delivery: DeliveryStatus
    message: str
    cause: str
    retry: str | None  # a command, if a retry cannot deliver the message twice


@frozen
class SendReport:
    defect: str | None
    sent: list[SentMessage] = Factory(list)
    failed: list[FailedMessage] = Factory(list)

    def add_result(
        self,
        target: str,
        launch: LaunchRecord | None,
        tone: StandingTone | None,
        result: DeliveryResult,
        retry_command: Callable[[str, str], str],
        remote_name: str | None = None,
    ) -> None:
        """A message that was delivered but could not be recorded is added to both lists.

        `retry_command` takes the key of the agent and the id of the message.
        """
        key, name = result.session or target, launch.name if launch else remote_name
        delivery, message = result.delivery, result.delivery_id
        causes = []
        if delivery.is_successful:
            terminal = launch.id if launch else None
            sent_message = SentMessage(
                key, name, terminal, self.defect, tone, delivery, message, result.cause
            )
            self.sent.append(sent_message)
        else:
            causes.append(result.cause or "")
        if result.store_error:
            cause = f"the text is {delivery}, but that could not be recorded (Oko keeps trying)"
            causes.append(f"{cause}: {result.store_error}")
        if causes:
            retry = retry_command(key, message) if delivery.is_retryable else None
            self.failed.append(FailedMessage(key, name, delivery, message, "; ".join(causes), retry))
