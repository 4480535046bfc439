"""The client's copy of the feed's work rows, with the progress and the failures of this UI's operations."""

import os
from typing import Any, NamedTuple

type WorkRow = dict[str, Any]

WORKTREES_INFIX = "/.worktrees/"  # as in `oko.core.work.workspace`, which is slow to import


class Location(NamedTuple):
    """A path means nothing without its machine."""

    host: str | None  # None for this machine
    path: str

    def format_text(self) -> str:
        return f"{self.path} on {self.host}" if self.host else self.path

    def build_params(self) -> dict[str, str]:
        return {"cwd": self.path} | ({"host": self.host} if self.host else {})


class Failure(NamedTuple):
    operation: str  # such as "merge"
    text: str


class WorkTable:
    def __init__(self) -> None:
        self.rows: dict[str, WorkRow] = {}
        self.pending_labels: dict[str, str] = {}  # by row key, while a call is in flight
        self.failures: dict[str, Failure] = {}  # by row key, until the next operation or `done`
        self._other_attempt_keys: list[str] = []
        self.reload_count = 0  # an increment reloads the diff or the log
        self._keys: dict[tuple[str, object], str] = {}  # by a field's name and value

    def load_rows(self, rows: list[WorkRow]) -> None:
        self.rows, self._keys = {}, {}
        for row in rows:
            self.update_row(row)

    def update_row(self, event: WorkRow) -> bool:
        """Returns whether a row of the list may appear, leave or move."""
        key: str = event["key"]
        if previous := self.rows.pop(key, None):
            for entry in _list_index_entries(previous):
                if self._keys.get(entry) == key:
                    del self._keys[entry]
        if event.get("gone"):
            self.failures.pop(key, None)
            return previous is not None
        self.rows[key] = event
        self._keys |= dict.fromkeys(_list_index_entries(event), key)
        if previous is None:
            return True
        signals = ("running", "verify"), ("state", "repaired")
        if any(previous[field] != event[field] == value for field, value in signals):
            self.failures.pop(key, None)
        return _list_index_entries(previous) != _list_index_entries(event)

    def find_row(self, record: dict[str, Any]) -> WorkRow | None:
        """`record` is an agent or an inbox item. Paths are reused, so only a live agent's `cwd` counts."""
        session, worktree = record["session"] or record.get("terminal"), None
        if record.get("state", "ended") != "ended" and record["cwd"]:
            repository, infix, rest = record["cwd"].rpartition(WORKTREES_INFIX)
            worktree = Location(record.get("host"), repository + infix + rest.partition("/")[0])
        for entry in (("owner", session), ("worktree", worktree), ("id", record.get("work"))):
            if key := self._keys.get(entry):  # a None value has no entry
                return self.rows[key]
        return self.rows.get(session or "")  # the session of a worktree with no agent is its key

    def record_other_attempts(self, merged_row: WorkRow, names: list[str]) -> None:
        rows = (row for row in self.rows.values() if row["group"] == merged_row["group"])
        self._other_attempt_keys += [row["key"] for row in rows if row["name"] in names]

    def list_other_attempts(self) -> list[WorkRow]:
        """Returns the remaining attempts at the tasks that this UI merged."""
        rows = (self.rows[key] for key in dict.fromkeys(self._other_attempt_keys) if key in self.rows)
        return [row for row in rows if row["state"] != "closed" and row["merge"] is None]

    def get_failure_text(self, row: WorkRow) -> str | None:
        return failure.text if (failure := self.failures.get(row["key"])) else row["failure"]


def get_work_repository(row: WorkRow) -> Location:
    """`row` must have a worktree."""
    return Location(row.get("host"), os.path.dirname(os.path.dirname(row["worktree"])))


def has_workspace(row: WorkRow) -> bool:
    return bool(row["key"] != row["id"])


def _list_index_entries(row: WorkRow) -> list[tuple[str, object]]:
    entries = [("id", row["id"])]
    if row["worktree"]:
        entries += ("owner", row["owner"]), ("worktree", Location(row.get("host"), row["worktree"]))
    return [(field, value) for field, value in entries if value]
