"""Copies the local ledger into the shared one. It only inserts, so it is idempotent."""

from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.ledger.records import LedgerMessage, Reading, describe_mismatch
from oko.core.ledger.reports import CopyResult
from oko.io.ledger import messages, readings
from oko.io.ledger.database import Ledger, LedgerTransaction
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.ledger.origins import Origins, insert_origins, read_origins
from oko.io.system.environment import DATABASE_URL_VARIABLE


def copy_ledger(shared_ledger: Ledger) -> CopyResult:
    """Copies each session in one transaction. A failed session does not block the others."""
    if not shared_ledger.address:
        raise Refusal(
            f"no shared ledger is set to copy into; name one in {DATABASE_URL_VARIABLE}, or as "
            f"databaseUrl in {shared_ledger.home.get_path('config.toml')}"
        )
    if not (local_ledger := Ledger(shared_ledger.home, None)).exists():
        raise Refusal(f"there is no local ledger to copy: {local_ledger} does not exist")
    result = CopyResult(str(local_ledger), str(shared_ledger))
    for (session,) in local_ledger.read(LedgerTransaction.fetch_rows, "SELECT session FROM oko_sessions"):
        try:
            session_contents = local_ledger.read(_read_session, session)
            new_messages, new_readings = shared_ledger.write(_write_session, session, *session_contents)
        except LedgerUnavailableError:
            raise
        except Refusal as refusal:
            result.failed.append(ReadError(session, str(refusal)))
        else:
            result.sessions += 1
            result.messages += new_messages
            result.readings += new_readings
    return result


def _read_session(db: LedgerTransaction, session: str) -> tuple[list[LedgerMessage], list[Reading], Origins]:
    return *readings.read_reconciled_session(db, session), read_origins(db, session)


def _write_session(
    db: LedgerTransaction,
    session: str,
    local_messages: list[LedgerMessage],
    local_readings: list[Reading],
    origins: Origins,
) -> tuple[int, int]:
    messages.lock_session(db, session)
    messages_by_number = {message.number: message for message in local_messages}
    for message in messages.read_stored_messages(db, session):
        local_message = messages_by_number.get(message.number)
        if local_message and describe_mismatch(message.number, message.at, local_message, message.text):
            raise Refusal(
                f"the shared ledger holds another message {message.number}, from {message.at or 'no time'}"
            )
    insert_origins(db, session, origins)
    return messages.insert_messages(db, local_messages), readings.insert_readings(db, local_readings)
