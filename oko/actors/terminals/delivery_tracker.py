"""Tracks each sent message until the transcript proves it and it has left the composer."""

from contextlib import suppress

import trio
from attrs import Factory, define

from oko.actors.registers.store import RegisterStore
from oko.actors.terminals.channel_sender import ChannelSender
from oko.actors.terminals.screen_monitor import IDLE_THRESHOLD_SECONDS, ScreenMonitor, has_draft
from oko.actors.terminals.submitter import TextSubmitter
from oko.core.delivery.state import DeliveryResult, DeliveryStatus, OutgoingMessage, PendingProof, find_proof
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.errors import Refusal
from oko.core.screen_state import Composer, ScreenState
from oko.harness.driver import PASTE_END
from oko.io.registers import work
from oko.io.registers.delivery_recovery import RecoveredDeliveries
from oko.io.terminal.input_log import InputLog

_ATOMIC_WRITE_BYTES = 1024  # a PTY accepts this much in one write on any system


@define(eq=False)
class DeliveryTracker:
    _monitor: ScreenMonitor
    _input_log: InputLog
    _channel_sender: ChannelSender
    _submitter: TextSubmitter
    _store: RegisterStore
    _pending_proofs: list[PendingProof] = Factory(list)  # of messages that were accepted and not yet recorded
    _idle_since: float | None = None
    _composer_clear_deadline: float = 0.0  # a CLI may record a message before clearing the composer
    _may_have_unproved_messages: bool = False  # messages that were accepted and reported as queued

    def restore_state(self, recovered_deliveries: RecoveredDeliveries) -> None:
        self._may_have_unproved_messages = recovered_deliveries.awaits_proof
        self._input_log.set_own_draft(
            recovered_deliveries.own_draft, is_submit_pending=recovered_deliveries.is_submit_pending
        )
        if any(map(self._may_be_truncated, recovered_deliveries.interrupted_messages)):
            self._monitor.pty_stream.write(PASTE_END)  # otherwise later keys may join that paste
        if recovered_deliveries.awaits_proof and self._monitor.launch.session:
            self._store.watch_for_proofs(self._monitor.launch.session)

    def _may_be_truncated(self, message: OutgoingMessage) -> bool:
        return len(self._monitor.driver.encode_paste(message.text)) > _ATOMIC_WRITE_BYTES

    def track_result(self, message: OutgoingMessage, result: DeliveryResult) -> DeliveryResult:
        if result.delivery is DeliveryStatus.QUEUED:
            self._may_have_unproved_messages = True
            proof = PendingProof(message.id, message.fingerprint, result.coordinate or 0)
            self._pending_proofs.append(proof)
            self._idle_since = None
        was_typed = result.delivery is DeliveryStatus.SUBMITTED and self._input_log.own_draft == message
        self._composer_clear_deadline = trio.current_time() + IDLE_THRESHOLD_SECONDS if was_typed else 0.0
        return result

    async def wait_for_empty_composer(self) -> None:
        """Waits for a message that was just submitted to leave the composer."""

        def is_composer_cleared() -> bool:
            screen_state = self._monitor.classify_screen()
            return screen_state is not None and not has_draft(screen_state)

        if self._is_awaiting_composer_clear:
            timeout_seconds = max(self._composer_clear_deadline - trio.current_time(), 0)
            await self._monitor.wait_until(is_composer_cleared, timeout_seconds)

    async def record_rejections(self) -> None:
        """Records the queued messages that the agent dropped."""
        for command_id, result in self._channel_sender.find_rejections().items():
            await self._store.record_result(result)
            self._channel_sender.remove_command(command_id)
            self._pending_proofs = [
                proof for proof in self._pending_proofs if proof.delivery_id != result.delivery_id
            ]

    async def resolve_pending_messages(self) -> None:
        """Resubmits or resolves the unproved messages, once the agent has been idle without output."""
        terminal_id = self._monitor.launch.id
        if self._input_log.is_submit_pending:
            async with self._monitor.input_lock:
                await self._submit_pending_draft()
        if self._may_have_unproved_messages and self._monitor.quiet_seconds >= IDLE_THRESHOLD_SECONDS:
            reason = "its turn ended, and the text has not appeared in its transcript"
            async with self._monitor.input_lock:
                await self._store.write(work.record_unconfirmed, terminal_id, reason)
                self._may_have_unproved_messages = False

    async def _submit_pending_draft(self) -> None:
        message = self._input_log.own_draft if self._input_log.is_submit_pending else None
        is_claimed = False
        if message and self._submitter.composer_contains(message):
            is_claimed = await self._store.write(work.reclaim_unproved_message, message)
        self._input_log.is_submit_pending = False  # last, so that a failed write is retried
        if not (message and is_claimed):
            return
        if self._submitter.composer_contains(message):
            result = self.track_result(message, await self._submitter.resubmit_message(message))
        else:
            reason = "it was left in the message box, and is no longer there"
            result = build_delivery_result(
                DeliveryEvent.MARK_UNKNOWN, message.id, reason, self._monitor.launch.session
            )
        await self._store.try_record_result(result)

    async def record_cleared_drafts(self, reason: str) -> None:
        """Records that the composer was cleared: the operator's next message contains no draft text."""
        terminal_id, coordinate = self._monitor.launch.id, self._monitor.coordinate
        with suppress(Refusal):  # on failure, that message is only unverified
            await self._store.write(work.record_cleared_drafts, terminal_id, coordinate, reason)

    # Queries for the terminal's status

    def is_busy(self, composer: Composer) -> bool:
        """A CLI appears idle between an interrupt and the turn that its pending redirect starts."""
        self._prune_pending_proofs(composer)
        return composer.busy or (bool(self._pending_proofs) and not composer.draft)

    def _prune_pending_proofs(self, composer: Composer) -> None:
        """Drops the recorded messages, and all of them after `IDLE_THRESHOLD_SECONDS` of idle time."""
        if self._pending_proofs and (activity := self._monitor.activity):
            self._pending_proofs = [
                proof for proof in self._pending_proofs if find_proof(proof, activity.received) is None
            ]
        if composer.busy or not self._pending_proofs:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = trio.current_time()
        elif trio.current_time() - self._idle_since >= IDLE_THRESHOLD_SECONDS:
            self._pending_proofs = []

    @property
    def owns_draft(self) -> bool:
        return self._input_log.own_draft is not None

    @property
    def _is_awaiting_composer_clear(self) -> bool:
        return self.owns_draft and trio.current_time() < self._composer_clear_deadline

    def has_pending_submit(self, screen_state: ScreenState | None) -> bool:
        """Whether the composer contains a message that Oko is about to submit."""
        return self._input_log.is_submit_pending and has_draft(screen_state)

    def has_transient_text(self, screen_state: Composer) -> bool:
        """Whether the composer contains a message that Oko is typing or just submitted, not a draft."""
        return bool(screen_state.draft) and (
            self._is_awaiting_composer_clear or self._monitor.input_lock.locked()
        )

    def is_in_transition(self, screen_state: Composer) -> bool:
        """Whether a just-accepted message temporarily changes the meaning of `screen_state`."""
        return self.has_transient_text(screen_state) or self.is_busy(screen_state) != screen_state.busy
