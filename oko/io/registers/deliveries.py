"""Every message that Oko was asked to type, with its sender and delivery status."""

import json
import logging
from collections.abc import Iterable, Sequence
from operator import attrgetter
from sqlite3 import Connection, Row

from attrs import evolve

from oko.core.delivery.records import DeliveryRecord, Recipient, SendPlan, format_sender_line
from oko.core.delivery.state import (
    DeliveryResult,
    DeliveryStage,
    DeliveryStatus,
    Intervention,
    OutgoingMessage,
)
from oko.core.delivery.transitions import ACCEPTED_STATE, SUBMITTED_STATE, DeliveryState, is_listed_transition
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint, matches_fingerprint
from oko.core.ids import DEFECT_IDS, DELIVERY_IDS
from oko.io.registers.sql import (
    IN_LIST_SQL,
    MESSAGE_BYTES_SQL,
    build_next_id_sql,
    build_record,
    decode_text,
    encode_list,
    select_column,
)
lazy from oko.io.registers import rulings

log = logging.getLogger(__name__)


def record_send(db: Connection, plan: SendPlan, defect: str | None, timestamp: str) -> list[OutgoingMessage]:
    """Returns one message per recipient. Each is initially stored in the state that a crash would leave."""
    defect_row = DEFECT_IDS.parse_id(defect) if defect else None
    send_id = db.execute(
        "INSERT INTO sends VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (plan.sender, plan.text, plan.submit, defect_row, plan.intervention, timestamp, plan.newest_ruling),
    ).lastrowid
    (first_row,) = db.execute(f"SELECT {build_next_id_sql(DELIVERY_IDS)}").fetchone()
    recipients = [
        _add_sender_line(db, plan, recipient, row) for row, recipient in enumerate(plan.recipients, first_row)
    ]
    get_columns = attrgetter("session", "terminal", "is_executor", "opening", "fingerprint", "coordinate")
    # A single statement: each statement releases the GIL, and a busy event loop is slow to yield it again.
    db.execute(
        """INSERT INTO deliveries
                  (id, send, session, terminal, instructs, opening, fingerprint, coordinate, delivery, stage)
           SELECT ? + key, ?, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                  json_extract(value, '$[2]') AND ?, json_extract(value, '$[3]'), json_extract(value, '$[4]'),
                  json_extract(value, '$[5]'), 'unknown', 'typing'
           FROM json_each(?) ORDER BY key""",
        (first_row, send_id, plan.submit, json.dumps(list(map(get_columns, recipients)), ensure_ascii=False)),
    )
    return [
        OutgoingMessage(
            id=DELIVERY_IDS.format_id(row),
            text=recipient.opening + plan.text,
            fingerprint=recipient.fingerprint,
            session=recipient.session,
            follows_successor=recipient.follows_successor,
            submit=plan.submit,
            now=plan.now,
        )
        for row, recipient in enumerate(recipients, first_row)
    ]


def _add_sender_line(db: Connection, plan: SendPlan, recipient: Recipient, row: int) -> Recipient:
    """A message that is already in the composer keeps its sender line, so that resending submits it."""
    if plan.signature is None or recipient.host:
        return recipient
    draft_row = db.execute(
        """SELECT opening FROM deliveries INDEXED BY unfinished_deliveries JOIN sends ON sends.id = send
           WHERE stage != 'done' AND terminal = ? AND delivery IN ('drafted', 'typed')
             AND sender = ? AND text = ? AND instr(opening, ?) = 1
           ORDER BY deliveries.id DESC LIMIT 1""",
        (recipient.terminal, plan.sender, plan.text, recipient.opening),
    ).fetchone()
    sender_line = format_sender_line(DELIVERY_IDS.format_id(row), plan.signature)
    prefix = draft_row[0] if draft_row else recipient.opening + sender_line
    return evolve(recipient, opening=prefix, fingerprint=compute_fingerprint(prefix + plan.text))


def record_results(db: Connection, results: Sequence[DeliveryResult]) -> list[int]:
    """A proof is final: no later result overwrites `submitted`."""
    _log_unlisted_transitions(db, results)
    latest_results = {result.delivery_id: result for result in results}
    for result in results:
        # Its sender was told of this state, so a later failure in `results` must not hide it.
        is_reported = (result.delivery, result.stage) in (ACCEPTED_STATE, SUBMITTED_STATE)
        if is_reported and result is not latest_results[result.delivery_id]:
            _update_rows(db, [result])
    _update_rows(db, latest_results.values())
    return list(map(DELIVERY_IDS.parse_id, latest_results))


