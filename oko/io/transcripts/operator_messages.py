"""Extracts the operator's messages from a session, excluding text from any other sender."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

from attrs import Factory, define, frozen
from msgspec.structs import replace

from oko.core.callers import OPERATOR
from oko.core.entries import PROGRAM_SENDER, Entry, ReadError, TranscriptSource
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint, escape_at_signs
from oko.core.ledger.records import LedgerMessage
from oko.core.task_instructions import strip_instructions
from oko.core.transcripts.events import MalformedRecord, ReplayedMessage, RunModeReported, SessionMetadata
from oko.io.registers.database import get_database
from oko.io.registers.queries import SenderResolver, find_first_relevant_row, read_senders
from oko.io.system.home import Home
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.source_order import count_earlier_messages, sort_oldest_first
from oko.io.transcripts.stores import read_signature


@define
class _FileState:
    reader: TranscriptReader
    received: list[Entry] = Factory(list)
    cwd: str | None = None
    corruption: str | None = None  # the first malformed record's error
    has_records: bool = False
    replayed_numbers: set[int] = Factory(set)


class _NumberedMessage(NamedTuple):
    number: int  # within the session; `entry.number` is within its file
    entry: Entry
    cwd: str | None
    is_replayed: bool
    previous_number: int  # of the last earlier message that is not a replay


class ReceivedMessageReader:
    """Reads the messages that a session received. Each further read costs only the appended bytes."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.files: dict[TranscriptSource, _FileState] = {}
        self.has_invalidated_files = False  # the last read found a file deleted or rewritten

    def estimate_backlog_bytes(self, sources: Iterable[TranscriptSource]) -> int:
        """Estimates how many bytes `read_sources` would read."""
        total_bytes = 0
        for source in sources:
            with suppress(OSError):  # `read_sources` reports the error
                signature, file = read_signature(source), self.files.get(source)
                total_bytes += file.reader.estimate_backlog_bytes(signature) if file else signature.size
        return total_bytes

    def is_up_to_date(self, sources: Sequence[TranscriptSource]) -> bool:
        """Returns whether `read_sources` would find nothing new."""
        try:
            return self.files.keys() == set(sources) and not any(
                file.reader.estimate_backlog_bytes(read_signature(source))
                for source, file in self.files.items()
            )
        except OSError:
            return False

    def iterate_messages(self) -> Iterator[_NumberedMessage]:
        for source, file in self.files.items():
            number_offset = count_earlier_messages(
                source, (other_file.reader for other_file in self.files.values())
            )
            for entry in file.received:
                number = entry.number or 0
                is_replayed, previous_number = number in file.replayed_numbers, number - 1
                while not is_replayed and previous_number in file.replayed_numbers:
                    previous_number -= 1
                yield _NumberedMessage(
                    number_offset + number, entry, file.cwd, is_replayed, number_offset + previous_number
                )

    def list_read_errors(self) -> list[ReadError]:
        return [
            ReadError(source.path, file.corruption) for source, file in self.files.items() if file.corruption
        ]

    def clear_messages(self) -> None:
        """Afterwards it holds only the messages that a later `read_sources` finds."""
        for file in self.files.values():
            file.received = []

    def read_sources(self, sources: Sequence[TranscriptSource]) -> ReceivedMessageReader:
        """Returns `self`, so that it can run in another process."""
        if not sources:
            raise Refusal("its transcript is missing: no transcript root on this machine holds a file for it")
        previous_files = self.files
        self.files = {
            source: previous_files.get(source) or _FileState(TranscriptReader(source))
            for source in sort_oldest_first(sources)
        }
        for source, file in self.files.items():
            file = self.files[source] = _read_appended_records(file)
            if file.corruption and not file.has_records:
                raise Refusal(f"the transcript {source.path} cannot be read: {file.corruption}")
        self.has_invalidated_files = any(
            self.files.get(source) is not file for source, file in previous_files.items()
        )
        return self


