"""The interface of a transcript store."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from oko.core.transcripts.events import MalformedRecord

type Record = tuple[int, int, int, bytes | MalformedRecord]  # its offset, line number, CRC-32 and content


class UnavailableStoreError(OSError):
    """A file of many transcripts cannot be read, which does not show that any of them was deleted."""


class FileSignature(NamedTuple):
    """Changes whenever the transcript does."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def from_file(cls, file: str | int) -> FileSignature:
        """`file` is a path or a descriptor. Raises OSError."""
        return cls.from_stat(os.stat(file))

    @classmethod
    def from_stat(cls, status: os.stat_result) -> FileSignature:
        # A copy can have a future mtime, which would keep the file live until then.
        return cls(status.st_ino, status.st_size, min(status.st_mtime_ns, status.st_ctime_ns))

    @property
    def modified_at(self) -> float:
        return self.modified_ns / 1e9


class TranscriptChanges(NamedTuple):
    position: object = None  # the argument for the next `list_changes`
    # By path: the transcripts that were added or changed. None if only a whole listing shows the changes.
    signatures: Mapping[str, FileSignature] | None = None


class Cursor(Struct):
    stamp: FileSignature | None = None  # the transcript's signature when it was last opened
    at_end: bool = False  # of the transcript as of `stamp`
    offset: int = 0
    line: int = 0  # the number of complete lines before the offset
    anchor: bytes = b""  # shows cheaply that the offset is still valid: in a file, the bytes just before it
    checksum: int = 0  # the CRC-32 of all bytes before the offset
    needs_verification: bool = False  # the file has grown since `checksum` was last compared with it
    is_stale: bool = False  # bytes before the offset have changed, so the next read starts again
    archive_error: str | None = None  # why decompression stopped at the offset


class TranscriptStore(ABC):
    """Presents each transcript as a sequence of JSON records at ascending offsets.

    Offsets, sizes and budgets are bytes, or estimates of bytes. Every method that reads raises OSError.
    """

    # Of two copies of a transcript in different stores, the one with the higher value is read.
    copy_priority: ClassVar[int]
    # If so, any other transcript of the same session is a copy, and not a continuation.
    holds_whole_sessions: ClassVar[bool] = False

    def list_transcripts(self, file_path: str) -> Mapping[str, FileSignature | None]:
        """Returns the paths of the transcripts in a file, with the signatures that cost no further read."""
        return {file_path: None}

    def list_changes(self, file_path: str, position: Any) -> TranscriptChanges:
        """Returns the changes to a file of many transcripts since an earlier result's `position`, if any."""
        return TranscriptChanges()

    def get_omission(self, file_path: str) -> str | None:
        """Describes the sessions that the last `list_transcripts` of `file_path` found and cannot read."""
        return None

    def read_signature(self, path: str) -> FileSignature:
        return FileSignature.from_file(path)

    def has_transcript(self, path: str) -> bool:
        return os.path.exists(path)

    @abstractmethod
    def read_records(
        self,
        path: str,
        cursor: Cursor,
        rewind: Callable[[], Cursor],
        budget_bytes: int | None = None,
        is_final: bool = False,
    ) -> Iterator[Record]:
        """Yields the records after `cursor`, and advances `cursor` past each one before it is yielded.

        If the records before `cursor` have changed, it continues with the cursor that `rewind` returns.
        `is_final` includes a last record that may be incomplete.
        """

    def read_first_records(self, path: str, max_count: int | None) -> Iterator[bytes]:
        records = islice(self.read_records(path, Cursor(), Cursor), max_count)
        return (record for *_, record in records if isinstance(record, bytes))

    @abstractmethod
    def read_records_at(self, path: str, offsets: Sequence[int]) -> Iterator[bytes]:
        """Yields the record at each of the ascending `offsets`, or empty bytes if there is none."""

    @abstractmethod
    def find_tail_cursor(self, path: str, tail_bytes: int) -> Cursor:
        """Returns a cursor at a record about `tail_bytes` before the end."""

    def is_append_only(self, path: str, cursor: Cursor, signature: FileSignature) -> bool:
        """Returns whether a read of a transcript with `signature` is expected to continue at `cursor`."""
        previous_signature = cursor.stamp or signature
        has_grown = signature.inode == previous_signature.inode and signature.size > previous_signature.size
        return (signature == previous_signature or has_grown) and not cursor.is_stale

    def verify_checksum(self, path: str, cursor: Cursor, max_backlog: float) -> bool:
        """Returns False, and marks `cursor` stale, after an edit that `read_records` would not detect."""
        return True

    def check_readable(self, path: str) -> None:
        next(self.read_records_at(path, [0]))