def _update_rows(db: Connection, results: Iterable[DeliveryResult]) -> None:
    """`results` has at most one result for each delivery."""
    get_columns = attrgetter("delivery", "stage", "cause", "session", "coordinate", "number")
    rows = [(DELIVERY_IDS.parse_id(result.delivery_id), *get_columns(result)) for result in results]
    parameters = (json.dumps(rows, ensure_ascii=False),)
    unproved_clause = (
        "FROM json_each(?) WHERE deliveries.id = json_extract(value, '$[0]') AND delivery != 'submitted'"
    )
    # Separate, because assigning a column always rewrites its index, and the session seldom changes.
    db.execute(
        f"""UPDATE deliveries SET session = json_extract(value, '$[4]') {unproved_clause}
            AND coalesce(json_extract(value, '$[4]'), session) IS NOT session""",
        parameters,
    )
    db.execute(
        f"""UPDATE deliveries SET delivery = json_extract(value, '$[1]'), stage = json_extract(value, '$[2]'),
               cause = json_extract(value, '$[3]'), number = json_extract(value, '$[6]'),
               coordinate = coalesce(json_extract(value, '$[5]'), coordinate) {unproved_clause}""",
        parameters,
    )


def _log_unlisted_transitions(db: Connection, results: Sequence[DeliveryResult]) -> None:
    """Each one is a bug. It is still stored, because the later writer has the later evidence."""
    row_ids = encode_list(DELIVERY_IDS.parse_id(result.delivery_id) for result in results)
    rows = db.execute(f"SELECT id, delivery, stage FROM deliveries WHERE id {IN_LIST_SQL}", (row_ids,))
    states = {DELIVERY_IDS.format_id(row): DeliveryState(delivery, stage) for row, delivery, stage in rows}
    for result in results:
        source, target = states.get(result.delivery_id), DeliveryState(result.delivery, result.stage)
        if source and source != SUBMITTED_STATE:
            if not is_listed_transition(source, target):
                log.warning("unlisted transition of %s, from %s to %s", result.delivery_id, source, target)
            states[result.delivery_id] = target


def update_target(db: Connection, delivery_id: str, session: str, coordinate: int) -> None:
    db.execute(
        "UPDATE deliveries SET session = ?, coordinate = ? WHERE id = ?",
        (session, coordinate, DELIVERY_IDS.parse_id(delivery_id)),
    )


def prepend_prefix(db: Connection, delivery_id: str, prefix: str, fingerprint: str) -> None:
    db.execute(
        "UPDATE deliveries SET opening = ? || opening, fingerprint = ? WHERE id = ?",
        (prefix, fingerprint, DELIVERY_IDS.parse_id(delivery_id)),
    )


def find_blocking_reason(db: Connection, delivery_id: str) -> str | None:
    """Returns the reason why a held message must no longer be typed, if any."""
    stage, reason, defect, defect_state, instruction_state, is_released, newest_ruling = db.execute(
        """SELECT stage, cause, sends.defect, defects.state, instructions.state,
                  instructions.id <= released_through, newest_ruling
           FROM deliveries JOIN sends ON sends.id = send LEFT JOIN defects ON defects.id = sends.defect
           LEFT JOIN instructions ON instructions.delivery = deliveries.id WHERE deliveries.id = ?""",
        (DELIVERY_IDS.parse_id(delivery_id),),
    ).fetchone()
    if stage != DeliveryStage.HELD:
        return reason or "it is no longer held"
    if defect and defect_state != "open":
        return f"defect {DEFECT_IDS.format_id(defect)} was {defect_state} while the text waited"
    if is_released:
        return f"defect {DEFECT_IDS.format_id(defect)} was finished and reopened while the text waited"
    if newest_ruling is not None and (ruling := rulings.find_newer_ruling(db, newest_ruling)):
        return (
            f"ruling {ruling} was recorded while the text waited, and they were not compared; send it again"
        )
    return "its instruction was retracted while the text waited" if instruction_state == "retracted" else None


def list_held_sends(db: Connection) -> dict[int, str]:
    """Returns the texts that are held for an executor, by send id."""
    query = """SELECT id, text FROM sends WHERE newest_ruling IS NOT NULL AND id IN (
                   SELECT send FROM deliveries WHERE stage != 'done' AND stage = 'held')"""
    return dict(db.execute(query).fetchall())


def record_compared_ruling(db: Connection, send_id: int, newest_ruling: int) -> None:
    db.execute(
        "UPDATE sends SET newest_ruling = max(newest_ruling, ?) WHERE id = ?", (newest_ruling, send_id)
    )


def list_held_deliveries(db: Connection, send_id: int) -> list[DeliveryRecord]:
    return _select_deliveries(db, "WHERE send = ? AND stage = 'held'", send_id)


