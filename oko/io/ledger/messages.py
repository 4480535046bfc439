"""The operator's stored messages, and whether each still matches its transcript."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.ledger.records import (
    LedgerMessage,
    build_unreconciled_error,
    describe_mismatch,
    get_session_key,
    is_same_session,
)
from oko.core.shell import quote_identifier
from oko.core.times import parse_time
from oko.io.ledger.database import LedgerTransaction
from oko.io.ledger.engines import Row
from oko.io.ledger.origins import record_origin
from oko.io.storage import checksums

_CONTENT_COLUMNS = "session, number, said_at, words, cwd"
MESSAGE_COLUMNS = f"{_CONTENT_COLUMNS}, checksum"

_UNREAD_CONDITION = """number NOT IN (SELECT number FROM oko_readings WHERE session_key = :key)
             AND NOT EXISTS (SELECT 1 FROM oko_mismatches WHERE session_key = :key)"""


class MalformedMessageError(Refusal):
    def __init__(self, session: str, reason: str) -> None:
        super().__init__(
            f"{reason}; `oko tasks sweep --session {quote_identifier(session)} --reconcile` stores it again"
        )


def decode_message(session: str, row: Row) -> LedgerMessage:
    """Raises if `row` is malformed or belongs to another session. No default is substituted."""
    owner, number, timestamp, raw_text, cwd, checksum = row
    try:
        if get_session_key(_require_type("session", owner, str)) != get_session_key(session):
            raise MalformedMessageError(
                session, f"the ledger returned message {number} of a different session, {owner}"
            )
        if _require_type("number", number, int) < 1:
            raise ValueError("its number is below 1")
        if timestamp is not None:
            _validate_time(_require_type("time", timestamp, str))
        text = raw_text if isinstance(raw_text, str) else _require_type("text", raw_text, bytes).decode()
        if not text:
            raise ValueError("its text is empty")
        if checksum != checksums.compute_checksum(text.encode()):
            raise ValueError("its text does not match its checksum")
        return LedgerMessage(owner, number, timestamp, text, cwd and _require_type("cwd", cwd, str))
    except ValueError as error:
        raise MalformedMessageError(
            session, f"its stored message {number!r:.40} is malformed: {error}"
        ) from error


def _require_type(name: str, value: Any, expected_type: type) -> Any:
    if type(value) is not expected_type:
        raise ValueError(f"its {name} is {value!r:.40}, where {expected_type.__name__} was expected")
    return value


def _validate_time(timestamp: str) -> None:
    try:
        parse_time(timestamp)
    except ValueError as error:
        raise ValueError(f"its time {timestamp!r:.40} is not RFC 3339: {error}") from error


def read_stored_messages(db: LedgerTransaction, session: str, after_number: int = 0) -> list[LedgerMessage]:
    rows = _select_rows(db, session, "number > :after ORDER BY number", after=after_number)
    return [decode_message(session, row) for row in rows]


def _select_rows(db: LedgerTransaction, session: str, clause: str, **values: object) -> list[Row]:
    query = f"SELECT {MESSAGE_COLUMNS} FROM oko_messages WHERE session_key = :key AND {clause}"
    return db.fetch_rows(query, key=get_session_key(session), **values)


def find_stored_message(db: LedgerTransaction, session: str, number: int) -> LedgerMessage | None:
    rows = _select_rows(db, session, "number = :number", number=number)
    return decode_message(session, rows[0]) if rows else None


def read_times(db: LedgerTransaction, session: str) -> dict[int, str | None]:
    """The time of each message that is stored or has a reading, by its number."""
    query = """SELECT number, said_at FROM oko_messages WHERE session_key = :key
               UNION SELECT number, said_at FROM oko_readings WHERE session_key = :key"""
    return dict(db.fetch_rows(query, key=get_session_key(session)))


def list_unread_messages(db: LedgerTransaction, session: str, limit: int) -> list[LedgerMessage]:
    """The newest `limit` messages without a reading, if the session is reconciled."""
    rows = _select_rows(db, session, f"{_UNREAD_CONDITION} ORDER BY number DESC LIMIT :limit", limit=limit)
    return [decode_message(session, row) for row in reversed(rows)]


def count_unread_messages(db: LedgerTransaction, sessions: Sequence[str]) -> dict[str, int]:
    """Omits the sessions that have none."""
    statement = f"SELECT count(*) FROM oko_messages WHERE session_key = :key AND {_UNREAD_CONDITION}"
    row_sets = db.fetch_batch(statement, [{"key": get_session_key(session)} for session in sessions])
    return {session: count for session, ((count,),) in zip(sessions, row_sets, strict=True) if count}


def compute_checksum(messages: Iterable[LedgerMessage]) -> int:
    """Stable only within one process."""
    return sum(
        hash((message.session, message.number, message.at, message.text.encode(), message.cwd))
        for message in messages
    )


def compute_stored_checksums(db: LedgerTransaction, sessions: Sequence[str]) -> list[int]:
    """Equal to `compute_checksum`, unless a session has a mismatch or a reading without a message."""
    statement = f"""SELECT {_CONTENT_COLUMNS} FROM oko_messages WHERE session_key = :key
        UNION ALL SELECT NULL, number, NULL, NULL, NULL FROM oko_mismatches WHERE session_key = :key
        UNION ALL SELECT NULL, number, NULL, NULL, NULL FROM oko_readings WHERE session_key = :key
          AND number NOT IN (SELECT number FROM oko_messages WHERE session_key = :key)"""
    row_sets = db.fetch_batch(statement, [{"key": get_session_key(session)} for session in sessions])
    return [sum(map(hash, rows)) for rows in row_sets]


def find_stored_session_id(db: LedgerTransaction, raw_id: str) -> str | None:
    query = "SELECT session FROM oko_sessions WHERE session_key = :key"
    rows = db.fetch_rows(query, key=get_session_key(raw_id))
    return next((session for (session,) in rows if is_same_session(session, raw_id)), None)


def read_last_number(db: LedgerTransaction, session: str) -> int:
    """The highest message number recorded from the session's transcript on this machine."""
    rows = db.fetch_rows(
        """SELECT (SELECT max(number) FROM oko_messages WHERE session_key = :key),
                  (SELECT max(number) FROM oko_readings WHERE session_key = :key)
           FROM oko_sessions WHERE session_key = :key AND machine = :machine""",
        key=get_session_key(session),
        machine=db.machine,
    )
    return max((number for row in rows for number in row if isinstance(number, int)), default=0)


