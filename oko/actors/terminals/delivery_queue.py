"""The messages for one terminal: delivered immediately if the agent is idle, otherwise held in order.

A send enters at `deliver_message`, and a held message leaves at `deliver_next_held`. Both end in
`_send_message`, where the `DeliveryRouter` selects the `ChannelSender` or the `TextSubmitter`. Either one
gets its result from a `DeliveryAttempt`. The `DeliveryTracker` then takes over the message.
"""

from collections import deque
from collections.abc import Awaitable, Callable

from attrs import define, evolve

from oko.actors.registers.store import RegisterStore
from oko.actors.terminals import key_actions
from oko.actors.terminals.delivery_router import DeliveryRouter, UntypeableText
from oko.actors.terminals.delivery_tracker import DeliveryTracker
from oko.actors.terminals.handoff import MessageHandoff
from oko.actors.terminals.screen_monitor import ScreenMonitor, has_draft, is_idle
from oko.actors.terminals.submitter import TextSubmitter
from oko.core.delivery.state import (
    DeliveryResult,
    DeliveryStage,
    OutgoingMessage,
)
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.errors import Refusal
from oko.core.limits import MAX_HELD_PER_TERMINAL
from oko.core.screen_state import Composer, ScreenState, StartupScreen
from oko.io.registers import deliveries, delivery_recovery, work
from oko.io.registers.delivery_recovery import RecoveredDeliveries
from oko.io.terminal.input_log import load_checkpoint

_REVOKED_REASON = "its terminal was not ready for it in time, and no key was pressed; send it again"


