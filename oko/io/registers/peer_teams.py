"""On a host: the supervisors of other machines, their executors' open work, and the messages to them."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from sqlite3 import Connection

from oko.core.attention.reports import WorkReport
from oko.core.callers import OPERATOR
from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.state import DeliveryResult, DeliveryStage, DeliveryStatus, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.governance.defects import DefectNote, DefectState, NoteKind, OpenWork
from oko.core.hosts.protocol import KEY_RETENTION_SECONDS
from oko.core.hosts.teams import MessageOutcome, PeerMessage, PeerReport
from oko.core.ids import DELIVERY_IDS
from oko.core.limits import MAX_PEER_MESSAGE_BYTES, MAX_ROWS_PER_FRAME, MAX_WAITING_PEER_MESSAGES
from oko.core.times import format_time
from oko.io.registers import defects, deliveries, peer_items, work
from oko.io.registers.sql import IN_LIST_SQL, encode_list, select_column

_MAX_TEXTS_PER_PULL = _MAX_REPORTED_KEYS = 20
_EVENTS_BY_OUTCOME = {
    DeliveryStatus.SUBMITTED: DeliveryEvent.PROVE,
    DeliveryStatus.REFUSED: DeliveryEvent.REFUSE,
    DeliveryStatus.TYPED: DeliveryEvent.REFUSE,
    DeliveryStatus.UNKNOWN: DeliveryEvent.MARK_UNKNOWN,
}


def replace_teams(
    db: Connection, labels: Mapping[str, str], open_work: Iterable[tuple[str, str, OpenWork]]
) -> None:
    """`labels` is by peer key. Each of `open_work` has a peer key and an executor.

    A label that another machine's supervisor has is replaced by the peer key.
    """
    peer_keys = encode_list(labels)
    db.execute(f"DELETE FROM peer_work WHERE peer_key {IN_LIST_SQL}", (peer_keys,))
    db.execute(f"DELETE FROM peer_supervisors WHERE peer_key {IN_LIST_SQL}", (peer_keys,))
    for peer_key, label in labels.items():
        is_used = select_column(db, "SELECT 1 FROM peer_supervisors WHERE label = ? COLLATE NOCASE", label)
        db.execute("INSERT INTO peer_supervisors VALUES (?, ?)", (peer_key, peer_key if is_used else label))
    db.executemany(
        "INSERT INTO peer_work VALUES (?, ?, ?, ?, ?, ?)",
        [
            (peer_key, session, item.defect, item.title, item.instruction, item.since)
            for peer_key, session, item in open_work
        ],
    )


def hold_message(db: Connection, message: OutgoingMessage, label: str) -> DeliveryResult:
    """Queues a recorded message for the supervisor `label`, whose machine pulls it."""
    record = deliveries.get_delivery(db, message.id)
    query = "SELECT count(*) FROM deliveries WHERE session = ? AND stage != 'done' AND delivery = 'queued'"
    if record.sender == OPERATOR:
        cause = "takes messages only from its executors; send yours on its own machine"
    elif not message.submit or message.now:
        cause = "takes neither a draft nor a redirect; pass --submit, and not --now"
    elif len(record.text.removeprefix(record.opening).encode()) > MAX_PEER_MESSAGE_BYTES:
        cause = f"takes at most {MAX_PEER_MESSAGE_BYTES:,} bytes in a message"
    elif select_column(db, query, message.session)[0] >= MAX_WAITING_PEER_MESSAGES:
        cause = f"has {MAX_WAITING_PEER_MESSAGES} messages waiting, which is the limit"
    else:
        cause = None
    if cause:
        result = build_refusal(message.id, f"{label} is on another machine, and {cause}")
    else:
        note = f"it goes to the machine of {label} once that is connected; you are told if it fails"
        result = build_delivery_result(DeliveryEvent.HOLD, message.id, note)
    work.record_results(db, [result])
    return result


def exchange_messages(
    db: Connection, peer_keys: Collection[str], outcomes: Sequence[MessageOutcome]
) -> list[PeerMessage]:
    """Records `outcomes`, and returns the unfinished messages. These can no longer be cancelled."""
    outcomes_by_id = {outcome.id: outcome for outcome in outcomes}
    # The other machine recognizes a repeat only while it has the key.
    expired_before = format_time(time.time() - KEY_RETENTION_SECONDS + 86400)
    rows = db.execute(
        f"""SELECT deliveries.id, sender, delivery, stage, at, text
            FROM deliveries JOIN sends ON sends.id = send
            WHERE session {IN_LIST_SQL} AND stage != 'done' AND stage != 'typing'
            ORDER BY delivery != 'queued', deliveries.id LIMIT ?""",
        (encode_list(peer_keys), MAX_ROWS_PER_FRAME),
    ).fetchall()
    messages, results, text_count = [], [], 0
    for row, sender, delivery, stage, sent_at, text in rows:
        message_id = DELIVERY_IDS.format_id(row)
        outcome = outcomes_by_id.get(message_id)
        if outcome and outcome.delivery != delivery and (event := _EVENTS_BY_OUTCOME.get(outcome.delivery)):
            results.append(build_delivery_result(event, message_id, outcome.cause))
            if results[-1].stage is DeliveryStage.DONE:
                continue
        is_held = stage == DeliveryStage.HELD
        if outcome or not (is_held or (delivery == DeliveryStatus.QUEUED and sent_at > expired_before)):
            messages.append(PeerMessage(message_id, sender, None))
        elif (text_count := text_count + 1) <= _MAX_TEXTS_PER_PULL:
            messages.append(PeerMessage(message_id, sender, text))
            events = (DeliveryEvent.RELEASE, DeliveryEvent.ACCEPT) if is_held else ()
            results += (build_delivery_result(event, message_id) for event in events)
    if results:
        work.record_results(db, results)
    return messages


def refuse_held_messages(db: Connection, refusals: Iterable[MessageOutcome]) -> list[DeliveryRecord]:
    """Returns those that were still held."""
    records = []
    for refusal in refusals:
        if (record := deliveries.get_delivery(db, refusal.id)).stage is DeliveryStage.HELD:
            work.record_results(db, [build_refusal(record.id, refusal.cause or "it was withdrawn")])
            records.append(record)
    return records


def describe_report(db: Connection, report: WorkReport, sessions: Collection[str]) -> PeerReport:
    """`sessions` are the executor's current and earlier ones."""
    if report.worktree and peer_items.is_copy(db, report.item):
        is_repaired = defects.get_defect(db, report.item).state is DefectState.REPAIRED
        return PeerReport(report=report, is_transferred=not is_repaired)
    item = defects.get_defect(db, report.item) if report.is_defect and not report.worktree else None
    if not (item and item.is_feature):
        return PeerReport(report=report)
    if item.state is not DefectState.REPAIRED:
        return PeerReport(report=report, is_transferred=item.state is DefectState.CLOSED)
    request_keys = select_column(
        db,
        f"""SELECT key FROM link_deliveries JOIN deliveries ON deliveries.id = link_deliveries.delivery
            JOIN sends ON sends.id = send
            WHERE session {IN_LIST_SQL} AND deliveries.delivery IN ('submitted', 'unknown') AND at <= ?
            ORDER BY deliveries.id DESC LIMIT ?""",
        encode_list(sessions),
        format_time(report.at),
        _MAX_REPORTED_KEYS,
    )
    return PeerReport(report=report, request_keys=tuple(request_keys), revision=item.revision)


def close_transferred_item(db: Connection, item_id: str, defect: str, author: str) -> None:
    """`defect` is the supervisor's, as `ID@MACHINE`."""
    if defects.get_defect(db, item_id).is_unfinished:
        note = DefectNote(NoteKind.CLOSED, f"it is recorded as {defect}", author, format_time(time.time()))
        defects.apply_transition(db, item_id, note)
