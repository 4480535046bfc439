"""Reads and decodes one transcript incrementally, whichever store holds it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from oko.core.entries import TranscriptSource
from oko.core.errors import Refusal
from oko.core.limits import MAX_ARGUMENT_DEPTH, MAX_RECORD_VALUES
from oko.core.transcripts.events import MalformedRecord, TranscriptEvent
from oko.harness import get_harness
from oko.harness.decoding import Decoder, has_too_many_values
from oko.io.transcripts.line_recovery import recover_records
from oko.io.transcripts.stores import get_store
from oko.io.transcripts.stores.base import Cursor, FileSignature, TranscriptStore

type _Records = Iterator[tuple[int, list[TranscriptEvent]]]  # each line's offset and events


def describe_os_error(error: OSError) -> str:
    return error.strerror or str(error)


@contextmanager
def translate_read_errors(source: TranscriptSource) -> Iterator[None]:
    """Converts OSError to Refusal, for a caller that requires this file."""
    try:
        yield
    except OSError as error:
        raise Refusal(f"the transcript {source.path} cannot be read: {describe_os_error(error)}") from error


class TranscriptReader:
    def __init__(
        self, source: TranscriptSource, cursor: Cursor | None = None, decoder: Decoder | None = None
    ) -> None:
        self.source = source
        self.cursor = cursor or Cursor()
        self.decoder = decoder or self._create_decoder()
        self.line_number = 0  # the number of the last line read
        self.line_checksum = 0  # the CRC-32 of that line
        self.rewind_count = 0  # how often a rewrite was detected and reading restarted
        self._max_offset = 0  # the offset that was reached before a rewind

    def _create_decoder(self) -> Decoder:
        return get_harness(self.source.harness).transcripts.decoder(self.source.session, self.source.agent)

    @property
    def store(self) -> TranscriptStore:
        return get_store(self.source.harness, self.source.path)

    @property
    def numbered(self) -> int:
        return self.decoder.numbered

    def estimate_backlog_bytes(self, signature: FileSignature) -> int:
        """Estimates how many bytes `read_records` would read from a file with `signature`."""
        cursor = self.cursor
        if cursor.at_end and cursor.stamp == signature and not cursor.is_stale:
            return 0
        is_append_only = self.store.is_append_only(self.source.path, cursor, signature)
        return max(signature.size - (cursor.offset if is_append_only else 0), 1)

    def may_repeat(self, offset: int, previous_rewind_count: int) -> bool:
        """Returns whether the line at `offset` may have been read already. A rewrite is not atomic."""
        return self.rewind_count != previous_rewind_count or offset < self._max_offset

    def verify_checksum(self, max_backlog: float = math.inf) -> bool:
        """Returns False if an append hides an edit of bytes read earlier; the next read then starts again.

        It reads all those bytes, unless the file is unchanged or more than `max_backlog` bytes are unread.
        Raises OSError.
        """
        return self.store.verify_checksum(self.source.path, self.cursor, max_backlog)

    def read_records(self, budget_bytes: int | None = None, *, is_final: bool = False) -> _Records:
        """Yields the new lines, until `budget_bytes` are read. Raises OSError.

        A last line with no newline is deferred unless it is a complete record or `is_final` is set.
        """
        records = self.store.read_records(self.source.path, self.cursor, self._rewind, budget_bytes, is_final)
        for offset, line_number, checksum, line in records:
            self.line_number, self.line_checksum = line_number, checksum
            if isinstance(line, MalformedRecord):
                yield offset, [line]
            elif events := decode_line(self.decoder, line, line_number):
                yield offset, events

    def read_events(self, budget_bytes: int | None = None) -> Iterator[TranscriptEvent]:
        """Yields the events of `read_records` as one stream. Raises Refusal."""
        with translate_read_errors(self.source):
            for _, events in self.read_records(budget_bytes):
                yield from events

    def _rewind(self) -> Cursor:
        self._max_offset = max(self._max_offset, self.cursor.offset)
        self.cursor, self.decoder = Cursor(), self._create_decoder()
        self.rewind_count += 1
        return self.cursor


def decode_line(decoder: Decoder, line: bytes, line_number: int) -> list[TranscriptEvent]:
    if len(line) > MAX_RECORD_VALUES and has_too_many_values(line):  # the first test only saves a call
        return [MalformedRecord(f"line {line_number} holds more than {MAX_RECORD_VALUES:,} values")]
    events: list[TranscriptEvent] = []
    try:
        decoder.decode_line(line, events)
    except msgspec.DecodeError, UnicodeDecodeError:
        for record in recover_records(line):
            try:
                if record is None:
                    raise ValueError("it is not a complete JSON object")
                decoder.decode_line(record, events)
            except Exception as error:
                events.append(_build_malformed_record(line_number, error))
    except Exception as error:
        events.append(_build_malformed_record(line_number, error))
    return events


def _build_malformed_record(line_number: int, error: Exception) -> MalformedRecord:
    """Even a decoder bug loses only that line, and not the index of every other file."""
    if isinstance(error, RecursionError):
        return MalformedRecord(f"line {line_number} nests deeper than {MAX_ARGUMENT_DEPTH} levels")
    if isinstance(error, ValueError):
        return MalformedRecord(f"line {line_number} is not a record: {error}")
    return MalformedRecord(f"line {line_number} crashed its decoder: {error!r:.200}")
