"""Failed messages that were reported as `queued`. Triggers on `deliveries` add and remove the rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from sqlite3 import Connection

from oko.core.delivery.state import DeliveryStatus, contains_text
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.entries import Entry
from oko.core.hosts.addresses import LAUNCH_ADDRESS_PREFIX
from oko.core.ids import DEFECT_IDS, DELIVERY_IDS
from oko.core.text import truncate_to_line
from oko.io.registers.retries import find_later_copy
from oko.io.registers.sql import IN_LIST_SQL, decode_text, encode_list, select_column


def list_targets(db: Connection) -> list[str]:
    return select_column(db, "SELECT DISTINCT target FROM undelivered")


def select_by_target(db: Connection, targets: Collection[str]) -> dict[str, tuple[FailedDelivery, ...]]:
    """Returns an entry for each of `targets`, oldest message first."""
    if not targets:
        return {}
    rows = db.execute(
        """SELECT deliveries.id, target, sender, deliveries.delivery, cause, defects.id AS defect,
                  CAST(substr(text, 1, 4000) AS BLOB) AS text, failed_at, notified_at,
                  terminal, host, remote_id, instr(address, ?2) = 1 AS is_first_text,
                  iif(instr(address, ?2) = 1, target, address || '@' || host) AS address
           FROM undelivered JOIN deliveries ON deliveries.id = undelivered.delivery
           JOIN sends ON sends.id = send LEFT JOIN defects ON defects.id = defect AND defects.state = 'open'
           LEFT JOIN remote_deliveries ON remote_deliveries.delivery = deliveries.id
           WHERE target IN (SELECT value FROM json_each(?1)) ORDER BY deliveries.id""",
        (encode_list(targets), LAUNCH_ADDRESS_PREFIX),
    )
    texts = defaultdict(list)
    for row in rows:
        texts[row["target"]].append(
            FailedDelivery(
                id=DELIVERY_IDS.format_id(row["id"]),
                target=row["target"],
                sender=row["sender"],
                delivery=DeliveryStatus(row["delivery"]),
                cause=row["cause"] or "",
                defect=DEFECT_IDS.format_id(row["defect"]) if row["defect"] else None,
                excerpt=truncate_to_line(decode_text(row["text"]), 60),
                failed_at=row["failed_at"],
                is_notified=row["notified_at"] is not None,
                text=decode_text(row["text"]),
                host=row["host"],
                address=row["address"],
                is_launch_failure=bool(row["is_first_text"]) and not row["remote_id"],
                later_copy=find_later_copy(db, row["id"], row["target"], row["terminal"]),
            )
        )
    return {target: tuple(texts[target]) for target in targets}


def dismiss_deliveries(db: Connection, delivery_ids: Iterable[str]) -> int:
    """Returns how many of `delivery_ids` were in the table."""
    rows = encode_list(map(DELIVERY_IDS.parse_id, delivery_ids))
    return db.execute(f"DELETE FROM undelivered WHERE delivery {IN_LIST_SQL}", (rows,)).rowcount


def mark_notified(db: Connection, delivery_ids: Iterable[str], timestamp: str) -> None:
    rows = encode_list(map(DELIVERY_IDS.parse_id, delivery_ids))
    db.execute(f"UPDATE undelivered SET notified_at = ? WHERE delivery {IN_LIST_SQL}", (timestamp, rows))


def transfer_to_session(db: Connection, old_sessions: Iterable[str], new_session: str) -> None:
    old_targets = encode_list(old_sessions)
    db.execute(f"UPDATE undelivered SET target = ? WHERE target {IN_LIST_SQL}", (new_session, old_targets))


def dismiss_arrived_messages(db: Connection, target: str, messages: Sequence[Entry]) -> None:
    """Removes the messages that `target` has received since they failed, through an unrecorded send."""
    rows = db.execute(
        """SELECT deliveries.id, CAST(text AS BLOB), failed_at FROM undelivered
           JOIN deliveries ON deliveries.id = undelivered.delivery JOIN sends ON sends.id = send
           WHERE target = ?""",
        (target,),
    ).fetchall()
    arrived_rows = [
        row for row, text, since_time in rows if contains_text(messages, decode_text(text), since_time)
    ]
    dismiss_deliveries(db, map(DELIVERY_IDS.format_id, arrived_rows))
