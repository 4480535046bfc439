"""The transactions that span defects, deliveries and instructions."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection

from attrs import evolve, frozen

from oko.core.attention.progress import DefectClaim
from oko.core.change_events import ChangeEvent
from oko.core.delivery.records import NEW_DEFECT, DeliveryRecord, InstructionState, SendPlan
from oko.core.delivery.state import DeliveryResult, DeliveryStage, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.entries import Entry
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint
from oko.core.governance.blockers import Blocker
from oko.core.governance.defects import (
    Defect,
    DefectNote,
    DefectReport,
    NoteKind,
    OpenWork,
    derive_title,
    require_open,
)
from oko.core.governance.standing import StandingCounts
from oko.core.ids import DEFECT_IDS
from oko.core.terminals import LaunchRecord
from oko.core.times import format_time, parse_time
from oko.core.transcripts.activity import ReceivedMessage
from oko.core.work.workspace import Workspace
from oko.io.registers import (
    blockers,
    defects,
    deliveries,
    history,
    instructions,
    retries,
    undelivered,
    workspaces,
)
lazy from oko.core.control.rate_limits import ControlMessageKind, ControlTrigger
lazy from oko.core.governance.rulings import Ruling
lazy from oko.io.registers import rulings, scorecard
lazy from oko.io.registers.control import record_triggers
lazy from oko.io.registers.link_requests import link_deliveries

_MAX_EVENT_CHARACTERS = 500


@frozen
class RecordedSend:
    defect: str | None
    messages: Sequence[OutgoingMessage]


@frozen
class ReleasedAssignments:
    instructions: Sequence[str] = ()
    defects: Sequence[str] = ()


@frozen
class RegisterChanges:
    open_work: Mapping[str, tuple[OpenWork, ...]]
    claims: Mapping[str, tuple[DefectClaim, ...]]
    blockers: Mapping[str, tuple[Blocker, ...]]
    undelivered: Mapping[str, tuple[FailedDelivery, ...]]
    workspaces: Mapping[str, Workspace | None]  # None for one that was removed
    items: Mapping[str, Defect | None] = frozendict()  # None for one that is finished
    events: Sequence[ChangeEvent] = ()
    peer_labels: Mapping[str, str] | None = None  # all of them, if any has changed


def load_validation_inputs(
    db: Connection, defect: str, executors: Collection[str], *, should_assign: bool
) -> tuple[list[Ruling], dict[str, StandingCounts]]:
    """Returns the active rulings and executors' counts. Refuses an invalid send before any model call."""
    active_rulings = rulings.list_rulings(db)
    if defect.lower() != NEW_DEFECT:
        _get_available_defect(db, defect, executors, should_assign=should_assign)
    return active_rulings, scorecard.compute_standings(db, executors)


def load_recheck_inputs(db: Connection) -> tuple[list[Ruling], dict[int, str]]:
    """Returns the active rulings, and the texts that are held for an executor."""
    return rulings.list_rulings(db), deliveries.list_held_sends(db)


def record_send(db: Connection, plan: SendPlan, timestamp: str) -> RecordedSend:
    """Binds every recipient to the defect before any message is typed."""
    if plan.newest_ruling is not None and (ruling := rulings.find_newer_ruling(db, plan.newest_ruling)):
        raise Refusal(f"ruling {ruling} was recorded while the text was being checked; send it again")
    if plan.text_of:
        retries.refuse_repeated_retry(db, plan.text_of, plan.recipients)
    if plan.defect is None:
        return RecordedSend(None, deliveries.record_send(db, plan, None, timestamp))
    executors = [
        recipient.session for recipient in plan.recipients if recipient.is_executor and recipient.session
    ]
    if plan.defect.lower() == NEW_DEFECT:
        defect = defects.record_defect(
            db, DefectReport(title=derive_title(plan.text)), plan.sender, timestamp
        )
    else:
        defect = _get_available_defect(db, plan.defect, executors, should_assign=plan.assign)
    if plan.submit:
        members = [recipient.agent_key for recipient in plan.recipients]
        defects.record_cohort(db, defect.id, members)
    if plan.assign:
        change_owner(db, defect, executors[0], plan.sender, timestamp)
    return RecordedSend(defect.id, deliveries.record_send(db, plan, defect.id, timestamp))


