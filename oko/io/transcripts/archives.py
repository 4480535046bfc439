"""Opens a compressed transcript as a stream of its decompressed bytes."""

import io
import os
import zlib
from collections.abc import Buffer
from typing import BinaryIO
lazy from compression.zstd import ZstdError, ZstdFile
lazy from gzip import BadGzipFile, GzipFile

from oko.core.limits import MAX_DECOMPRESSED_BYTES

ESTIMATED_COMPRESSION_RATIO = 8
_SKIP_BYTES = 1 << 20


class InvalidArchiveError(OSError):
    """The archive is corrupt or too large, so reading it again gives the same error."""


def open_archive(file: BinaryIO, path: str, buffer_size: int) -> BinaryIO:
    """Takes ownership of `file`. The suffix of `path` selects gzip or Zstandard."""
    try:
        return io.BufferedReader(_DecompressedFile(file, is_gzip=path.endswith(".gz")), buffer_size)
    except ImportError as error:  # Python builds these modules only where their C libraries exist
        raise OSError(f"this Python cannot decompress it: {error}") from error


class _DecompressedFile(io.RawIOBase):
    """A seek costs the decompression of all bytes up to its target."""

    def __init__(self, file: BinaryIO, *, is_gzip: bool) -> None:
        self._file = file
        self._position = 0
        self._stream: io.BufferedIOBase
        self._error_types: tuple[type[Exception], ...]
        if is_gzip:
            self._stream, self._error_types = GzipFile(fileobj=file), (BadGzipFile, zlib.error, EOFError)
        else:
            self._stream, self._error_types = ZstdFile(file), (ZstdError, EOFError)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self._decompress_chunk(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            while self._decompress_chunk(_SKIP_BYTES):
                pass
        target = offset if whence == os.SEEK_SET else self._position + offset
        if target < self._position:
            self._position = self._stream.seek(0)
        while self._position < target and self._decompress_chunk(min(target - self._position, _SKIP_BYTES)):
            pass
        return self._position

    def _decompress_chunk(self, max_size: int) -> bytes:
        try:
            data = self._stream.read1(max_size)
        except self._error_types as error:
            raise InvalidArchiveError(f"its compressed data is corrupt: {error}") from error
        self._position += len(data)
        if self._position > MAX_DECOMPRESSED_BYTES:
            raise InvalidArchiveError(f"it decompresses to more than {MAX_DECOMPRESSED_BYTES >> 20} MiB")
        return data
