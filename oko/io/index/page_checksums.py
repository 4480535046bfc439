"""A checksum for each page of the index's main file, since SQLite reads overwritten content without an error.

Only a checkpoint writes that file, and it writes only pages that are in the write-ahead log. So Oko runs
every checkpoint itself: it verifies those pages, lets SQLite replace them, and records their new checksums.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from oko.io.system.files import replace_file

PAGE_BYTES = 16384
FILE_SUFFIX = "-checksums"
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24  # the first 4 are the page's number, from 1
_VERIFICATION_INTERVAL_SECONDS = 3600.0  # for a fault that leaves the file's signature unchanged


class _Header(msgspec.Struct):
    signature: tuple[int, int, int] | None  # the main file's inode, size and mtime after the last checkpoint
    verified_at: float


class _Record(_Header):
    checksums: list[int | None]  # by page index; None while a checkpoint may write that page


class PageChecksums:
    """Each method but `is_verification_due` needs the index's lock, and raises DatabaseError on corruption.

    Closing the main file drops this process's POSIX locks on it. They only prevent another connection's
    checkpoint on close, which `IndexStore` disables.
    """

    def __init__(self, database_path: str) -> None:
        self._database_path = database_path
        self._path = database_path + FILE_SUFFIX

    def create_record(self) -> None:
        self._save_record(_Record(None, time.time(), []))

    def is_verification_due(self) -> bool:
        try:
            header = self._load_record(_Header)
        except sqlite3.DatabaseError:
            return True
        is_recent = abs(time.time() - header.verified_at) < _VERIFICATION_INTERVAL_SECONDS
        return not is_recent or header.signature != self._read_signature()

    def verify_file(self) -> None:
        record = self._load_record(_Record)
        self._verify_pages(record, range(len(record.checksums)))
        record.signature, record.verified_at = self._read_signature(), time.time()
        with suppress(OSError):  # on a full disk, the next search verifies again
            self._save_record(record)

    def checkpoint_log(self, database: sqlite3.Connection) -> bool:
        """Moves the write-ahead log into the main file. Returns False if a reader blocks that."""
        record, logged_pages = self._load_record(_Record), self._list_logged_pages()
        checksums = record.checksums
        is_unchanged = record.signature == self._read_signature()
        self._verify_pages(record, logged_pages if is_unchanged else range(len(checksums)))
        for page in logged_pages:
            if page < len(checksums):
                checksums[page] = None
        self._save_record(record)  # so that a kill during the checkpoint is not taken for corruption
        (is_busy, _, _) = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        record.signature = self._read_signature()
        page_count = record.signature[1] // PAGE_BYTES
        checksums[page_count:] = [None] * (page_count - len(checksums))
        written_pages = [page for page, checksum in enumerate(checksums) if checksum is None]
        for page, checksum in self._compute_checksums(written_pages):
            checksums[page] = checksum
        self._save_record(record)
        return not is_busy

    def _verify_pages(self, record: _Record, page_numbers: Iterable[int]) -> None:
        checksums = record.checksums
        recorded_pages = (
            page for page in page_numbers if page < len(checksums) and checksums[page] is not None
        )
        for page, checksum in self._compute_checksums(recorded_pages):
            if checksum != checksums[page]:
                raise sqlite3.DatabaseError(f"page {page + 1} does not match its checksum")

    def _compute_checksums(self, page_numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
        with open(self._database_path, "rb", buffering=0) as file:
            for page in page_numbers:
                yield page, zlib.crc32(os.pread(file.fileno(), PAGE_BYTES, page * PAGE_BYTES))

    def _list_logged_pages(self) -> list[int]:
        """May include the pages of uncommitted or obsolete frames."""
        with open(f"{self._database_path}-wal", "rb", buffering=0) as file:
            log_bytes = os.fstat(file.fileno()).st_size
            frame_offsets = range(_WAL_HEADER_BYTES, log_bytes, _FRAME_HEADER_BYTES + PAGE_BYTES)
            numbers = {int.from_bytes(os.pread(file.fileno(), 4, offset)) for offset in frame_offsets}
        return sorted(number - 1 for number in numbers if number)

    def _read_signature(self) -> tuple[int, int, int]:
        status = os.stat(self._database_path)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _load_record[T](self, record_type: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(Path(self._path).read_bytes(), type=record_type)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise sqlite3.DatabaseError(f"its checksums cannot be read: {error}") from error

    def _save_record(self, record: _Record) -> None:
        replace_file(self._path, msgspec.msgpack.encode(record), is_durable=False)
