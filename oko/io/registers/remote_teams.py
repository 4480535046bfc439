"""The teams of this machine's supervisors on hosts."""

import secrets
from collections.abc import Collection
from sqlite3 import Connection

from attrs import frozen

from oko.core.delivery.state import DeliveryStage, DeliveryStatus
from oko.core.governance.defects import DefectNote, DefectState
from oko.core.hosts.addresses import split_address
from oko.core.hosts.teams import MessageOutcome
from oko.core.ids import DEFECT_IDS, DELIVERY_IDS
from oko.core.roles import PEER_KEY_PREFIX
from oko.io.registers import defects, deliveries, link_requests, remote_items, work
from oko.io.registers.sql import IN_LIST_SQL, build_record, encode_list, select_column


@frozen(kw_only=True)
class RoleGrant:
    """Lets a host name `remaining_count` more executors of one team. It is stored before its request."""

    key: str  # the request's idempotency key
    peer_key: str
    recorded_by: str
    remaining_count: int


def list_supervisors(db: Connection, host: str) -> dict[str, str]:
    """By peer key."""
    return dict(
        db.execute("SELECT peer_key, supervisor FROM remote_teams WHERE host = ?", (host,)).fetchall()
    )


def find_peer_key(db: Connection, host: str, supervisor: str) -> str | None:
    query = "SELECT peer_key FROM remote_teams WHERE host = ? AND supervisor = ? ORDER BY rowid"
    return next(iter(select_column(db, query, host, supervisor)), None)


def add_grant(db: Connection, host: str, supervisor: str, key: str, recorded_by: str, count: int) -> str:
    """Returns the team's peer key."""
    if not (peer_key := find_peer_key(db, host, supervisor)):
        peer_key = PEER_KEY_PREFIX + secrets.token_hex(8)
        db.execute("INSERT INTO remote_teams VALUES (?, ?, ?)", (peer_key, host, supervisor))
    db.execute("INSERT INTO role_grants VALUES (?, ?, ?, ?)", (key, peer_key, recorded_by, count))
    return peer_key


def list_grants(db: Connection, host: str) -> list[RoleGrant]:
    query = """SELECT key, peer_key, recorded_by, remaining_count
               FROM role_grants JOIN remote_teams USING (peer_key) WHERE host = ?"""
    return [build_record(RoleGrant, row) for row in db.execute(query, (host,))]


def use_grant(db: Connection, key: str) -> None:
    db.execute("UPDATE role_grants SET remaining_count = remaining_count - 1 WHERE key = ?", (key,))


def refund_grant(db: Connection, host: str, supervisor: str) -> None:
    """For an executor that has gone while a start is pending, which may relaunch it in another terminal."""
    db.execute(
        """UPDATE role_grants SET remaining_count = remaining_count + 1
           WHERE key = (SELECT key FROM role_grants WHERE peer_key = ?)""",
        (find_peer_key(db, host, supervisor),),
    )


def delete_grants(db: Connection, keys: Collection[str]) -> None:
    db.execute(f"DELETE FROM role_grants WHERE key {IN_LIST_SQL}", (encode_list(keys),))


def delete_teams(db: Connection, host: str) -> None:
    remote_items.unlink_items(db, host)
    delete_grants(db, [grant.key for grant in list_grants(db, host)])
    db.execute("DELETE FROM remote_teams WHERE host = ?", (host,))


def list_withdrawn_messages(db: Connection, host: str) -> tuple[MessageOutcome, ...]:
    """The instructions that `host` holds, and that a terminal of this machine would now refuse to type."""
    rows = db.execute(
        """SELECT id, remote_id FROM remote_deliveries JOIN deliveries ON id = remote_deliveries.delivery
           WHERE NOT is_settled AND host = ? AND remote_id IS NOT NULL AND instructs
             AND (stage = 'held' OR deliveries.delivery = 'refused')""",
        (host,),
    ).fetchall()
    return tuple(
        MessageOutcome(split_address(remote_id)[0], DeliveryStatus.REFUSED, reason)
        for row, remote_id in rows
        if (reason := deliveries.find_blocking_reason(db, DELIVERY_IDS.format_id(row)))
    )


def find_outcome(db: Connection, key: str, message_id: str) -> MessageOutcome | None:
    """`key` is the idempotency key under which a host's message was delivered here."""
    if not (linked := next(iter(link_requests.list_linked(db, key)), None)):
        return None
    if linked.stage is DeliveryStage.TYPING or linked.delivery is DeliveryStatus.QUEUED:
        return MessageOutcome(message_id, DeliveryStatus.QUEUED)
    return MessageOutcome(message_id, linked.delivery, linked.cause)


def find_local_id(db: Connection, remote_id: str) -> str | None:
    query = "SELECT delivery FROM remote_deliveries WHERE remote_id = ? ORDER BY delivery DESC"
    return next(map(DELIVERY_IDS.format_id, select_column(db, query, remote_id)), None)


def find_instructed_defect(db: Connection, executor: str, request_keys: Collection[str]) -> str | None:
    """Returns the open defect on which those requests instructed `executor`, if there is exactly one."""
    rows = select_column(
        db,
        f"""SELECT DISTINCT defects.id FROM remote_deliveries
            JOIN deliveries ON deliveries.id = remote_deliveries.delivery JOIN sends ON sends.id = send
            JOIN defects ON defects.id = sends.defect
            LEFT JOIN instructions ON instructions.delivery = deliveries.id
            WHERE key {IN_LIST_SQL} AND instructs AND deliveries.delivery != 'refused'
              AND coalesce(instructions.session, deliveries.session) = ?2
              AND defects.state = 'open' AND coalesce(owner, ?2) = ?2
              AND (instructions.id IS NULL
                   OR (instructions.state != 'retracted' AND instructions.id > released_through))""",
        encode_list(request_keys),
        executor,
    )
    return DEFECT_IDS.format_id(rows[0]) if len(rows) == 1 else None


def record_repair(db: Connection, defect_id: str, transition: DefectNote) -> None:
    """It earns no credit on the scorecard, because this machine cannot read the commit."""
    if (defect := defects.get_defect(db, defect_id)).state is DefectState.OPEN:
        work.change_owner(db, defect, transition.by, transition.by, transition.at)
        defects.apply_transition(db, defect.id, transition)
