"""The idempotency keys of the requests that other machines have made of this one."""

import time
from collections.abc import Iterable
from sqlite3 import Connection

import msgspec

from oko.core.delivery.state import DeliveryStage, DeliveryStatus
from oko.core.hosts.protocol import (
    KEY_RETENTION_SECONDS,
    LinkedDelivery,
    RequestOutcome,
    RequestReport,
    RequestState,
)
from oko.core.ids import DELIVERY_IDS
from oko.io.registers import workspaces
from oko.io.registers.sql import build_record


def claim_key(db: Connection, key: str, state: RequestState = RequestState.STARTED) -> None:
    """Does not change a stored key."""
    db.execute("INSERT OR IGNORE INTO link_requests VALUES (?, ?, NULL, ?)", (key, state, time.time()))


def link_deliveries(db: Connection, key: str, addresses_by_id: Iterable[tuple[str, str]]) -> None:
    """Runs in the transaction that records the deliveries, so an unknown key has none."""
    claim_key(db, key)
    rows = [(DELIVERY_IDS.parse_id(delivery_id), key, address) for delivery_id, address in addresses_by_id]
    db.executemany("INSERT INTO link_deliveries VALUES (?, ?, ?)", rows)


def record_outcome(db: Connection, key: str, outcome: RequestOutcome) -> None:
    """Also removes the expired keys."""
    now = time.time()
    db.execute(
        "INSERT OR REPLACE INTO link_requests VALUES (?, ?, ?, ?)",
        (key, RequestState.FINISHED, msgspec.json.encode(outcome), now),
    )
    expired_keys = "SELECT key FROM link_requests WHERE at < ?"
    for table in ("link_deliveries", "link_requests"):
        db.execute(f"DELETE FROM {table} WHERE key IN ({expired_keys})", (now - KEY_RETENTION_SECONDS,))


def find_report(db: Connection, key: str) -> RequestReport | None:
    if not (row := db.execute("SELECT state, outcome FROM link_requests WHERE key = ?", (key,)).fetchone()):
        return None
    outcome = msgspec.json.decode(row["outcome"], type=RequestOutcome) if row["outcome"] else None
    return RequestReport(
        state=RequestState(row["state"]), outcome=outcome, deliveries=list_linked_and_pending(db, key)
    )


def fence_key(db: Connection, key: str) -> RequestReport:
    """Fences `key` unless it is stored, and returns its report."""
    claim_key(db, key, RequestState.FENCED)
    report = find_report(db, key)
    assert report
    return report


def list_linked_and_pending(db: Connection, key: str) -> tuple[LinkedDelivery, ...]:
    """Adds each first text that a workspace holds until its agent is ready, or is just now sending."""
    linked = {delivery.address: delivery for delivery in list_linked(db, key)}
    for workspace in workspaces.list_by_request_key(db, key):
        is_claimed = workspace.item and workspace.item.owner and not workspace.failure
        if (
            (address := workspace.request_address)
            and address not in linked
            and (workspace.first_message or is_claimed)
        ):
            linked[address] = LinkedDelivery(
                address=address,
                message="",
                delivery=DeliveryStatus.QUEUED if workspace.first_message else DeliveryStatus.UNKNOWN,
                stage=DeliveryStage.AWAITED,
                cause=f"{workspace.name} gets it once it is ready",
            )
    return tuple(linked.values())


def list_linked(db: Connection, key: str) -> tuple[LinkedDelivery, ...]:
    rows = db.execute(
        """SELECT address, id AS message, session, terminal, deliveries.delivery, stage, cause,
                  id IN (SELECT delivery FROM undelivered) AS has_inbox_item
           FROM link_deliveries JOIN deliveries ON id = link_deliveries.delivery WHERE key = ? ORDER BY id""",
        (key,),
    )
    return tuple(
        build_record(
            LinkedDelivery,
            row,
            message=DELIVERY_IDS.format_id(row["message"]),
            delivery=DeliveryStatus(row["delivery"]),
            stage=DeliveryStage(row["stage"]),
            has_inbox_item=bool(row["has_inbox_item"]),
        )
        for row in rows
    )