def record_triggered_send(
    db: Connection,
    plan: SendPlan,
    timestamp: str,
    kind: ControlMessageKind,
    triggers: Sequence[Sequence[ControlTrigger]],
) -> RecordedSend:
    """`triggers` has an item for each recipient."""
    recorded_send = record_send(db, plan, timestamp)
    pairs = zip(recorded_send.messages, triggers, strict=True)
    if rows := [(message.id, trigger) for message, group in pairs for trigger in group]:
        record_triggers(db, kind, rows)
    if plan.request_key:
        addresses = zip(recorded_send.messages, plan.recipients, strict=True)
        link_deliveries(db, plan.request_key, ((message.id, other.address) for message, other in addresses))
    return recorded_send


def assign_defect(db: Connection, raw_id: str, owner: str | None, author: str, timestamp: str) -> None:
    change_owner(
        db,
        _get_available_defect(db, raw_id, [owner] if owner else [], should_assign=True),
        owner,
        author,
        timestamp,
    )


def _get_available_defect(
    db: Connection, raw_id: str, executors: Collection[str], *, should_assign: bool
) -> Defect:
    defect = defects.get_defect(db, raw_id)
    require_open(defect)
    if executors:
        defects.require_available(db, defect, executors, should_assign=should_assign)
    return defect


def change_owner(db: Connection, defect: Defect, owner: str | None, author: str, timestamp: str) -> None:
    if owner != defect.owner:
        defects.assign_defect(db, defect.id, owner, timestamp)
        note = DefectNote(NoteKind.ASSIGNED, f"to {owner or 'nobody'}", author, timestamp)
        defects.add_note(db, defect.id, note)


def record_results(db: Connection, results: Sequence[DeliveryResult]) -> None:
    instructions.sync_with_deliveries(db, deliveries.record_results(db, results))


def record_arrived_messages(db: Connection, session: str, messages: Sequence[Entry]) -> None:
    received_messages = [
        ReceivedMessage(message.number or 0, message.timestamp or math.inf, compute_fingerprint(message.text))
        for message in messages
    ]
    record_results(db, deliveries.find_arrived_deliveries(db, session, received_messages))
    undelivered.dismiss_arrived_messages(db, session, messages)


def list_unsettled_sessions(db: Connection) -> dict[str, float]:
    """Maps each session with an unsent or undelivered message to its earliest possible arrival time."""
    timestamps_by_session = {
        session: parse_time(timestamp) for session, timestamp in deliveries.list_unsent_sessions(db).items()
    }
    for target, texts in undelivered.select_by_target(db, undelivered.list_targets(db)).items():
        timestamps_by_session[target] = min(
            timestamps_by_session.get(target, math.inf), *(text.failed_at for text in texts)
        )
    return timestamps_by_session


def refuse_if_held(db: Connection, refusals: Iterable[DeliveryResult], launch: LaunchRecord) -> None:
    """For messages whose terminal has switched sessions. One cancelled meanwhile keeps its reason."""
    held_refusals = [
        refusal
        for refusal in refusals
        if deliveries.get_delivery(db, refusal.delivery_id).stage is DeliveryStage.HELD
    ]
    record_results(db, held_refusals)
    undelivered.transfer_to_session(db, launch.predecessors, launch.key)


def begin_typing(db: Connection, release_result: DeliveryResult) -> bool:
    """Revalidates a held message. Returns False if it was refused."""
    delivery_id = release_result.delivery_id
    reason = deliveries.find_blocking_reason(db, delivery_id)
    record_results(db, [build_refusal(delivery_id, reason) if reason else release_result])
    return reason is None


def reclaim_unproved_message(db: Connection, message: OutgoingMessage) -> bool:
    """Whether `message` is still unproved. If so, marks it as being typed, so no other takes its proof."""
    if not deliveries.get_delivery(db, message.id).delivery.is_pending:
        return False
    deliveries.record_results(db, [build_delivery_result(DeliveryEvent.RECLAIM, message.id)])
    return True


def cancel_or_dismiss(db: Connection, delivery_id: str, cancelled_by: str) -> DeliveryRecord:
    if not undelivered.dismiss_deliveries(db, [delivery_id]):
        held_delivery = deliveries.require_held(db, delivery_id)
        record_results(db, [build_refusal(held_delivery.id, f"it was cancelled by {cancelled_by}")])
        undelivered.dismiss_deliveries(db, [delivery_id])
    return deliveries.get_delivery(db, delivery_id)


def record_unconfirmed(db: Connection, terminal: str, reason: str) -> None:
    record_results(db, deliveries.build_unconfirmed_results(db, terminal, reason))


def record_cleared_drafts(db: Connection, terminal: str, coordinate: int, reason: str) -> None:
    record_results(db, deliveries.build_cleared_results(db, terminal, coordinate, reason))


