"""The tables of `oko.db`, in memory."""

import sqlite3

from oko.core.delivery.records import Recipient
from oko.io.registers.schema import MIGRATIONS
from oko.io.storage.checksums import register_sha256

RECIPIENT = Recipient(
    session="s",
    terminal="t",
    follows_successor=False,
    is_executor=False,
    opening="",
    fingerprint="f",
    coordinate=0,
)


def connect_memory_register():
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.row_factory = sqlite3.Row
    register_sha256(db)
    db.executescript(";".join(MIGRATIONS))
    return db