def lock_session(db: LedgerTransaction, session: str) -> None:
    """Registers `session`, and blocks its other writers until this transaction ends."""
    ((stored_session,),) = db.fetch_rows(
        """INSERT INTO oko_sessions VALUES (:key, :session, :machine)
           ON CONFLICT (session_key) DO UPDATE SET session = oko_sessions.session RETURNING session""",
        key=get_session_key(session),
        session=session,
        machine=db.machine,
    )
    if not is_same_session(stored_session, session):
        raise Refusal(
            f"the ledger stores another session, {stored_session}, under its key {get_session_key(session)}"
        )


def require_reconciled(db: LedgerTransaction, session: str) -> None:
    query = "SELECT cause FROM oko_mismatches WHERE session_key = :key ORDER BY number"
    if reasons := [reason for (reason,) in db.fetch_rows(query, key=get_session_key(session))]:
        raise build_unreconciled_error(session, summarize_mismatches(reasons))


def summarize_mismatches(reasons: Sequence[str]) -> str:
    return "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if reasons[3:] else "")


@frozen
class StoreMessagesResult:
    stored_count: int  # count of new messages
    mismatches: list[str]


def store_messages(
    db: LedgerTransaction,
    session: str,
    live_messages: Sequence[LedgerMessage],
    after_number: int,
    last_stored_number: int,
) -> StoreMessagesResult:
    """Compares messages after number `after_number` with the stored ones, and inserts new ones if all match.

    `last_stored_number` is `read_last_number` from before the transcript was read. A later stored message
    missing from `live_messages` is not a mismatch: another sweep has read more of the transcript.
    """
    lock_session(db, session)
    key = get_session_key(session)
    new_messages = {message.number: message for message in live_messages if message.number > after_number}
    last_number = max(live_messages[-1].number if live_messages else 0, last_stored_number)
    reasons = {}
    for stored_message in read_stored_messages(db, session, after_number):
        new_message = new_messages.pop(stored_message.number, None)
        if stored_message.number <= last_number:
            reasons[stored_message.number] = describe_mismatch(
                stored_message.number, stored_message.at, new_message, stored_message.text
            )
    unstored_readings = db.fetch_rows(
        """SELECT number, said_at FROM oko_readings WHERE session_key = :key AND number > :after
           AND number NOT IN (
             SELECT number FROM oko_messages WHERE session_key = :key AND number > :after)""",
        key=key,
        after=after_number,
    )
    reasons |= {
        number: describe_mismatch(number, timestamp, new_messages.get(number))
        for number, timestamp in unstored_readings
        if number <= last_number
    }
    mismatches = {number: reason for number, reason in sorted(reasons.items()) if reason}
    db.execute_statement(
        "DELETE FROM oko_mismatches WHERE session_key = :key AND number > :after AND number <= :last",
        key=key,
        after=after_number,
        last=last_number,
    )
    if mismatches:
        rows = [{"key": key, "number": number, "cause": reason} for number, reason in mismatches.items()]
        db.execute_batch("INSERT INTO oko_mismatches VALUES (:key, :number, :cause)", rows)
        return StoreMessagesResult(0, list(mismatches.values()))
    if new_messages:
        db.execute_statement(
            "UPDATE oko_sessions SET machine = :machine WHERE session_key = :key", key=key, machine=db.machine
        )
    for cwd in {live_message.cwd for live_message in new_messages.values()}:
        record_origin(db, session, cwd)
    return StoreMessagesResult(insert_messages(db, new_messages.values()), [])


def insert_messages(db: LedgerTransaction, messages: Iterable[LedgerMessage]) -> int:
    return db.execute_batch(
        f"""INSERT INTO oko_messages
            VALUES (:key, :number, :session, :at, :words, :cwd, {checksums.build_checksum_sql(":words")})
            ON CONFLICT DO NOTHING""",
        [
            {"key": get_session_key(message.session), "number": message.number, "session": message.session}
            | {"at": message.at, "words": message.text.encode(), "cwd": message.cwd}
            for message in messages
        ],
    )


def delete_messages(db: LedgerTransaction, session: str) -> dict[int, LedgerMessage]:
    """Deletes the session's messages and mismatches. Returns the well-formed messages."""
    deleted_messages = {}
    for row in _select_rows(db, session, "number > 0 ORDER BY number"):
        with suppress(MalformedMessageError):  # its reading can still be matched by timestamp and text prefix
            deleted_messages[row[1]] = decode_message(session, row)
    db.execute_statement("DELETE FROM oko_messages WHERE session_key = :key", key=get_session_key(session))
    delete_mismatches(db, session)
    return deleted_messages


def delete_mismatches(db: LedgerTransaction, session: str) -> None:
    db.execute_statement("DELETE FROM oko_mismatches WHERE session_key = :key", key=get_session_key(session))
