"""The checksum of a stored text, which is the same in Python, SQLite and PostgreSQL."""

import hashlib
lazy from sqlite3 import Connection

_CHECKSUM_BYTES = 8


def compute_checksum(data: bytes) -> bytes:
    return _compute_sha256(data)[:_CHECKSUM_BYTES]


def build_checksum_sql(bytes_expression: str) -> str:
    return f"substr(sha256({bytes_expression}), 1, {_CHECKSUM_BYTES})"


def register_sha256(db: Connection) -> None:
    """Gives SQLite the functions that PostgreSQL has built in."""
    db.create_function("convert_to", 2, lambda text, encoding: str(text).encode(encoding), deterministic=True)
    db.create_function("sha256", 1, _compute_sha256, deterministic=True)


def _compute_sha256(data: object) -> bytes:
    return hashlib.sha256(data if isinstance(data, bytes) else str(data).encode()).digest()
