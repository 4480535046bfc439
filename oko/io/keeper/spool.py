"""The file in which the keeper stores a terminal's output while the service is stalled."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress

from oko.core.eviction import evict_oldest_items
from oko.io.system.home import open_private
from oko.io.terminal.journal import Journal

_MAX_SPOOL_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18
_TAIL_BYTES = 1 << 20
_CANCEL_SEQUENCE = b"\x18"  # ends the sequence in which the file was cut off
_TRUNCATION_POINT_PATTERN = re.compile(rb"\n|\x1b[\[\]]")
# Sequences whose effect a redraw does not restore: private modes, the title and the program's status.
_STATE_SEQUENCE = re.compile(
    rb"\x1b(\[\?[\d;]{1,32}(?=[hl])|\](?:0|2|7501);)(?:(?<=\d)[hl]|[^\x07\x1b]{0,4096}(?:\x07|\x1b\\))"
)
_MAX_STATE_SEQUENCES = 256


class Spool:
    """Keeps no descriptor open, so that a stall of many terminals cannot exhaust them."""

    def __init__(self, directory: str, slot: int) -> None:
        self._path = os.path.join(directory, f"spool-{slot}")
        self._file_offset = 0  # of this process's next read or write
        self.is_truncated = (
            False  # the file is at _MAX_SPOOL_BYTES or a write failed, so output may be dropped
        )
        self._tail_buffer = bytearray()  # the newest output since then
        self._dropped_state: dict[bytes, bytes] = {}  # the last dropped _STATE_SEQUENCE of each kind

    def append(self, output: bytes) -> None:
        self._file_offset += len(output)
        if self.is_truncated or self._file_offset > _MAX_SPOOL_BYTES or not self._write_file(output):
            self.is_truncated = True
            self._tail_buffer += output
            if len(self._tail_buffer) > 2 * _TAIL_BYTES:
                self._trim_tail()

    def flush_tail(self) -> None:
        """Call when the output ends or the service resumes, so that the screen shows the newest output."""
        if self._tail_buffer and self._write_file(
            b"".join([_CANCEL_SEQUENCE, *self._dropped_state.values(), self._tail_buffer])
        ):
            self._tail_buffer.clear()

    @property
    def has_newest_output(self) -> bool:
        return not self._tail_buffer

    def _trim_tail(self) -> None:
        truncation_offset = len(self._tail_buffer) - _TAIL_BYTES
        if truncation_match := _TRUNCATION_POINT_PATTERN.search(
            self._tail_buffer, truncation_offset, truncation_offset + _TAIL_BYTES // 2
        ):
            truncation_offset = truncation_match.start()
        for match in _STATE_SEQUENCE.finditer(bytes(self._tail_buffer[:truncation_offset])):
            self._dropped_state.pop(match[1], None)  # reinserted, to keep the order
            self._dropped_state[match[1]] = match[0]
            evict_oldest_items(_MAX_STATE_SEQUENCES, self._dropped_state)
        del self._tail_buffer[:truncation_offset]

    def _write_file(self, output: bytes) -> bool:
        try:
            with open(self._path, "ab", opener=open_private) as file:
                file.write(output)
        except OSError:
            return False
        return True

    def read_chunks(self) -> Iterator[bytes]:
        """Up to the file's size at the start, so that a faster writer cannot keep the caller reading."""
        with suppress(OSError), open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while chunk := os.pread(
                file.fileno(), min(_CHUNK_BYTES, size - self._file_offset), self._file_offset
            ):
                self._file_offset += len(chunk)
                yield chunk

    def copy_to_journal(self) -> None:
        with closing(Journal(os.path.dirname(self._path))) as journal:
            for output in self.read_chunks():
                journal.append_output(output)

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
