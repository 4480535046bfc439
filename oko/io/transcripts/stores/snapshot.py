"""The records of data that is updated in place, so that any of them can change."""

import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oko.io.transcripts.stores.base import Cursor, Record


class Snapshot(NamedTuple):
    records: Sequence[bytes]
    offsets: Sequence[int]  # of each record, and then of the end

    def matches_cursor(self, cursor: Cursor) -> bool:
        """Returns whether the records before `cursor` are those that were read."""
        checksum = 0
        for record in self.records[: cursor.line]:
            checksum = zlib.crc32(record, checksum)
        return cursor.line <= len(self.records) and checksum == cursor.checksum

    def read_records(self, cursor: Cursor, stop_offset: float) -> Iterator[Record]:
        while cursor.line < len(self.records) and cursor.offset < stop_offset:
            record, offset = self.records[cursor.line], self.offsets[cursor.line]
            checksum = zlib.crc32(record)
            cursor.line += 1
            cursor.offset = self.offsets[cursor.line]
            cursor.checksum = zlib.crc32_combine(cursor.checksum, checksum, len(record))
            yield offset, cursor.line, checksum, record

    def get_record(self, offset: int) -> bytes:
        index = bisect_left(self.offsets, offset)
        return self.records[index] if index < len(self.records) and self.offsets[index] == offset else b""

    def create_cursor(self, min_offset: int) -> Cursor:
        """Returns a cursor at the first record from `min_offset` on."""
        cursor = Cursor()
        for _ in self.read_records(cursor, min_offset):
            pass
        return cursor