def record_late_proofs(db: Connection, session: str, received_messages: Collection[ReceivedMessage]) -> bool:
    """Returns whether a delivery to `session` still awaits its proof."""
    record_results(db, deliveries.find_late_proofs(db, session, received_messages))
    return session in deliveries.list_awaiting_sessions(db)


def refuse_held_deliveries(db: Connection, send: int, reason: str) -> list[DeliveryRecord]:
    held_deliveries = deliveries.list_held_deliveries(db, send)
    record_results(db, [build_refusal(message.id, reason) for message in held_deliveries])
    return held_deliveries


def list_assignments(db: Connection, session: str) -> ReleasedAssignments:
    return ReleasedAssignments(
        [instruction.id for instruction in instructions.list_active_instructions(db, session)],
        [defect.id for defect in defects.list_owned_defects(db, session)],
    )


def release_work(db: Connection, session: str, author: str, timestamp: str) -> ReleasedAssignments:
    """Releases the open defects of an executor that was ended."""
    assignments = list_assignments(db, session)
    for raw_id in assignments.instructions:
        instructions.judge_instruction(
            db, raw_id, InstructionState.RETRACTED, author, "its session was ended"
        )
    for raw_id in assignments.defects:
        change_owner(db, defects.get_defect(db, raw_id), None, author, timestamp)
    db.execute("DELETE FROM peer_work WHERE session = ?", (session,))
    return assignments


def transfer_to_session(db: Connection, old_session: str, new_session: str, timestamp: str) -> None:
    """Transfers a session's open work to its successor."""
    for instruction in instructions.list_active_instructions(db, old_session):
        instructions.transfer_instruction(db, instruction.id, new_session)
    for defect in defects.list_owned_defects(db, old_session):
        change_owner(db, defect, new_session, old_session, timestamp)
    defects.transfer_to_session(db, old_session, new_session)
    undelivered.transfer_to_session(db, [old_session], new_session)
    db.execute("UPDATE remote_teams SET supervisor = ? WHERE supervisor = ?", (new_session, old_session))
    db.execute("UPDATE peer_work SET session = ? WHERE session = ?", (new_session, old_session))


def _read_peer_labels(db: Connection) -> dict[str, str]:
    return dict(db.execute("SELECT peer_key, label FROM peer_supervisors").fetchall())


def load_initial_state(db: Connection, since_time: float) -> RegisterChanges:
    """Returns the initial snapshots. Omits claims and cleared blockers before `since_time`."""
    timestamp = format_time(since_time)
    return RegisterChanges(
        defects.list_open_work(db, defects.list_sessions_with_work(db)),
        history.list_claims_by_session(db, history.list_claimants(db, timestamp)),
        blockers.list_blockers_by_session(db, blockers.list_sessions_since(db, timestamp)),
        undelivered.select_by_target(db, undelivered.list_targets(db)),
        workspaces.list_current_workspaces(db),
        peer_labels=_read_peer_labels(db),
    )


def drain_changes(db: Connection, *, include_events: bool) -> RegisterChanges:
    """Returns the changes that this connection has made since the last call."""
    rows: defaultdict[str, set[int]] = defaultdict(set)  # by kind, as are the sessions
    sessions: defaultdict[str, set[str]] = defaultdict(set)
    for kind, row, session in db.execute("DELETE FROM touched RETURNING kind, id, session").fetchall():
        rows[kind].add(row)
        sessions[kind].add(session)
    return RegisterChanges(
        defects.list_open_work(
            db, {*filter(None, changed_sessions) for changed_sessions in sessions.values()}
        ),
        history.list_claims_by_session(db, sessions["claim"]),
        blockers.list_blockers_by_session(db, sessions["blocker"]),
        undelivered.select_by_target(db, sessions["undelivered"]),
        workspaces.list_changed_workspaces(db, rows["workspace"]),
        defects.list_changed_defects(db, rows["defect"]),
        list(_read_events(db, rows)) if include_events else (),
        _read_peer_labels(db) if rows["peer"] else None,
    )


def _read_events(db: Connection, rows: Mapping[str, set[int]]) -> Iterator[ChangeEvent]:
    for row in sorted(rows["defect"]):
        yield ChangeEvent("defect", defects.get_defect(db, DEFECT_IDS.format_id(row)))
    for delivery in deliveries.get_deliveries_by_rows(db, sorted(rows["delivery"])):
        yield ChangeEvent("delivery", evolve(delivery, text=delivery.text[:_MAX_EVENT_CHARACTERS]))
    for instruction in instructions.get_instructions_by_rows(db, sorted(rows["instruction"])):
        yield ChangeEvent("instruction", evolve(instruction, text=instruction.text[:_MAX_EVENT_CHARACTERS]))
