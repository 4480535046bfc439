"""The control pass's messages and their triggers. A message with no keystroke does not count as sent."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from sqlite3 import Connection

from oko.core.attention.declaration import ControlRateLimits
from oko.core.control.rate_limits import (
    ControlDelay,
    ControlHistoryEntry,
    ControlMessageKind,
    ControlRecord,
    ControlTrigger,
    check_back_off,
    check_hourly_cap,
)
from oko.core.delivery.state import DeliveryStatus
from oko.core.ids import DELIVERY_IDS
from oko.core.times import format_time, parse_time
from oko.io.registers.sql import IN_LIST_SQL, encode_list, select_column

_JOIN_SQL = "control JOIN deliveries ON deliveries.id = control.delivery JOIN sends ON sends.id = send"
_IS_SENT = "deliveries.delivery != 'refused'"
_MAX_HISTORY_ROWS = 64  # per session and sign


def record_triggers(
    db: Connection, kind: ControlMessageKind, rows: Iterable[tuple[str, ControlTrigger]]
) -> None:
    """Each row is a delivery id and one of its triggers."""
    db.executemany(
        "INSERT INTO control VALUES (?, ?, ?, ?, ?)",
        [
            (DELIVERY_IDS.parse_id(delivery_id), kind, trigger.session, trigger.sign, trigger.occasion)
            for delivery_id, trigger in rows
        ],
    )


def find_unreported_triggers(db: Connection, triggers: Collection[ControlTrigger]) -> set[ControlTrigger]:
    sent_rows = db.execute(
        f"""SELECT about, sign, occasion FROM {_JOIN_SQL}
            WHERE {_IS_SENT} AND about {IN_LIST_SQL} AND errand = 'handover'""",
        (encode_list(trigger.session for trigger in triggers),),
    )
    return set(triggers) - {ControlTrigger(*row) for row in sent_rows}


def compute_delays(
    db: Connection,
    session: str,
    triggers: list[ControlTrigger],
    progress_times: dict[str, float],
    enabled_at: float,
    rate_limits: ControlRateLimits,
    now: float,
) -> dict[ControlTrigger, ControlDelay | None]:
    """The triggers not yet sent to `session`, each with its delay, if any."""
    trigger_delays = {}
    for trigger in triggers:
        history = _list_trigger_history(db, session, trigger)
        if all(entry.occasion != trigger.occasion for entry in history):
            # Re-enabling the pass resets the counts, as a commit does.
            completed_at = _get_last_completion_time(db, trigger.session)
            progress = progress_times[trigger.session], completed_at, enabled_at
            is_handover = trigger.sign == ControlMessageKind.HANDOVER
            trigger_delays[trigger] = (
                None if is_handover else check_back_off(history, progress, rate_limits, now)
            )
    if trigger_delays:
        send_times = _list_send_times(db, session, format_time(now - 3600))
        if cap_delay := check_hourly_cap(send_times, rate_limits, now):
            return dict.fromkeys(trigger_delays, cap_delay)
    return trigger_delays


def _list_trigger_history(db: Connection, session: str, trigger: ControlTrigger) -> list[ControlHistoryEntry]:
    """Returns the messages sent to `session` about the trigger's session and sign, oldest first."""
    rows = db.execute(
        f"""SELECT occasion, at FROM {_JOIN_SQL} WHERE {_IS_SENT} AND about = ? AND sign = ? AND +session = ?
            ORDER BY control.delivery DESC LIMIT {_MAX_HISTORY_ROWS}""",
        (trigger.session, trigger.sign, session),
    )
    return [ControlHistoryEntry(occasion, parse_time(timestamp)) for occasion, timestamp in rows][::-1]


def _list_send_times(db: Connection, session: str, since_time: str) -> list[float]:
    query = f"""SELECT at FROM {_JOIN_SQL} WHERE {_IS_SENT} AND session = ? AND at >= ? AND sender = 'oko'
                GROUP BY control.delivery"""
    return list(map(parse_time, select_column(db, query, session, since_time)))


def _get_last_completion_time(db: Connection, session: str) -> float:
    """Returns when a defect that `session` owned or was instructed on was last repaired or closed."""
    (timestamp,) = db.execute(
        """SELECT max(at) FROM notes WHERE kind IN ('repaired', 'closed') AND defect IN (
               SELECT defect FROM instructions WHERE session = ?1
               UNION SELECT defect FROM claims WHERE session = ?1)""",
        (session,),
    ).fetchone()
    return parse_time(timestamp) if timestamp else 0.0


def list_latest_records(db: Connection, limit: int) -> Sequence[ControlRecord]:
    """Returns the newest `limit` records, oldest first."""
    rows = db.execute(
        f"""SELECT control.delivery, errand, session, deliveries.delivery, at, about, sign, occasion
            FROM {_JOIN_SQL}
            WHERE control.delivery IN (SELECT DISTINCT delivery FROM control ORDER BY 1 DESC LIMIT ?)
            ORDER BY 1""",
        (limit,),
    )
    return [
        ControlRecord(
            errand=ControlMessageKind(kind),
            session=session,
            causes=[ControlTrigger(*row[5:]) for row in group],
            message=DELIVERY_IDS.format_id(delivery_id),
            delivery=DeliveryStatus(delivery),
            at=timestamp,
        )
        for (delivery_id, kind, session, delivery, timestamp), group in groupby(rows, key=lambda row: row[:5])
    ]
