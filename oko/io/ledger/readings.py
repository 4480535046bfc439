"""The reading of each message, with the state of the rule or the task that it creates."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from attrs import asdict, evolve, fields

from oko.core.errors import Refusal
from oko.core.ledger.records import (
    LedgerMessage,
    MessageKind,
    Reading,
    ReadingState,
    assign_scope,
    build_unreconciled_error,
    change_reading_state,
    describe_mismatch,
    get_session_key,
    renumber_readings,
    revise_reading,
)
from oko.core.ledger.reports import OrphanedReading, WithdrawnRule
from oko.core.ledger.repository import Repository
from oko.core.ledger.tasks import OpenTask
from oko.core.shell import quote_identifier
from oko.io.ledger import messages
from oko.io.ledger.database import LedgerTransaction
from oko.io.ledger.origins import decode_repository, encode_repository, record_origin
from oko.io.ledger.schema import TITLE_CHECKSUM_SQL
from oko.io.registers.checksums import CORRUPT_TEXT
from oko.io.storage.checksums import compute_checksum

_COLUMN_NAMES = [field.name for field in fields(Reading)]
_IS_TITLE_CORRUPT = f"oko_readings.checksum != {TITLE_CHECKSUM_SQL}"
_VERIFIED_TITLE = f"CASE WHEN {_IS_TITLE_CORRUPT} THEN '{CORRUPT_TEXT}' ELSE title END"
_SELECTED_COLUMNS = ", ".join(_VERIFIED_TITLE if column == "title" else column for column in _COLUMN_NAMES)
_INSERT_READING = f"""INSERT INTO oko_readings (session_key, checksum, {", ".join(_COLUMN_NAMES)})
                      VALUES (:key, :checksum, :{", :".join(_COLUMN_NAMES)}) ON CONFLICT DO NOTHING"""


def list_session_readings(db: LedgerTransaction, session: str, number: int | None = None) -> list[Reading]:
    rows = db.fetch_rows(
        f"""SELECT {_SELECTED_COLUMNS} FROM oko_readings
            WHERE session_key = :key {"AND number = :number" if number else ""} ORDER BY number""",
        key=get_session_key(session),
        number=number,
    )
    return [_decode_reading(db, session, dict(zip(_COLUMN_NAMES, row, strict=True))) for row in rows]


def read_reconciled_session(db: LedgerTransaction, session: str) -> tuple[list[LedgerMessage], list[Reading]]:
    messages.require_reconciled(db, session)
    return messages.read_stored_messages(db, session), list_session_readings(db, session)


def _decode_reading(db: LedgerTransaction, session: str, columns: dict[str, Any]) -> Reading:
    try:
        reading = msgspec.convert(columns | {"repository": None}, Reading)
    except msgspec.ValidationError as error:
        raise Refusal(f"a stored reading of {session} is malformed: {error}") from error
    return evolve(reading, repository=decode_repository(columns["repository"], db.machine))


def insert_readings(db: LedgerTransaction, readings: Iterable[Reading]) -> int:
    """Does not overwrite an existing reading."""
    rows = [
        {name: str(value) if isinstance(value, str) else value for name, value in asdict(reading).items()}
        | {"key": get_session_key(reading.session), "repository": encode_repository(db, reading.repository)}
        | {"checksum": compute_checksum(reading.title.encode())}
        for reading in readings
    ]
    return db.execute_batch(_INSERT_READING, rows)


def _replace_reading(db: LedgerTransaction, reading: Reading) -> Reading:
    statement = "DELETE FROM oko_readings WHERE session_key = :key AND number = :number"
    db.execute_statement(statement, key=get_session_key(reading.session), number=reading.number)
    insert_readings(db, [reading])
    return reading


def record_reading(
    db: LedgerTransaction, new_reading: Reading, message: LedgerMessage
) -> tuple[Reading, bool]:
    """For the operator or the session. Returns the resulting reading, and whether `message` was new."""
    session, number = new_reading.session, new_reading.number
    messages.lock_session(db, session)
    messages.require_reconciled(db, session)
    stored_message = messages.find_stored_message(db, session, number)
    if stored_message and (
        reason := describe_mismatch(number, stored_message.at, message, stored_message.text)
    ):
        raise build_unreconciled_error(session, reason)
    old_reading = next(iter(list_session_readings(db, session, number)), None)
    if old_reading and (reason := describe_mismatch(number, old_reading.said_at, message)):
        raise build_unreconciled_error(session, reason)
    revised_reading = revise_reading(old_reading, new_reading, record_origin(db, session, message.cwd))
    return _replace_reading(db, revised_reading), bool(messages.insert_messages(db, [message]))


def record_model_readings(
    db: LedgerTransaction, classified_messages: Sequence[tuple[LedgerMessage, Reading]]
) -> list[Reading]:
    """Returns the inserted readings. During the model call, a message may have been read or renumbered."""
    # Global lock order.
    for session in sorted({message.session for message, _ in classified_messages}, key=get_session_key):
        messages.lock_session(db, session)
    inserted_readings = []
    for message, reading in classified_messages:
        if messages.find_stored_message(db, message.session, message.number) == message:
            is_rule = reading.kind is MessageKind.RULE
            repository = record_origin(db, message.session, message.cwd) if is_rule else None
            if insert_readings(db, [scoped_reading := assign_scope(reading, repository)]):
                inserted_readings.append(scoped_reading)
    return inserted_readings


def set_reading_state(
    db: LedgerTransaction, session: str, number: int, state: ReadingState, author: str, now: str
) -> Reading:
    if stored_session := messages.find_stored_session_id(db, session):
        messages.lock_session(db, stored_session)
        for reading in list_session_readings(db, session, number):
            return _replace_reading(db, change_reading_state(reading, state, author, now))
    raise Refusal(
        f"message {number} of {session} has no reading, so it is neither a task nor a rule; "
        f"`oko tasks map --session {quote_identifier(session)}` lists the messages with readings"
    )


def withdraw_rule(db: LedgerTransaction, session: str, number: int, author: str, now: str) -> WithdrawnRule:
    """Also withdraws duplicates: a hook outputs them as one rule, which would otherwise still apply."""
    message = None
    with suppress(messages.MalformedMessageError):  # a corrupt rule can still be withdrawn
        message = messages.find_stored_message(db, session, number)
    duplicate_readings = _find_standing_duplicates(db, message) if message else {}
    duplicate_ids = [
        message_id for message_id, is_same_origin in duplicate_readings.items() if is_same_origin
    ]
    # Sessions are locked in the global lock order.
    message_ids = sorted(
        [(session, number), *duplicate_ids], key=lambda message_id: get_session_key(message_id[0])
    )
    withdrawn_readings = {
        message_id: set_reading_state(db, *message_id, ReadingState.WITHDRAWN, author, now)
        for message_id in message_ids
    }
    return WithdrawnRule(
        **asdict(withdrawn_readings[session, number], recurse=False),
        repeats=len(duplicate_ids),
        elsewhere=[
            " ".join(map(str, other_id))
            for other_id in duplicate_readings
            if other_id not in withdrawn_readings
        ],
    )


def _find_standing_duplicates(db: LedgerTransaction, message: LedgerMessage) -> dict[tuple[str, int], bool]:
    """Maps each one's session and number to whether it has the same repository, or else the same cwd."""
    rows = db.fetch_rows(
        """SELECT oko_messages.session, number, cwd, repository
           FROM oko_readings JOIN oko_messages USING (session_key, number)
           WHERE kind = 'rule' AND state = 'standing' AND words = :words
             AND NOT (session_key = :key AND number = :number) ORDER BY session_key, number""",
        words=message.text.encode(),
        key=get_session_key(message.session),
        number=message.number,
    )
    readings = list_session_readings(db, message.session, message.number)
    own_repository = readings[0].repository if readings else None

    def is_same_origin(cwd: str | None, other_repository: Repository | None) -> bool:
        return (
            (other_repository.is_same(own_repository) or own_repository.is_same(other_repository))
            if other_repository and own_repository
            else cwd == message.cwd
        )

    return {
        (session, number): is_same_origin(cwd, decode_repository(repository, db.machine))
        for session, number, cwd, repository in rows
    }


