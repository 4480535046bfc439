"""The files of `~/.oko/usage/`. One that is missing, corrupt or of another version is a cache miss."""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress

import msgspec

from oko.core.errors import Refusal
from oko.io.index.store import SCHEMA_VERSION as DECODER_VERSION
from oko.io.system.files import replace_file
from oko.io.system.home import Home

_FORMAT_VERSION = 1  # increment when a cached type changes, or the same record yields other requests
_CHECKSUM_SEED = DECODER_VERSION << 16 | _FORMAT_VERSION
_CHECKSUM_BYTES = 4


class UsageCache:
    """Any process may use it with no lock: each file is replaced atomically."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._directory = home.get_path("usage")

    def ensure_home(self) -> None:
        """Creates `~/.oko`, for a process that is not a service."""
        with suppress(Refusal):  # the cache is optional
            self._home.ensure_directory()

    def load_entry[T](self, name: str, kind: type[T]) -> T | None:
        with suppress(OSError, ValueError), open(f"{self._directory}/{name}", "rb", buffering=0) as file:
            content = memoryview(file.read())
            if content[:_CHECKSUM_BYTES] == _compute_checksum(content[_CHECKSUM_BYTES:]):
                return msgspec.msgpack.decode(content[_CHECKSUM_BYTES:], type=kind)
        return None

    def save_entry(self, name: str, value: object) -> None:
        """Ignores a failure, such as a full disk. Never creates `~/.oko`, whose removal stops a service."""
        body = msgspec.msgpack.encode(value)
        with suppress(OSError):
            with suppress(FileExistsError):
                os.mkdir(self._directory, 0o700)
            replace_file(f"{self._directory}/{name}", _compute_checksum(body) + body, is_durable=False)

    def remove_entries(self, suffix: str, retained_names: Collection[str]) -> None:
        with suppress(OSError):
            for name in os.listdir(self._directory):
                if name.endswith(suffix) and name not in retained_names:
                    os.unlink(f"{self._directory}/{name}")


def _compute_checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body, _CHECKSUM_SEED).to_bytes(_CHECKSUM_BYTES)