def _read_appended_records(file: _FileState) -> _FileState:
    reader, is_continuation = file.reader, file.has_records
    for event in reader.read_events():
        if reader.rewind_count:
            break
        if type(event) is MalformedRecord:
            file.corruption = file.corruption or event.cause
            continue
        file.has_records = True
        if type(event) is Entry and event.number:
            file.received.append(event)
        elif type(event) is ReplayedMessage:
            file.received.append(event.entry)
            file.replayed_numbers.add(event.entry.number or 0)
        elif type(event) is RunModeReported and file.received:
            sender = PROGRAM_SENDER if event.is_headless else OPERATOR
            file.received[-1] = replace(file.received[-1], sender=sender)
        elif type(event) is RunModeReported and is_continuation:  # its message has been cleared
            return _read_appended_records(_FileState(TranscriptReader(reader.source)))
        elif type(event) is SessionMetadata:
            file.cwd = file.cwd or event.cwd
    return (
        _read_appended_records(_FileState(TranscriptReader(reader.source))) if reader.rewind_count else file
    )


@frozen
class OperatorMessages:
    messages: list[LedgerMessage]
    withheld: dict[int, str]  # the reason for each number whose text is not the operator's
    newest_ordinal: int | None  # the number of the session's newest message, if that is the operator's
    other_sender_count: int  # the count of the session's messages from other senders
    read_errors: list[ReadError]
    replayed_messages: list[
        LedgerMessage
    ]  # withheld, but a ledger written by an earlier version may hold them
    unverified_messages: list[
        LedgerMessage
    ]  # no evidence that a person typed them, unless the operator confirms it

    def select_messages(self, stored_times: Mapping[int, str | None]) -> list[LedgerMessage]:
        """Returns `messages`, plus the replayed and unverified ones in the ledger, by number and time."""
        timestamps = set(stored_times.values())
        replayed_messages = (message for message in self.replayed_messages if message.number in stored_times)
        unverified_messages = (message for message in self.unverified_messages if message.at in timestamps)
        return sorted(
            (*self.messages, *replayed_messages, *unverified_messages), key=lambda message: message.number
        )


def extract_operator_messages(
    home: Home, message_reader: ReceivedMessageReader, other_sender_count: int = 0
) -> OperatorMessages:
    """`other_sender_count` counts the cleared messages that were not the operator's.

    Raises Refusal if the registers cannot identify a message's sender.
    """
    session, numbered_messages = message_reader.session, list(message_reader.iterate_messages())
    senders, sent_texts = SenderResolver(), None
    if numbered_messages and (database := get_database(home.user_home)).exists():
        numbers = [numbered_message.number for numbered_message in numbered_messages]
        senders, sent_texts = database.read(_read_send_records, session, numbers)
    messages, replayed_messages, unverified_messages, withheld_reasons, newest_ordinal = [], [], [], {}, None
    for number, entry, cwd, is_replayed, previous_number in numbered_messages:
        # A replay must not match an unproved delivery of the same text.
        if senders.resolve_sender(number, "" if is_replayed else entry.text) != OPERATOR:
            other_sender_count, newest_ordinal = other_sender_count + 1, None
            continue
        ordinal = number - other_sender_count
        text = strip_instructions(sent_texts.strip_prefix(number, entry.text)) if sent_texts else entry.text
        message = LedgerMessage(session, ordinal, entry.at, text, cwd and cwd.replace("\0", ""))
        if is_replayed:
            withheld_reasons[ordinal] = "the harness wrote an earlier message to the transcript again"
            replayed_messages.append(message)
            continue
        newest_ordinal = ordinal
        if entry.sender == PROGRAM_SENDER:
            withheld_reasons[ordinal] = (
                "it is the prompt of a headless run, which an agent or a script may have given"
            )
        elif reason := _find_exclusion_reason(entry) or (
            sent_texts and sent_texts.find_unverified_reason(number, previous_number, entry.text)
        ):
            withheld_reasons[ordinal] = reason
        elif senders.identify_sender(number, entry) is None:
            unverified_messages.append(message)
        else:
            messages.append(message)
    return OperatorMessages(
        messages,
        withheld_reasons,
        newest_ordinal,
        other_sender_count,
        message_reader.list_read_errors(),
        replayed_messages,
        unverified_messages,
    )