def reconcile_session(
    db: LedgerTransaction, session: str, live_messages: Sequence[LedgerMessage]
) -> list[OrphanedReading]:
    """Replaces the stored messages with `live_messages`. Readings are renumbered by matching text."""
    messages.lock_session(db, session)
    stored_messages = messages.delete_messages(db, session)
    renumbered_readings, orphaned_readings = renumber_readings(
        list_session_readings(db, session), stored_messages, live_messages
    )
    db.execute_statement("DELETE FROM oko_readings WHERE session_key = :key", key=get_session_key(session))
    messages.insert_messages(db, live_messages)
    insert_readings(db, renumbered_readings)
    texts = {number: message.text for number, message in stored_messages.items()}
    return [
        OrphanedReading(session, reading.number, reading.kind, texts.get(reading.number, reading.title))
        for reading in orphaned_readings
        if reading.state in (ReadingState.STANDING, ReadingState.OPEN)
    ]


def list_open_tasks(db: LedgerTransaction) -> list[OpenTask]:
    rows = db.fetch_rows(
        f"""SELECT oko_sessions.session, number, {_VERIFIED_TITLE}
            FROM oko_readings JOIN oko_sessions USING (session_key)
            WHERE kind = 'order' AND state = 'open' AND machine = :machine ORDER BY said_at, number""",
        machine=db.machine,
    )
    return [OpenTask(*row) for row in rows]


def list_corrupt_titles(db: LedgerTransaction) -> list[str]:
    """Returns the session and the number of each open task whose title does not match its checksum."""
    query = f"""SELECT session, number FROM oko_readings
                WHERE kind = 'order' AND state = 'open' AND {_IS_TITLE_CORRUPT} ORDER BY 1, 2"""
    return [f"{session} {number}" for session, number in db.fetch_rows(query)]


def list_local_sessions_with_readings(db: LedgerTransaction) -> set[str]:
    rows = db.fetch_rows(
        """SELECT session FROM oko_sessions WHERE machine = :machine
           AND EXISTS (SELECT 1 FROM oko_readings WHERE session_key = oko_sessions.session_key)""",
        machine=db.machine,
    )
    return {session for (session,) in rows}
