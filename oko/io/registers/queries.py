"""Register queries for transcript readers, with or without a running service."""

import math
from bisect import bisect, insort
from collections.abc import Collection, Sequence
from sqlite3 import Connection, Row

from msgspec.structs import replace

from oko.core.callers import OPERATOR
from oko.core.entries import Entry
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint
from oko.core.ids import DELIVERY_IDS
from oko.io.registers.database import get_database
from oko.io.system.home import Home
lazy from oko.core.delivery.state import PendingProof, find_proof
lazy from oko.core.program_summary import COMMAND_HARNESS
lazy from oko.core.transcripts.activity import ReceivedMessage

_EXTRA_ROW_COUNT = 16  # allows for held or refused deliveries among the newest rows


class SenderResolver:
    """Resolves one session's message senders. `terminal_runs` are its intervals in a broker terminal."""

    def __init__(
        self, deliveries: Sequence[Row] = (), terminal_runs: Sequence[tuple[float, float]] = ()
    ) -> None:
        self._terminal_runs = terminal_runs
        self._sender_by_number: dict[int, str] = {
            row["number"]: row["sender"] for row in deliveries if row["number"]
        }
        self._unproved_senders: dict[PendingProof, str] = {
            PendingProof(DELIVERY_IDS.format_id(row), fingerprint, coordinate): sender
            for row, number, coordinate, fingerprint, sender in deliveries
            if not number
        }
        self._non_operator_numbers = sorted(
            number for number, sender in self._sender_by_number.items() if sender != OPERATOR
        )

    def resolve_sender(self, number: int, text: str) -> str:
        """Returns the sender of the `user` entry with `number` and `text`. Call it in file order."""
        if number not in self._sender_by_number and self._unproved_senders:
            received_messages = [ReceivedMessage(number, 0.0, compute_fingerprint(text))]
            for pending_proof in reversed(self._unproved_senders):
                if find_proof(pending_proof, received_messages) is not None:
                    self._sender_by_number[number] = sender = self._unproved_senders.pop(pending_proof)
                    if sender != OPERATOR:
                        insort(self._non_operator_numbers, number)
                    break
        return self._sender_by_number.get(number, OPERATOR)

    def identify_sender(self, number: int, entry: Entry) -> str | None:
        """Like `resolve_sender`, but a message not typed by Oko needs evidence to be the operator's."""
        sender = self.resolve_sender(number, entry.text)
        if number in self._sender_by_number:
            return sender
        timestamp = entry.timestamp or -math.inf
        was_in_terminal = any(start <= timestamp <= end for start, end in self._terminal_runs)
        return entry.sender or (OPERATOR if was_in_terminal else None)

    def attribute_entry(self, entry: Entry) -> Entry:
        """Returns the numbered `entry` with its sender, and its ordinal unless Oko or a session sent it."""
        number = entry.number or 0
        is_counted = self.resolve_sender(number, entry.text) == OPERATOR
        ordinal = number - bisect(self._non_operator_numbers, number) if is_counted else None
        return replace(entry, sender=self.identify_sender(number, entry), ordinal=ordinal)


def load_sender_resolver(home: Home, session: str) -> SenderResolver:
    """Raises Refusal if the registers are corrupt. Call it again after the transcript grows."""
    database = get_database(home.user_home)
    return database.read_any_format(read_senders, session) if database.exists() else SenderResolver()


def read_senders(db: Connection, session: str, first_row: int = 0) -> SenderResolver:
    run_rows = db.execute(
        """SELECT started_at, ended_at FROM launches WHERE session = :session
           UNION ALL SELECT started_at, left_session.value
           FROM launches, json_each(record, '$.left') AS left_session
           WHERE instr(record, :session) AND left_session.key = :session""",
        {"session": session},
    )
    deliveries = db.execute(
        """SELECT deliveries.id, number, coordinate, fingerprint, sender
           FROM deliveries JOIN sends ON sends.id = send
           WHERE session = ? AND delivery != 'refused' AND stage != 'held' AND deliveries.id >= ?
           ORDER BY deliveries.id""",
        (session, first_row),
    )
    return SenderResolver(deliveries.fetchall(), [(start, end or math.inf) for start, end in run_rows])


def read_unprefixed_texts(home: Home, keys: Collection[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Maps each (session, fingerprint) of a message that Oko sent to the start of the sender's own text.

    A register that cannot be read gives no texts; its other readers report the error.
    """
    query = """SELECT substr(text, 1, 1000) FROM deliveries JOIN sends ON sends.id = send
               WHERE (session = ? OR session IS NULL) AND fingerprint = ? LIMIT 1"""

    def read_texts(db: Connection) -> dict[tuple[str, str], str]:
        return {key: row[0] for key in keys if (row := db.execute(query, key).fetchone())}

    database = get_database(home.user_home)
    try:
        return database.read(read_texts) if database.exists() else {}
    except Refusal:
        return {}


def find_launched_sessions(home: Home, name_or_id: str) -> tuple[str | None, list[str]]:
    """Returns the session of the last terminal with `name_or_id`, and the sessions that match by prefix."""
    database = get_database(home.user_home)
    return (
        database.read_any_format(_select_launched_sessions, name_or_id) if database.exists() else (None, [])
    )


def is_plain_program(home: Home, name_or_id: str) -> bool:
    """Whether the last terminal with `name_or_id` ran a plain program."""
    database = get_database(home.user_home)
    return database.exists() and database.read_any_format(_select_harness, name_or_id) == [COMMAND_HARNESS]


def _select_harness(db: Connection, name_or_id: str) -> list[str]:
    query = """SELECT json_extract(record, '$.harness') FROM launches
               WHERE (id = ?1 OR name = ?1) AND json_valid(record) ORDER BY rowid DESC LIMIT 1"""
    return [harness for (harness,) in db.execute(query, (name_or_id.encode(errors="replace").decode(),))]


def find_first_relevant_row(db: Connection, session: str, numbers: Collection[int]) -> int:
    """Returns the first delivery row relevant to `numbers`; 0 unless Oko recently typed them all."""
    newest_rows = db.execute(
        "SELECT number, id FROM deliveries WHERE session = ? ORDER BY id DESC LIMIT ?",
        (session, len(numbers) + _EXTRA_ROW_COUNT),
    )
    proofs = dict(newest_rows.fetchall())
    return min((proofs.get(number, 0) for number in numbers), default=0)


def _select_launched_sessions(db: Connection, name_or_id: str) -> tuple[str | None, list[str]]:
    rows = db.execute(
        """SELECT session, lower(:key) IN (id, lower(name), lower(session)) AS whole, max(started_at) AS at
           FROM launches
           WHERE session IS NOT NULL
             AND 1 IN (instr(id, lower(:key)), instr(lower(name), lower(:key)), session = :key)
           GROUP BY name, whole ORDER BY at DESC""",
        {"key": name_or_id.encode(errors="replace").decode()},
    ).fetchall()
    return next((row["session"] for row in rows if row["whole"]), None), [row["session"] for row in rows]
