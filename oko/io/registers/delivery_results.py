"""Derives the results of unfinished deliveries from later evidence, such as a transcript. Writes nothing."""

from collections.abc import Collection, Iterable
from sqlite3 import Connection, Row

from oko.core.delivery.state import (
    DeliveryResult,
    DeliveryStage,
    DeliveryStatus,
    PendingProof,
    find_proof,
    match_late_proofs,
)
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.ids import DELIVERY_IDS
from oko.core.times import parse_time
from oko.core.transcripts.activity import ReceivedMessage
from oko.io.registers.sql import select_column


def list_awaiting_sessions(db: Connection) -> set[str]:
    query = """SELECT session FROM deliveries INDEXED BY unfinished_deliveries
               WHERE stage != 'done' AND stage = 'awaited'"""
    return set(filter(None, select_column(db, query)))


def find_late_proofs(
    db: Connection, session: str, received_messages: Collection[ReceivedMessage]
) -> list[DeliveryResult]:
    rows = db.execute(
        """SELECT id, stage, fingerprint, coordinate FROM deliveries
           WHERE session = ? AND number IS NULL AND stage IN ('awaited', 'typing') ORDER BY id DESC""",
        (session,),
    ).fetchall()
    # The same text may be being typed again. Its submitter has priority for the proof.
    contested_fingerprints = {row["fingerprint"] for row in rows if row["stage"] == DeliveryStage.TYPING}
    pending_proofs = [
        _parse_pending_proof(row) for row in rows if row["fingerprint"] not in contested_fingerprints
    ]
    oldest_number = min((message.number for message in received_messages), default=0)
    return [
        build_delivery_result(DeliveryEvent.PROVE, proof.delivery_id, number=number)
        for proof, number in match_late_proofs(
            pending_proofs, received_messages, _list_proofs(db, session, oldest_number)
        )
    ]


def find_arrived_deliveries(
    db: Connection, session: str, received_messages: Collection[ReceivedMessage]
) -> list[DeliveryResult]:
    """Proves unfinished deliveries of any stage. Call it only while nothing is being typed."""
    rows = db.execute(
        """SELECT deliveries.id, fingerprint, coordinate, at FROM deliveries JOIN sends ON sends.id = send
           WHERE session = ? AND stage != 'done'
           ORDER BY iif(stage = 'held', deliveries.id, -deliveries.id)""",
        (session,),
    ).fetchall()
    claimed_numbers, results = set(_list_proofs(db, session)), []
    for row in rows:
        proof, sent_at = _parse_pending_proof(row), parse_time(row["at"])
        subsequent_messages = (message for message in received_messages if message.at >= sent_at)
        if number := find_proof(proof, subsequent_messages, claimed_numbers):
            claimed_numbers.add(number)
            results.append(build_delivery_result(DeliveryEvent.PROVE, proof.delivery_id, number=number))
    return results


def _parse_pending_proof(row: Row) -> PendingProof:
    return PendingProof(DELIVERY_IDS.format_id(row["id"]), row["fingerprint"], row["coordinate"])


def _list_proofs(db: Connection, session: str, min_number: int = 0) -> list[int]:
    """Returns the numbers of the received messages that already prove a delivery."""
    query = "SELECT number FROM deliveries WHERE session = ? AND number >= ?"
    return select_column(db, query, session, min_number)


def build_unconfirmed_results(db: Connection, terminal: str, reason: str) -> list[DeliveryResult]:
    """Returns results for the accepted messages, once it is certain that the agent will not record them."""
    query = """SELECT id FROM deliveries
               WHERE stage != 'done' AND stage = 'awaited' AND delivery = 'queued' AND terminal = ?"""
    delivery_ids = map(DELIVERY_IDS.format_id, select_column(db, query, terminal))
    return build_unknown_results(delivery_ids, reason)


def build_unknown_results(ids: Iterable[str], reason: str) -> list[DeliveryResult]:
    return [build_delivery_result(DeliveryEvent.MARK_UNKNOWN, delivery_id, reason) for delivery_id in ids]


def build_cleared_results(
    db: Connection, terminal: str, coordinate: int, reason: str
) -> list[DeliveryResult]:
    """Returns results for messages left in the composer, unless one not sent by Oko was submitted since."""
    rows = db.execute(
        """SELECT id, delivery FROM deliveries WHERE stage != 'done' AND stage = 'awaited' AND terminal = ?
           AND delivery IN ('drafted', 'typed') AND ? - coordinate = (
               SELECT count(*) FROM deliveries AS later
               WHERE later.session = deliveries.session AND later.number > deliveries.coordinate)""",
        (terminal, coordinate),
    )
    events = {
        DeliveryStatus.DRAFTED: DeliveryEvent.CLEAR_DRAFT,
        DeliveryStatus.TYPED: DeliveryEvent.CLEAR_PASTE,
    }
    return [
        build_delivery_result(events[delivery], DELIVERY_IDS.format_id(row), reason) for row, delivery in rows
    ]