@define(eq=False, slots=False)
class DeliveryQueue:
    _monitor: ScreenMonitor
    _router: DeliveryRouter
    _tracker: DeliveryTracker
    _submitter: TextSubmitter
    _store: RegisterStore
    _prepare_for_input: Callable[[], Awaitable[None]]

    def __attrs_post_init__(self) -> None:
        self._held_messages: deque[OutgoingMessage] = deque()
        self._in_flight_count = 0
        self.released_after: tuple[str, int] | None = None  # as in `TerminalStatus`
        self._has_restored_state = False
        self._interrupted_ids: set[str] = set()  # the messages that recovery marked `unknown`

    def __len__(self) -> int:
        return len(self._held_messages) + self._in_flight_count

    # A new message

    async def deliver_message(self, handoff: MessageHandoff) -> DeliveryResult:
        """The result is stored under `input_lock`, since its next holder may finalize the message."""
        self._in_flight_count += 1
        try:
            async with self._monitor.input_lock:
                result = await self._attempt_delivery(handoff.message, handoff)
                if result.stage is DeliveryStage.HELD:
                    return result
                return await self._store.try_record_result(result)
        finally:
            self._in_flight_count -= 1

    async def _attempt_delivery(self, message: OutgoingMessage, handoff: MessageHandoff) -> DeliveryResult:
        """Refuses, holds or sends `message`. It starts again if the session or the route has changed."""
        monitor = self._monitor
        try:
            await self.recover_state()
            if message.id in self._interrupted_ids:  # it was recorded before the recovery, and not started
                self._interrupted_ids.remove(message.id)
                await self._store.write(work.reclaim_unproved_message, message)
            await self._tracker.wait_for_empty_composer()
            await self._submitter.wait_for_input_ready()
            await self._prepare_for_input()
            screen_state = await monitor.wait_for_stable_screen()
            uses_channel = self._router.can_use_channel(message, screen_state)
            if uses_channel or isinstance(screen_state, Composer):
                message = await self._router.adapt_text(message, uses_channel)
                screen_state = await monitor.wait_for_stable_screen()
            if not uses_channel and not (message.submit and self._is_busy(screen_state)):
                screen_state = await key_actions.resolve_draft(monitor, screen_state)
            if self._has_new_session_id(message):
                return await self._attempt_delivery(await self._retarget_message(message), handoff)
        except Refusal as refusal:
            return self._build_refusal(message, str(refusal))
        if reason := self._describe_session_change(message):
            return build_refusal(message.id, reason)
        if uses_channel != self._router.can_use_channel(message, screen_state):
            return await self._attempt_delivery(message, handoff)
        if not handoff.try_claim():
            return self._build_refusal(message, _REVOKED_REASON)
        if message.is_automatic and not self._is_idle_without_viewers(screen_state):
            return self._build_refusal(
                message, "it is no longer idle, with an empty message box and no attached viewer"
            )
        blocking_reason = self._router.find_blocking_reason(message, screen_state)
        if blocking_reason and not self._tracker.has_pending_submit(screen_state):
            return self._build_refusal(message, blocking_reason)
        if isinstance(screen_state, StartupScreen) or not monitor.is_bound:
            return await self._hold_message(message, "it is still starting")
        is_busy = self._is_busy(screen_state)
        if blocking_reason or (not message.now and (self._held_messages or (is_busy and message.submit))):
            return await self._hold_message(message, "it waits for the turn to end")
        if is_busy and message.submit and not (uses_channel or monitor.driver.steer_key):
            name = monitor.launch.name
            return self._build_refusal(
                message,
                "it has no channel, and a key pressed during its turn could answer a dialog; send the text "
                f"as a plain message, after `oko sessions interrupt {name}` if it cannot wait",
            )
        return await self._send_message(message, screen_state)

    async def _send_message(self, message: OutgoingMessage, screen_state: ScreenState) -> DeliveryResult:
        try:
            await self._prepare_for_input()  # `screen_state` may already show another session
        except Refusal as refusal:
            return self._build_refusal(message, str(refusal))
        if reason := self._describe_session_change(evolve(message, follows_successor=False)):
            return build_refusal(message.id, reason)
        result = await self._router.send_text(message, screen_state, is_busy=self._is_busy(screen_state))
        return self._tracker.track_result(message, result)

    async def _hold_message(self, message: OutgoingMessage, reason: str) -> DeliveryResult:
        hold_result = build_delivery_result(
            DeliveryEvent.HOLD, message.id, reason, self._monitor.launch.register_key
        )
        if len(self._held_messages) >= MAX_HELD_PER_TERMINAL:
            refusal_reason = f"{MAX_HELD_PER_TERMINAL:,} messages are already held for it, which is the limit"
        elif error := (await self._store.try_record_result(hold_result)).store_error:
            refusal_reason = f"it is busy, and the text could not be stored for later delivery: {error}"
        else:
            self._held_messages.append(evolve(message, session=hold_result.session, follows_successor=False))
            return hold_result
        return self._build_refusal(message, refusal_reason)

    def _is_busy(self, screen_state: ScreenState) -> bool:
        return not isinstance(screen_state, Composer) or self._tracker.is_busy(screen_state)

    def _is_idle_without_viewers(self, screen_state: ScreenState) -> bool:
        if self._is_busy(screen_state) or has_draft(screen_state):
            return False
        return self._monitor.is_bound and len(self) == 1 and not self._monitor.pty_stream.is_viewed

    def _has_new_session_id(self, message: OutgoingMessage) -> bool:
        """Whether `message` may go to the current session, which is not the one in its record."""
        monitor = self._monitor
        has_different_id = monitor.is_bound and message.session != monitor.launch.register_key
        return has_different_id and not self._describe_session_change(message)

    async def _retarget_message(self, message: OutgoingMessage) -> OutgoingMessage:
        """Stores the current session first, so that after a crash the proof is sought in its transcript."""
        session, coordinate = self._monitor.launch.key, self._monitor.coordinate
        await self._store.write(deliveries.update_target, message.id, session, coordinate)
        return evolve(message, session=session)

    def _describe_session_change(self, message: OutgoingMessage) -> str | None:
        launch = self._monitor.launch
        if launch.runs_session(message.session, include_successor=message.follows_successor):
            return None
        return f"{launch.name} has left the session that the text was meant for, and runs {launch.session}"

    # Held messages

    def can_deliver_next(self, screen_state: ScreenState) -> bool:
        """Whether the first held message can be delivered now."""
        if not (self._held_messages and self._monitor.is_bound and isinstance(screen_state, Composer)):
            return False
        return not (
            self._tracker.is_busy(screen_state)
            or self._router.find_blocking_reason(self._held_messages[0], screen_state)
        )

    async def deliver_next_held(self) -> None:
        """Delivers the first held message, if the checks made at send time still pass."""
        async with self._monitor.input_lock:
            await self._submitter.wait_for_input_ready()
            await self._prepare_for_input()
            await self.refuse_held_for_other_session()
            if not self.can_deliver_next(screen_state := await self._monitor.wait_for_stable_screen()):
                return
            message, monitor = self._held_messages[0], self._monitor
            uses_channel = self._router.can_use_channel(message, screen_state)
            try:
                message = await self._router.adapt_text(message, uses_channel)
            except UntypeableText as refusal:
                await self._store.try_record_result(self._build_refusal(message, str(refusal)))
                self.withdraw_message(message.id)
                return
            if not (self._held_messages and self._held_messages[0].id == message.id):
                return  # it was cancelled meanwhile
            self._held_messages[0] = message
            if not uses_channel:
                screen_state = await key_actions.resolve_draft(monitor, screen_state)
                if not self.can_deliver_next(screen_state):
                    return
            if self._describe_session_change(message):  # the next pass refuses it
                return
            release_result = build_delivery_result(
                DeliveryEvent.RELEASE, message.id, None, monitor.launch.register_key, monitor.coordinate
            )
            is_still_held = await self._store.write(work.begin_typing, release_result)
            current_state = monitor.classify_screen()
            if not is_still_held:
                self.withdraw_message(message.id)
            elif (
                current_state
                and self.can_deliver_next(current_state)
                and self._router.can_use_channel(message, current_state) == uses_channel
            ):
                self.released_after = monitor.launch.key, monitor.coordinate
                await self._store.try_record_result(await self._send_message(message, current_state))
                self.withdraw_message(message.id)  # last, since this ends a wait for an idle agent
            else:
                await self._store.try_record_result(build_delivery_result(DeliveryEvent.HOLD, message.id))

    def withdraw_message(self, delivery_id: str) -> None:
        self._held_messages = deque(message for message in self._held_messages if message.id != delivery_id)

    async def refuse_held_for_other_session(self) -> None:
        results = [
            build_refusal(message.id, reason)
            for message in self._held_messages
            if (reason := self._describe_session_change(message))
        ]
        if results:
            await self._store.write(work.refuse_if_held, results, self._monitor.launch)
        for result in results:
            self.withdraw_message(result.delivery_id)

    # Recovery after a restart

    def restore_state(self, recovered_deliveries: RecoveredDeliveries) -> None:
        if self._has_restored_state:
            return
        self._has_restored_state = True
        self._held_messages.extend(recovered_deliveries.held_messages)
        self._interrupted_ids = {message.id for message in recovered_deliveries.interrupted_messages}
        self._tracker.restore_state(recovered_deliveries)

    async def recover_state(self) -> None:
        """Loads the state if none was passed in: after a crash, an unavailable register or a restart."""
        if not self._has_restored_state:
            if (launch := self._monitor.launch).replaces:
                await self._store.write(delivery_recovery.transfer_held_messages, launch.replaces, launch.id)
            checkpoint = load_checkpoint(self._monitor.process.terminal_directory)
            recover_deliveries, terminal_id = (
                delivery_recovery.recover_terminal_deliveries,
                self._monitor.launch.id,
            )
            self.restore_state(await self._store.write(recover_deliveries, terminal_id, checkpoint))

    # Queries for the terminal's status

    @property
    def is_delivering(self) -> bool:
        return self._in_flight_count > 0

    def is_blocked_by_draft(self, screen_state: ScreenState | None) -> bool:
        """Whether held messages are blocked only by a draft, which the end of a turn will not clear."""
        if not (self._held_messages and is_idle(screen_state) and screen_state.draft):
            return False
        if self._monitor.input_lock.locked():
            return False
        return not (self._tracker.has_pending_submit(screen_state) or self.can_deliver_next(screen_state))

    def _build_refusal(self, message: OutgoingMessage, reason: str) -> DeliveryResult:
        return build_refusal(message.id, reason, self._monitor.launch.register_key)
