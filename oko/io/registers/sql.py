"""Helpers for the registers' statements."""

import json
from collections.abc import Callable, Iterable, Mapping
from sqlite3 import Connection, Row
from typing import Any

from oko.core.ids import IdScheme

# Matches the members of one `encode_list` parameter. SQLite limits the number of parameters.
IN_LIST_SQL = "IN (SELECT value FROM json_each(?))"
# A delivery's whole text, for `decode_text`. As TEXT, one invalid byte would fail the query for every row.
MESSAGE_BYTES_SQL = "CAST(opening || text AS BLOB)"


def decode_text(data: bytes) -> str:
    return data.decode(errors="replace")


def encode_list(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def select_column(db: Connection, query: str, *values: object) -> list[Any]:
    return [value for (value,) in db.execute(query, values)]


def build_record[T](cls: Callable[..., T], row: Row | Mapping[str, Any], **converted_fields: object) -> T:
    """Each column is the field of the same name. `converted_fields` overrides columns."""
    return cls(**{**row, **converted_fields})


def build_next_id_sql(id_scheme: IdScheme) -> str:
    """An expression for the next row id. SQLite's default would reuse the ids that a restore has lost."""
    return f"(SELECT id + 1 FROM last_ids WHERE prefix = '{id_scheme.prefix}')"
