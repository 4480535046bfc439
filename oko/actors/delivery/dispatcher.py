"""Records a send, and dispatches each of its messages to the target's terminal."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from sqlite3 import Connection
from typing import Protocol

import trio
from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.handoff import MessageHandoff
from oko.actors.terminals.terminal import Terminal
from oko.actors.transcripts import Transcripts
from oko.core.callers import OPERATOR
from oko.core.control.rate_limits import ControlMessageKind, ControlTrigger
from oko.core.control.templates import OKO_SENDER
from oko.core.delivery.records import DeliveryRecord, Recipient, SendPlan
from oko.core.delivery.state import DeliveryResult, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint
from oko.core.governance.standing import build_absent_error
from oko.core.hosts.addresses import split_address
from oko.core.inbox.operator_events import OperatorReplied
from oko.core.roles import get_supervisor, is_peer_key
from oko.core.terminals import TerminalStatus
from oko.core.text import escape_control_characters, truncate_to_line
from oko.core.times import format_time
from oko.io.registers import work
from oko.io.storage.config import find_message_refusal
from oko.io.system.home import Home
from oko.io.transcripts.reader import describe_os_error
from oko.io.transcripts.stores import get_store
lazy from oko.io.registers import peer_teams

_FAN_OUT_PRIORITY_SECONDS = 0.4  # the longest that a fan-out delays the policy pass


class RemoteSend(Protocol):
    """The part of one send whose recipients are on hosts."""

    def record_deliveries(self, db: Connection, messages: Sequence[OutgoingMessage]) -> None: ...

    async def deliver_messages(self, results: dict[str, DeliveryResult]) -> None: ...


@frozen
class Dispatcher:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _terminals: TerminalDirectory
    _create_remote_send: Callable[[SendPlan], RemoteSend]

    async def dispatch_send(
        self,
        plan: SendPlan,
        targets: Sequence[ResolvedTarget],
        triggers: Mapping[str, Sequence[ControlTrigger]] = frozendict(),
        control_kind: ControlMessageKind | None = None,
    ) -> tuple[str | None, list[DeliveryResult]]:
        """Records `plan` in one transaction, then delivers it. Returns its defect and each target's result.

        `triggers`, by target, are recorded with it. They are handovers unless the control pass sends
        `plan`, which it marks with `control_kind`.
        """
        sent_at = time.time()
        remote_send = self._create_remote_send(plan) if any(other.host for other in plan.recipients) else None

        def record_send(db: Connection) -> work.RecordedSend:
            recorded_send = work.record_triggered_send(
                db,
                plan,
                format_time(sent_at),
                control_kind or ControlMessageKind.HANDOVER,
                [triggers.get(target.key, ()) for target in targets],
            )
            if remote_send:
                remote_send.record_deliveries(db, recorded_send.messages)
            return recorded_send

        recorded_send = await self._store.write(record_send)
        messages = [
            evolve(message, is_automatic=True) if control_kind else message
            for message in recorded_send.messages
        ]
        results = await self._deliver_to_all_targets(plan, targets, messages, remote_send)
        if plan.sender == OPERATOR and plan.submit:
            for target, result in zip(targets, results, strict=True):
                if result.delivery.is_successful:
                    self._fleet.operator_events.publish_event(OperatorReplied(target.key, sent_at))
        return recorded_send.defect, results

    async def send_text(
        self, target: ResolvedTarget, text: str, *, sender: str, now: bool = False
    ) -> DeliveryResult:
        """Sends a plain message that is not an instruction."""
        recipients, signature = self.build_recipients([target], text), self.format_signature(sender)
        plan = SendPlan(sender=sender, signature=signature, text=text, now=now, recipients=recipients)
        _, (result,) = await self.dispatch_send(plan, [target])
        return result

    def find_message_refusal(self, terminal: TerminalStatus | None) -> str | None:
        """Returns why the agent would refuse all but the operator's own text, or None."""
        return find_message_refusal(self._home, terminal.launch) if terminal else None

    def withdraw_message(self, record: DeliveryRecord) -> None:
        """Removes a held message from its terminal's queue, once its refusal is recorded."""
        if terminal := self._terminals.actors.get(record.terminal or ""):
            terminal.tell(Terminal.withdraw_message, record.id)

    def require_readable_transcript(self, target: ResolvedTarget) -> None:
        """A delivery cannot be proved without a readable transcript."""
        if activity := self._fleet.activity.get(target.key):
            try:
                get_store(activity.harness, activity.transcript).check_readable(activity.transcript)
            except OSError as error:
                raise Refusal(
                    f"its transcript {activity.transcript} cannot be read: {describe_os_error(error)}"
                ) from error

    def build_recipients(
        self, targets: Sequence[ResolvedTarget], text: str, openings: Mapping[str, str] | None = None
    ) -> tuple[Recipient, ...]:
        """`openings` are passed for an instruction to executors."""

        @cache
        def compute_message_fingerprint(opening: str) -> str:
            return compute_fingerprint(opening + text)

        def build_recipient(target: ResolvedTarget) -> Recipient:
            launch = target.terminal.launch if target.terminal else None
            opening = openings.get(target.key, "") if openings else ""
            activity = self._fleet.activity.get(target.key)
            host = None if self._fleet.has_agent(target.key) else self._fleet.hosts.get_host(target.key)
            address = target.key if target.raw_id is None else target.raw_id
            return Recipient(
                session=target.session,
                terminal=launch.id if launch else None,
                follows_successor=not target.is_session_id,
                is_executor=target.key in (openings or ()),
                opening=opening,
                fingerprint=compute_message_fingerprint(opening),
                coordinate=activity.coordinate if activity else 0,
                address=split_address(target.key)[0] if host else address,
                host=host,
            )

        return tuple(map(build_recipient, targets))

    def format_signature(self, sender: str) -> str | None:
        """Returns the name and role of a `sender` that is a session."""
        if sender in (OPERATOR, OKO_SENDER):
            return None
        label = self._fleet.get_label(sender)
        if self._fleet.has_agent(sender) or "@" not in label:
            label = truncate_to_line(escape_control_characters(label))
        # Otherwise it is qualified, so it is bounded and printable, and must keep the name of its machine.
        return f"{label} ({self._fleet.get_role_name(sender) or 'no role'})"

    async def _deliver_to_all_targets(
        self,
        plan: SendPlan,
        targets: Sequence[ResolvedTarget],
        messages: Sequence[OutgoingMessage],
        remote_send: RemoteSend | None,
    ) -> list[DeliveryResult]:
        """Delivers concurrently, so that no target waits for another."""
        results: dict[str, DeliveryResult] = {}

        async def deliver_and_collect(target: ResolvedTarget, message: OutgoingMessage) -> None:
            results[message.id] = await self._deliver_to_target(target, message)

        gate = self._fleet.fan_out_gate
        with gate.hold_priority(_FAN_OUT_PRIORITY_SECONDS) if len(targets) > 1 else nullcontext():
            async with trio.open_nursery() as nursery:
                if remote_send:
                    nursery.start_soon(remote_send.deliver_messages, results)
                for target, recipient, message in zip(targets, plan.recipients, messages, strict=True):
                    if not recipient.host:
                        nursery.start_soon(deliver_and_collect, target, message)
        return [results[message.id] for message in messages]

    async def _deliver_to_target(self, target: ResolvedTarget, message: OutgoingMessage) -> DeliveryResult:
        handoff = MessageHandoff(message)
        try:
            if is_peer_key(target.key):
                result = await self._store.write(
                    peer_teams.hold_message, message, self._fleet.get_label(target.key)
                )
                self._fleet.notify_peer(target.key)
                return result
            if target.is_starting_executor:
                raise self._build_starting_refusal(target)
            has_no_transcript = (
                target.terminal is None and await self._transcripts.load_activity(target.key) is None
            )
            if has_no_transcript and get_supervisor(self._fleet.roles, target.session):
                raise build_absent_error(target.key)
            terminal = await self._terminals.get_actor_to_write(target)
            self.require_readable_transcript(target)
            return await terminal.ask(Terminal.deliver_message, handoff)
        except Refusal as refusal:
            reason = str(refusal)
        if handoff.try_revoke():
            return await self._store.try_record_result(build_refusal(message.id, reason, target.session))
        # The ask timed out or the actor crashed. Its handler, or its next instance, stores the result.
        reason += f"; it may still arrive, and `oko sessions delivery {message.id}` shows its result"
        return build_delivery_result(DeliveryEvent.MARK_UNKNOWN, message.id, reason, target.session)

    def _build_starting_refusal(self, target: ResolvedTarget) -> Refusal:
        state = "is still starting"
        if dialog := target.terminal and target.terminal.dialog:
            state = f"waits on a start-up dialog ({truncate_to_line(dialog.text, 160)})"
        return Refusal(
            f"it {state}, and takes instructions only once it has a session; "
            f"`oko sessions attach {self._fleet.get_label(target.key)}` opens its terminal"
        )
