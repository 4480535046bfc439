"""The messages that this machine has sent to hosts. Each is a row of `deliveries` too."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection

from oko.core.callers import OPERATOR
from oko.core.delivery.records import SendPlan
from oko.core.delivery.state import DeliveryStage, DeliveryStatus
from oko.core.hosts.settlement import (
    RemoteDelivery,
    Settlement,
    build_unknown_settlement,
    describe_lost_reply,
    needs_local_item,
)
from oko.core.ids import DELIVERY_IDS
from oko.core.times import format_time, parse_time
from oko.io.registers import instructions, remote_items, work
from oko.io.registers.sql import IN_LIST_SQL, build_record, encode_list, select_column

_IS_UNSETTLED_SQL = "(SELECT NOT is_settled FROM remote_deliveries WHERE delivery = deliveries.id)"


def record_send(db: Connection, plan: SendPlan, host: str, machine: str, key: str) -> list[RemoteDelivery]:
    messages = work.record_send(db, plan, format_time(time.time())).messages
    addresses = {message.id: other.address for message, other in zip(messages, plan.recipients, strict=True)}
    return add_remote_rows(db, addresses, host, machine, key)


def add_remote_rows(
    db: Connection, addresses: Mapping[str, str], host: str, machine: str, key: str
) -> list[RemoteDelivery]:
    """`addresses` is by message id. Each message is `unknown`, which it remains if the reply is lost."""
    rows = list(map(DELIVERY_IDS.parse_id, addresses))
    db.executemany(
        "INSERT INTO remote_deliveries VALUES (?, ?, ?, ?, ?, NULL, 0)",
        [(row, host, machine, key, address) for row, address in zip(rows, addresses.values(), strict=True)],
    )
    db.execute(
        f"UPDATE deliveries SET stage = ?, cause = ? WHERE id {IN_LIST_SQL}",
        (DeliveryStage.AWAITED, describe_lost_reply(host), encode_list(rows)),
    )
    return list_by_key(db, key)


def set_machine(db: Connection, key: str, machine: str) -> None:
    db.execute("UPDATE remote_deliveries SET machine = ? WHERE key = ?", (machine, key))


def record_settlements(
    db: Connection, settlements: Sequence[tuple[RemoteDelivery, Settlement]], *, is_late: bool
) -> None:
    """`is_late` means that the sender already has an earlier result. A proof is final."""
    updates, local_item_rows, host_item_rows, instruction_rows, unstarted_rows = {}, [], [], [], []
    for delivery, settlement in settlements:
        result, linked, row = settlement.result, settlement.linked, DELIVERY_IDS.parse_id(delivery.id)
        columns = result.delivery, result.stage, result.cause, result.session, linked and linked.terminal
        updates[row] = row, *columns, (linked and linked.message) or None, settlement.is_final
        if (
            result.session or delivery.remote_id or not delivery.is_first_text
        ):  # otherwise it has no agent yet
            instruction_rows.append(row)
        elif result.delivery is DeliveryStatus.REFUSED:
            unstarted_rows.append(row)
        if is_late and needs_local_item(delivery, settlement):
            local_item_rows.append(row)
        elif linked and delivery.status is DeliveryStatus.QUEUED:  # the host's own item reports its failure
            host_item_rows.append(row)
    # No statement runs for each row: each releases the GIL, which a busy event loop is slow to yield again.
    encoded_updates = json.dumps(list(updates.values()), ensure_ascii=False)
    db.execute(
        f"""UPDATE deliveries SET delivery = json_extract(value, '$[1]'), stage = json_extract(value, '$[2]'),
               cause = json_extract(value, '$[3]'), session = coalesce(json_extract(value, '$[4]'), session),
               terminal = coalesce(json_extract(value, '$[5]'), terminal)
            FROM json_each(?) WHERE deliveries.id = json_extract(value, '$[0]') AND {_IS_UNSETTLED_SQL}""",
        (encoded_updates,),
    )
    if local_item_rows:
        db.execute(
            f"""INSERT OR IGNORE INTO undelivered (delivery, target, failed_at)
                SELECT id, session, ? FROM deliveries WHERE id {IN_LIST_SQL} AND {_IS_UNSETTLED_SQL}""",
            (time.time(), encode_list(local_item_rows)),
        )
    if host_item_rows:
        db.execute(
            f"""DELETE FROM undelivered WHERE delivery IN (
                    SELECT deliveries.id FROM deliveries JOIN sends ON sends.id = send
                    WHERE deliveries.id {IN_LIST_SQL} AND sender = ? AND {_IS_UNSETTLED_SQL})""",
            (encode_list(host_item_rows), OPERATOR),
        )
    db.execute(
        """UPDATE remote_deliveries SET remote_id = coalesce(json_extract(value, '$[6]'), remote_id),
                                        is_settled = json_extract(value, '$[7]')
           FROM json_each(?) WHERE delivery = json_extract(value, '$[0]') AND NOT is_settled""",
        (encoded_updates,),
    )
    instructions.sync_with_deliveries(db, instruction_rows)
    if unstarted_rows:
        remote_items.close_unstarted_items(db, unstarted_rows)


def abandon_deliveries(db: Connection, host: str, current_machine: str, cause: str) -> None:
    """Makes `unknown` final for the unsettled messages to `host` that `current_machine` cannot report."""
    deliveries = _select_deliveries(db, "NOT is_settled AND host = ? AND machine != ?", host, current_machine)
    settlements = [(delivery, build_unknown_settlement(delivery, cause)) for delivery in deliveries]
    record_settlements(db, settlements, is_late=True)
    remote_items.unlink_items(db, host, current_machine)


def list_unsettled_keys(db: Connection, host: str, remote_ids: Collection[str] | None = None) -> list[str]:
    query = "SELECT DISTINCT key FROM remote_deliveries WHERE NOT is_settled AND host = ?"
    if remote_ids is None:
        return select_column(db, query, host)
    query += f" AND (remote_id {IN_LIST_SQL} OR remote_id IS NULL)"  # a first text may get its record late
    return select_column(db, query, host, encode_list(remote_ids))


def list_by_key(db: Connection, key: str) -> list[RemoteDelivery]:
    return _select_deliveries(db, "key = ?", key)


def find_delivery(db: Connection, raw_id: str) -> RemoteDelivery | None:
    return next(iter(_select_deliveries(db, "deliveries.id = ?", DELIVERY_IDS.parse_id(raw_id))), None)


def _select_deliveries(db: Connection, condition: str, *values: object) -> list[RemoteDelivery]:
    rows = db.execute(
        f"""SELECT deliveries.id, host, machine, key, address, remote_id, is_settled, at AS sent_at,
                   deliveries.delivery AS status
            FROM remote_deliveries JOIN deliveries ON deliveries.id = remote_deliveries.delivery
            JOIN sends ON sends.id = send WHERE {condition} ORDER BY deliveries.id""",
        values,
    )
    return [
        build_record(
            RemoteDelivery,
            row,
            id=DELIVERY_IDS.format_id(row["id"]),
            sent_at=parse_time(row["sent_at"]),
            status=DeliveryStatus(row["status"]),
            is_settled=bool(row["is_settled"]),
        )
        for row in rows
    ]
