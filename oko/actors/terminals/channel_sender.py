"""Delivers one message through the channel. No key is pressed, so dialogs and drafts are unaffected."""

from attrs import Factory, define

from oko.actors.terminals.attempt import ACCEPTED_IN_TURN_REASON, ACCEPTED_UNRECORDED_REASON, DeliveryAttempt
from oko.actors.terminals.channel import UnconfirmedCommandError, generate_command_id
from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.core.delivery.state import DeliveryResult, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_refusal
from oko.core.errors import Refusal
from oko.core.eviction import evict_oldest_items
from oko.core.limits import MAX_HELD_PER_TERMINAL
from oko.harness.channel import Send
from oko.io.terminal.input_log import InputLog

_PROOF_WAIT_COUNT = 3


@define(eq=False)
class ChannelSender:
    """The caller must hold `ScreenMonitor.input_lock`."""

    _monitor: ScreenMonitor
    _input_log: InputLog
    _queued_delivery_ids: dict[str, str] = Factory(
        dict
    )  # delivery ids of accepted, unproved sends, by command id

    async def send_text(self, message: OutgoingMessage, *, should_steer: bool) -> DeliveryResult:
        monitor, channel = self._monitor, self._monitor.channel
        attempt = DeliveryAttempt(message, monitor)
        command = Send(generate_command_id(), monitor.launch.key, message.text, should_steer)
        self._input_log.begin_delivery(message)
        try:
            await channel.execute_command(command)
        except UnconfirmedCommandError as error:
            return await attempt.wait_for_proof() or attempt.build_unknown_result(str(error))
        except Refusal as refusal:
            return self._build_refusal(message.id, str(refusal))
        if should_steer:
            result = attempt.build_result(DeliveryEvent.ACCEPT, ACCEPTED_IN_TURN_REASON)
        else:
            result = await self._wait_for_result(attempt, command.id)
        if result.delivery.is_pending:
            self._queued_delivery_ids[command.id] = message.id
            evict_oldest_items(MAX_HELD_PER_TERMINAL, self._queued_delivery_ids)
        return result

    def find_rejections(self) -> dict[str, DeliveryResult]:
        """Returns the sends that the agent accepted and then dropped, by command id."""
        return {
            command_id: self._build_refusal(delivery_id, reason)
            for command_id, delivery_id in self._queued_delivery_ids.items()
            if (reason := self._monitor.channel.get_rejection(command_id))
        }

    def remove_command(self, command_id: str) -> None:
        self._queued_delivery_ids.pop(command_id, None)

    async def _wait_for_result(self, attempt: DeliveryAttempt, command_id: str) -> DeliveryResult:
        channel = self._monitor.channel
        for _ in range(_PROOF_WAIT_COUNT):
            if result := await attempt.wait_for_proof(lambda: channel.get_rejection(command_id)):
                return result
            if reason := channel.get_rejection(command_id):
                return self._build_refusal(attempt.message.id, reason)
            if self._monitor.driver.defers_transcript_writes and channel.state and channel.state.busy:
                break
        if channel.state and (channel.state.busy or command_id in channel.state.pending):
            return attempt.build_result(DeliveryEvent.ACCEPT, ACCEPTED_UNRECORDED_REASON)
        reason = "it accepted the text, which has not appeared in its transcript"
        return attempt.build_unknown_result(reason, quote_screen=True)

    def _build_refusal(self, delivery_id: str, reason: str) -> DeliveryResult:
        launch = self._monitor.launch
        return build_refusal(delivery_id, f"{launch.harness} rejected the message: {reason}", launch.session)
