"""The initial message and the response, which `start` and `resume` share."""

import trio
from attrs import evolve, frozen

from oko.actors.governance.send_validation import SendValidator
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.send import SendRequest
from oko.core.change_events import ChangeEvent
from oko.core.delivery.records import NEW_DEFECT, DeliveryRecord
from oko.core.delivery.state import DeliveryStatus
from oko.core.errors import Refusal, UsageError
from oko.core.governance.defects import require_open
from oko.core.hosts.addresses import format_launch_address
from oko.core.send_report import FailedMessage, SentMessage
from oko.core.terminals import TerminalStatus
from oko.io.registers import defects, deliveries
from oko.io.system.timeouts import Timeouts
from oko.service.context import RequestContext
from oko.service.handlers.deliveries import list_undelivered_messages
from oko.service.handlers.send import SendHandlers, build_missing_defect_error


def build_send_request(request: LaunchOptions, target: str) -> SendRequest | None:
    if request.text is None and request.text_of is None:
        if request.defect or request.assign or request.as_standing:
            raise UsageError(
                "--defect, --assign and --as-standing belong to a text; add --text, or leave them out"
            )
        return None
    return SendRequest(
        id=target,
        text=request.text,
        text_of=request.text_of,
        submit=True,
        defect=request.defect,
        assign=request.assign,
        as_standing=request.as_standing,
        intervention=request.intervention,
    )


@frozen
class InitialMessageSender:
    _fleet: FleetState
    _store: RegisterStore
    _send_validator: SendValidator
    _send_handlers: SendHandlers

    async def validate_message(self, request: LaunchOptions, key: str, *, is_executor: bool) -> int | None:
        """Refuses, before anything is started, what the send would refuse afterwards.

        Returns the newest ruling that the message was checked against, to avoid a second model call.
        """
        if (send_request := build_send_request(request, key)) is None:
            return None
        text, label = await self._send_handlers.load_text(send_request), self._fleet.get_label(key)
        if is_executor and not request.defect:
            raise build_missing_defect_error(label)
        if request.assign and not is_executor:
            raise UsageError(
                f"--assign gives a defect to an executor, and {label} would not be one; add --supervisor"
            )
        if request.as_standing and not is_executor:
            raise UsageError(
                f"--as-standing is for an executor, and {label} would not be one; add --supervisor"
            )
        if request.defect and request.defect.lower() != NEW_DEFECT:
            require_open(await self._store.read(defects.get_defect, request.defect))
        if is_executor and request.defect:
            validated_send = await self._send_validator.validate_send(
                text, [key], request.defect, should_assign=request.assign
            )
            return validated_send.newest_ruling
        return None

    async def send_and_report(
        self,
        context: RequestContext,
        status: TerminalStatus,
        request: LaunchOptions,
        checked_ruling: int | None,
    ) -> LaunchResponse:
        fleet, launch = self._fleet, status.launch
        sent_messages: tuple[SentMessage, ...] = ()
        failed_messages: tuple[FailedMessage, ...] = ()
        if send_request := build_send_request(request, launch.id):
            if context.request_key and not context.request_address:
                context = evolve(context, request_address=format_launch_address(0))
            try:
                report = await self._send_handlers.execute_send(context, send_request, checked_ruling)
            except Refusal as refusal:
                raise Refusal(f"{launch.name} is running, but no text was typed: {refusal}") from refusal
            sent_messages, failed_messages = tuple(report.sent), tuple(report.failed)
        delivery = next((message.delivery for message in sent_messages or failed_messages), None)
        if (
            delivery is DeliveryStatus.QUEUED
            and launch.key not in fleet.activity
            and not launch.is_plain_program
        ):
            delivery = await self._wait_for_first_record(sent_messages[0].message)
            note = sent_messages[0].note if delivery is DeliveryStatus.QUEUED else None
            sent_messages = (evolve(sent_messages[0], delivery=delivery, note=note),)
        activity = fleet.activity.get(launch.key)
        return LaunchResponse(
            id=launch.id,
            name=launch.name,
            session=launch.session,
            transcript=activity.transcript if activity else launch.transcript,
            harness=launch.harness_name,
            pid=launch.pid,
            cwd=launch.cwd,
            worktree=launch.worktree,
            delivery=delivery,
            sent=sent_messages,
            failed=failed_messages,
            undelivered=list_undelivered_messages(context, launch.key),
            interrupted=bool(launch.interrupted_at) and not sent_messages,
        )

    async def _wait_for_first_record(self, message_id: str) -> DeliveryStatus:
        def is_submission_proof(event: ChangeEvent) -> bool:
            if not isinstance(record := event.record, DeliveryRecord):
                return False
            return record.id == message_id and record.delivery is DeliveryStatus.SUBMITTED

        with self._fleet.change_events.subscribe(backlog=1, event_filter=is_submission_proof) as proofs:
            stored_delivery = await self._store.read(deliveries.get_delivery, message_id)
            if stored_delivery.delivery is DeliveryStatus.SUBMITTED:
                return DeliveryStatus.SUBMITTED
            with trio.move_on_after(Timeouts.first_record):
                await proofs.receive()
                return DeliveryStatus.SUBMITTED
        return DeliveryStatus.QUEUED
