"""A file with one JSON object on each line. The cost of an append is proportional to its size."""

import codecs
import math
import os
import stat
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO

from oko.core.limits import MAX_TRANSCRIPT_LINE_BYTES
from oko.core.transcripts.events import MalformedRecord
from oko.harness.decoding import has_too_many_values
from oko.harness.transcripts import is_compressed
from oko.io.transcripts.archives import InvalidArchiveError, open_archive
from oko.io.transcripts.line_recovery import recover_records
from oko.io.transcripts.stores.base import Cursor, FileSignature, Record, TranscriptStore

_ANCHOR_BYTES = 128
_BUFFER_BYTES = 256 * 2**10


def open_transcript(path: str, buffering: int = 8192) -> BinaryIO:
    """Raises OSError if `path` is not a regular file: opening a pipe must not hang.

    A compressed file is decompressed, and its offsets count decompressed bytes.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("not a regular file")
    if is_compressed(path):
        return open_archive(open(descriptor, "rb"), path, buffering)
    return open(descriptor, "rb", buffering=buffering)


class JsonlStore(TranscriptStore):
    copy_priority = 2

    def read_records(
        self,
        path: str,
        cursor: Cursor,
        rewind: Callable[[], Cursor],
        budget_bytes: int | None = None,
        is_final: bool = False,
    ) -> Iterator[Record]:
        if is_compressed(path):
            if cursor.stamp == FileSignature.from_file(path):
                if cursor.archive_error:
                    raise InvalidArchiveError(cursor.archive_error)
                if cursor.at_end:
                    return
            # Each read decompresses up to the offset first. A growing budget keeps the total cost linear.
            budget_bytes, is_final = budget_bytes and max(budget_bytes, cursor.offset // 4), True
        buffer_bytes = _BUFFER_BYTES if budget_bytes is None or budget_bytes > _BUFFER_BYTES else 8192
        try:
            with open_transcript(path, buffer_bytes) as file:
                cursor = self._seek_to_cursor(path, file, cursor, rewind)
                stop_offset = cursor.offset + budget_bytes if budget_bytes is not None else math.inf
                while (start := cursor.offset) < stop_offset:
                    line = file.readline(MAX_TRANSCRIPT_LINE_BYTES)
                    has_newline, line_number = line.endswith(b"\n"), cursor.line + 1
                    if not start and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                        raise OSError("it is saved as UTF-16; save it as UTF-8")
                    if not has_newline:
                        if len(line) == MAX_TRANSCRIPT_LINE_BYTES:
                            yield start, line_number, 0, _skip_long_line(file, cursor, line)
                            continue
                        if not (line and (is_final or _is_complete_record(line))):
                            cursor.at_end = True
                            return
                    line_bytes, checksum = len(line), zlib.crc32(line)
                    cursor.offset += line_bytes
                    cursor.line += has_newline
                    cursor.checksum = zlib.crc32_combine(cursor.checksum, checksum, line_bytes)
                    anchor = line if line_bytes > _ANCHOR_BYTES else cursor.anchor + line
                    cursor.anchor = anchor[-_ANCHOR_BYTES:]
                    yield start, line_number, checksum, line
        except InvalidArchiveError as error:
            cursor.archive_error = str(error)
            raise

    def _seek_to_cursor(
        self, path: str, file: BinaryIO, cursor: Cursor, rewind: Callable[[], Cursor]
    ) -> Cursor:
        signature = FileSignature.from_file(file.fileno())
        if cursor.offset and not (
            self.is_append_only(path, cursor, signature) and _matches_anchor(file, cursor)
        ):
            cursor = rewind()
            file.seek(0)
        elif cursor.offset and signature != cursor.stamp:
            cursor.needs_verification = True
        cursor.stamp, cursor.at_end, cursor.archive_error = signature, False, None
        return cursor

    def read_first_records(self, path: str, max_count: int | None) -> Iterator[bytes]:
        with open_transcript(path) as file:  # with a small buffer: a listing reads the head of every file
            yield from islice(iter(lambda: file.readline(MAX_TRANSCRIPT_LINE_BYTES), b""), max_count)

    def read_records_at(self, path: str, offsets: Sequence[int]) -> Iterator[bytes]:
        with open_transcript(path) as file:
            for offset in offsets:
                file.seek(offset)
                yield file.readline(MAX_TRANSCRIPT_LINE_BYTES)

    def find_tail_cursor(self, path: str, tail_bytes: int) -> Cursor:
        with open_transcript(path) as file:
            if file.seek(max(file.seek(0, os.SEEK_END) - tail_bytes, 0)):
                file.readline(tail_bytes)
            return Cursor(offset=file.tell())

    def is_append_only(self, path: str, cursor: Cursor, signature: FileSignature) -> bool:
        is_changed_archive = is_compressed(path) and cursor.stamp not in (None, signature)
        return not is_changed_archive and super().is_append_only(path, cursor, signature)

    def verify_checksum(self, path: str, cursor: Cursor, max_backlog: float) -> bool:
        if not cursor.offset or is_compressed(path):
            return True
        with open_transcript(path) as file:
            signature = FileSignature.from_file(file.fileno())
            is_verified = signature == cursor.stamp and not cursor.needs_verification
            if is_verified or not self.is_append_only(path, cursor, signature):
                return True
            if signature.size - cursor.offset > max_backlog:
                return True
            checksum, remaining_bytes = 0, cursor.offset
            while block := file.read(min(remaining_bytes, _BUFFER_BYTES)):
                checksum, remaining_bytes = zlib.crc32(block, checksum), remaining_bytes - len(block)
        cursor.stamp, cursor.at_end, cursor.needs_verification = signature, False, False
        cursor.is_stale = checksum != cursor.checksum
        return not cursor.is_stale

    def check_readable(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.read(descriptor, 1)
        finally:
            os.close(descriptor)


def _matches_anchor(file: BinaryIO, cursor: Cursor) -> bool:
    """On a match, leaves `file` at the cursor's offset."""
    file.seek(cursor.offset - len(cursor.anchor))
    return file.read(len(cursor.anchor)) == cursor.anchor


def _skip_long_line(file: BinaryIO, cursor: Cursor, first_chunk: bytes) -> MalformedRecord:
    checksum = zlib.crc32(first_chunk, cursor.checksum)
    while (chunk := file.readline(_BUFFER_BYTES)) and not chunk.endswith(b"\n"):
        checksum = zlib.crc32(chunk, checksum)
    cursor.checksum = zlib.crc32(chunk, checksum)
    cursor.offset, cursor.line, cursor.anchor = file.tell(), cursor.line + 1, chunk[-_ANCHOR_BYTES:]
    return MalformedRecord(f"line {cursor.line} is longer than {MAX_TRANSCRIPT_LINE_BYTES >> 20} MiB")


def _is_complete_record(line: bytes) -> bool:
    return line[-64:].rstrip().endswith(b"}") and not has_too_many_values(line) and all(recover_records(line))
