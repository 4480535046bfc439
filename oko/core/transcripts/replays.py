"""Detects records that a harness appends to a transcript a second time."""

from zlib import crc32

from msgspec import Struct

DIGEST_BYTES = 8
_CHUNK_RECORDS = 256
_MAX_CHUNKS = 512


def compute_digest(identity: str) -> bytes:
    """Two CRCs, of the bytes in each order: a cryptographic hash for every record slows indexing."""
    data = identity.encode()
    return (crc32(data) << 32 | crc32(data[::-1])).to_bytes(DIGEST_BYTES)


class ReplayDetector(Struct):
    """Holds digests of the last 131,072 records. Every field is immutable, so a shallow copy is a snapshot.

    A replayed record keeps its timestamp, so only chunks whose timestamp range includes it are searched.
    """

    full_chunks: tuple[tuple[str, str, bytes], ...] = ()  # min timestamp, max timestamp, digests
    digests: bytes = b""
    min_timestamp: str = ""
    max_timestamp: str = ""
    latest_timestamp: str = ""  # across all chunks

    def add_record(self, record_id: str, timestamp: str) -> bool:
        """Returns False if a record with this `record_id` and `timestamp` was added before."""
        digest = compute_digest(record_id + timestamp)
        if timestamp > self.latest_timestamp:
            self.latest_timestamp = timestamp
        elif digest in self.digests or any(
            min_timestamp <= timestamp <= max_timestamp and digest in digests
            for min_timestamp, max_timestamp, digests in self.full_chunks
        ):
            return False
        if not self.digests:
            self.min_timestamp = self.max_timestamp = timestamp
        elif timestamp > self.max_timestamp:
            self.max_timestamp = timestamp
        elif timestamp < self.min_timestamp:
            self.min_timestamp = timestamp
        self.digests += digest
        if len(self.digests) == _CHUNK_RECORDS * DIGEST_BYTES:
            chunk = self.min_timestamp, self.max_timestamp, self.digests
            self.full_chunks, self.digests = (*self.full_chunks[1 - _MAX_CHUNKS :], chunk), b""
        return True
