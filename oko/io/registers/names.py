"""Reads the agents' names for shell completion. The thin CLI imports this."""

import _sqlite3  # `sqlite3`, which wraps it, also imports `datetime` and `collections.abc`
import os

from oko.core.errors import Refusal
from oko.io.system.home import Home

_MAX_ENDED_LAUNCHES = 200
_BUSY_TIMEOUT_SECONDS = 0.2


def read_agent_names(home: Home, *, include_ended: bool) -> list[str]:
    query = """SELECT name FROM launches WHERE ended_at IS NULL
               UNION SELECT * FROM (SELECT name FROM launches ORDER BY ended_at DESC LIMIT ?) ORDER BY 1"""
    return _read_names(home, query, _MAX_ENDED_LAUNCHES if include_ended else 0)


def read_worktree_names(home: Home) -> list[str]:
    """Also those with no running agent."""
    query = """SELECT DISTINCT json_extract(record, '$.name') FROM workspaces
               WHERE removed_at IS NULL AND json_extract(record, '$.worktree') IS NOT NULL ORDER BY 1"""
    has_table = _read_names(home, "SELECT name FROM sqlite_master WHERE name = 'workspaces'")
    return _read_names(home, query) if has_table else []  # an older store is not migrated yet


def _read_names(home: Home, query: str, *values: int) -> list[str]:
    """Reads `oko.db` and not the service, so that a stopped or frozen service cannot block a shell."""
    if not os.path.exists(path := home.get_path("oko.db")):
        return []
    escaped_path = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    try:
        db = _sqlite3.connect(f"file:{escaped_path}?mode=ro", timeout=_BUSY_TIMEOUT_SECONDS, uri=True)
        try:
            return [name for (name,) in db.execute(query, values)]
        finally:
            db.close()
    except _sqlite3.Error as error:
        raise Refusal(f"the agents' names cannot be read from {path}: {error}") from error