def _read_send_records(
    db: Connection, session: str, numbers: Collection[int]
) -> tuple[SenderResolver, _SentTexts]:
    first_row = find_first_relevant_row(db, session, numbers)
    return read_senders(db, session, first_row), _SentTexts(db, session, first_row)


def _find_exclusion_reason(entry: Entry) -> str | None:
    if entry.copied:
        return "a fork copied it from its original session"
    if entry.at is not None and entry.timestamp is None:
        return f"its timestamp {entry.at!r:.60} is not RFC 3339"
    return None if entry.text.strip() else "its text is empty"


class _SentTexts:
    """Text from other senders that can appear in a transcript as if the operator had typed it."""

    def __init__(self, db: Connection, session: str, first_row: int) -> None:
        rows = db.execute(
            """SELECT sender, opening, text, fingerprint, coordinate, number
               FROM deliveries JOIN sends ON sends.id = send
               WHERE session = ? AND delivery != 'refused' AND stage != 'held' AND deliveries.id >= ?
                 AND (sender = ? OR stage != 'done' OR (number AND NOT submit))""",
            (session, first_row, OPERATOR),
        ).fetchall()
        operator_rows = [row for row in rows if row["sender"] == OPERATOR]
        self._operator_rows_by_number = {row["number"]: row for row in operator_rows}
        self._text_by_fingerprint = {
            row["fingerprint"]: row["text"] for row in operator_rows if row["opening"]
        }
        # A proved draft is still included: the operator may have sent the same text later.
        self._other_sender_rows = [row for row in rows if row["sender"] != OPERATOR]
        self._delivered_numbers: set[int] = set()
        if self._other_sender_rows:
            query = "SELECT number FROM deliveries WHERE session = ? AND id >= ? AND number"
            self._delivered_numbers = {number for (number,) in db.execute(query, (session, first_row))}
        launches = db.execute(
            """SELECT json_extract(record, '$.startedBy'), json_extract(record, '$.args') FROM launches
               WHERE json_extract(record, '$.startedBy') != ?
                 AND (session = ? OR ? IN (SELECT key FROM json_each(record, '$.left')))""",
            (OPERATOR, session, session),
        )
        self._launch_arguments = [
            (started_by, {*map(_strip_whitespace, argv), _strip_whitespace(" ".join(argv))})
            for started_by, argv in ((started_by, json.loads(args)) for started_by, args in launches)
        ]

    def strip_prefix(self, number: int, text: str) -> str:
        """Returns `text` without the prefix that Oko typed before it."""
        if not self._text_by_fingerprint:
            return text
        text_fingerprint, proof = compute_fingerprint(text), self._operator_rows_by_number.get(number)
        if proof and proof["fingerprint"] == text_fingerprint:
            return str(proof["text"]) if proof["opening"] else text
        return str(self._text_by_fingerprint.get(text_fingerprint, text))

    def find_unverified_reason(self, number: int, previous_number: int, text: str) -> str | None:
        if number in self._operator_rows_by_number or not (self._other_sender_rows or self._launch_arguments):
            return None
        stripped_text = _strip_whitespace(text)
        for started_by, arguments in self._launch_arguments:
            if stripped_text in arguments:
                return f"{started_by} gave it as an argument when it started this agent"
        # A draft stays in the composer across channel messages.
        while previous_number in self._delivered_numbers:
            previous_number -= 1
        for row in self._other_sender_rows:  # a draft that the operator extended, or a partial message
            sent_text = _strip_whitespace(row["opening"] + row["text"])
            is_in_range = previous_number <= row["coordinate"] < number
            if is_in_range and (sent_text in stripped_text or stripped_text in sent_text):
                return f"it contains text that {row['sender']} typed"
        return None


def _strip_whitespace(text: str) -> str:
    return escape_at_signs("".join(text.split()))  # as some CLIs record it