def list_unfinished_messages(db: Connection, terminal: str, stage: DeliveryStage) -> list[OutgoingMessage]:
    rows = db.execute(
        f"""SELECT deliveries.id, {MESSAGE_BYTES_SQL}, fingerprint, session, submit
           FROM deliveries JOIN sends ON sends.id = send
           WHERE stage != 'done' AND terminal = ? AND stage = ? ORDER BY deliveries.id""",
        (terminal, stage),
    )
    return [
        OutgoingMessage(
            id=DELIVERY_IDS.format_id(row),
            text=decode_text(text),
            fingerprint=fingerprint,
            session=session,
            submit=bool(should_submit),
        )
        for row, text, fingerprint, session, should_submit in rows
    ]


def list_unsent_sessions(db: Connection) -> dict[str, str]:
    """Maps each session with a message that is held or being typed to the oldest such send's time."""
    query = """SELECT session, min(at) FROM deliveries INDEXED BY unfinished_deliveries
               JOIN sends ON sends.id = send
               WHERE stage != 'done' AND stage IN ('held', 'typing') AND session IS NOT NULL
               GROUP BY session"""
    return dict(db.execute(query).fetchall())


def get_delivery(db: Connection, raw_id: str) -> DeliveryRecord:
    if records := get_deliveries_by_rows(db, [DELIVERY_IDS.parse_id(raw_id)]):
        return records[0]
    raise DELIVERY_IDS.build_unknown_id_error(raw_id)


def read_verified_text(db: Connection, raw_id: str) -> str:
    """Returns the sender's text without its opening. Refuses one that does not match its fingerprint."""
    delivery = get_delivery(db, raw_id)
    if _select_corrupt_ids(db, "WHERE deliveries.id = ?", DELIVERY_IDS.parse_id(raw_id)):
        raise Refusal(f"the stored text of {delivery.id} is corrupt, so it is not sent; pass it with --text")
    return delivery.text.removeprefix(delivery.opening)


def list_corrupt_ids(db: Connection) -> list[str]:
    """Returns the deliveries whose stored text does not match its fingerprint."""
    return _select_corrupt_ids(db, "ORDER BY deliveries.id")


def _select_corrupt_ids(db: Connection, clause: str, *values: object) -> list[str]:
    rows = db.execute(
        f"""SELECT deliveries.id, {MESSAGE_BYTES_SQL}, fingerprint
            FROM deliveries JOIN sends ON sends.id = send {clause}""",
        values,
    )
    return [
        DELIVERY_IDS.format_id(row)
        for row, text, fingerprint in rows
        if not matches_fingerprint(decode_text(text), fingerprint)
    ]


def require_held(db: Connection, raw_id: str) -> DeliveryRecord:
    delivery = get_delivery(db, raw_id)
    if delivery.stage is not DeliveryStage.HELD:
        raise Refusal(
            f"message {delivery.id} is not waiting in the queue, so it cannot be cancelled: "
            f"it is {delivery.delivery}"
        )
    query = "SELECT host FROM remote_deliveries WHERE delivery = ?"
    if hosts := select_column(db, query, DELIVERY_IDS.parse_id(raw_id)):
        raise Refusal(f"message {delivery.id} is held on {hosts[0]}, which only the service can reach")
    return delivery


def get_deliveries_by_rows(db: Connection, rows: Sequence[int]) -> list[DeliveryRecord]:
    return _select_deliveries(db, f"WHERE deliveries.id {IN_LIST_SQL}", encode_list(rows))


def list_defect_deliveries(db: Connection, defect: str) -> list[DeliveryRecord]:
    return _select_deliveries(db, "WHERE defect = ? ORDER BY deliveries.id", DEFECT_IDS.parse_id(defect))


def list_deliveries(db: Connection, session: str | None, held_only: bool, limit: int) -> list[DeliveryRecord]:
    """Returns the newest `limit` matches, oldest first."""
    condition = "session = ?" if session else "? IS NULL"
    if held_only:
        condition += " AND stage != 'done' AND stage = 'held'"
    clause = f"WHERE {condition} ORDER BY deliveries.id DESC LIMIT ?"
    return _select_deliveries(db, clause, session, limit)[::-1]


def _select_deliveries(db: Connection, clause: str, *values: object) -> list[DeliveryRecord]:
    rows = db.execute(
        f"""SELECT deliveries.id, session AS target, terminal, sender, defect, intervention, delivery,
                   stage, cause, coordinate, number, at, opening, {MESSAGE_BYTES_SQL} AS text
            FROM deliveries JOIN sends ON sends.id = send {clause}""",
        values,
    )
    return list(map(_parse_delivery, rows))


def _parse_delivery(row: Row) -> DeliveryRecord:
    return build_record(
        DeliveryRecord,
        row,
        id=DELIVERY_IDS.format_id(row["id"]),
        defect=DEFECT_IDS.format_id(row["defect"]) if row["defect"] else None,
        intervention=Intervention(row["intervention"]),
        delivery=DeliveryStatus(row["delivery"]),
        stage=DeliveryStage(row["stage"]),
        text=decode_text(row["text"]),
    )
