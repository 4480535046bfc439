"""A reader and the accumulator of all that it has read. It can be serialized and resumed elsewhere."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from oko.core.entries import Entry, TranscriptSource
from oko.core.transcripts.accumulator import ActivityAccumulator
from oko.harness import get_harness
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.stores.base import Cursor

_StoredState = tuple[Cursor, msgspec.Raw, ActivityAccumulator]


class ReaderCheckpoint:
    def __init__(self, source: TranscriptSource, stored_state: bytes | None = None) -> None:
        self.source = source
        self.restore_state(stored_state)

    def restore_state(self, stored_state: bytes | None) -> None:
        """Starts from the beginning of the file if `stored_state` is missing or invalid."""
        self.reader, self.accumulator = TranscriptReader(self.source), ActivityAccumulator()
        if stored_state:
            with suppress(ValueError):
                cursor, raw_decoder, accumulator = msgspec.json.decode(stored_state, type=_StoredState)
                decoder = msgspec.json.decode(
                    raw_decoder, type=get_harness(self.source.harness).transcripts.decoder
                )
                self.reader, self.accumulator = TranscriptReader(self.source, cursor, decoder), accumulator

    def serialize_state(self) -> bytes:
        return msgspec.json.encode((self.reader.cursor, self.reader.decoder, self.accumulator))

    def read_entries(self, budget_bytes: int | None = None) -> Iterator[tuple[int, Entry]]:
        """Yields each new entry with its line's offset. Raises OSError."""
        reader = self.reader
        rewind_count = reader.rewind_count
        for offset, events in reader.read_records(budget_bytes):
            if reader.rewind_count != rewind_count:
                rewind_count, self.accumulator = reader.rewind_count, ActivityAccumulator()
            self.accumulator.apply_events(events, reader.decoder.tool_categories)
            for event in events:
                if type(event) is Entry:
                    yield offset, event
        if reader.rewind_count != rewind_count:
            self.accumulator = ActivityAccumulator()
