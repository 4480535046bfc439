"""Reads the hosts' files with no service, for completion and the status line. The thin CLI imports this."""

import json
import os
from contextlib import suppress
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.io.system.home import Home

HOSTS_FILENAME = "hosts.json"

_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def get_rows_filename(host: str) -> str:
    return f"hosts/{host}.json"


def has_hosts_file(home: Home) -> bool:
    """Also true for one that was deleted, which the service reports."""
    return any(os.path.lexists(home.get_path(*names, HOSTS_FILENAME)) for names in ((), ("created",)))


def read_host_names(home: Home) -> list[str]:
    with suppress(*_READ_ERRORS), open(home.get_path(HOSTS_FILENAME), "rb") as file:
        return [str(host["name"]) for host in json.load(file)["hosts"]]
    return []


def read_remote_names(home: Home, *, include_ended: bool, include_worktrees: bool) -> list[str]:
    names: set[str] = set()
    for rows in _iter_stored_rows(home):
        with suppress(*_READ_ERRORS):
            agents = (row["agent"] for row in rows["agents"])
            names.update(agent["name"] for agent in agents if include_ended or agent["state"] != "ended")
            names.update(row["name"] for row in rows["work"] if include_worktrees and row["worktree"])
    return [name for name in names if isinstance(name, str)]


def add_remote_counts(home: Home, local_counts: dict[str, int]) -> dict[str, int]:
    counts = dict(local_counts)
    for rows in _iter_stored_rows(home):
        with suppress(*_READ_ERRORS):
            for kind in filter(str.isalpha, rows["counts"]):
                counts[kind] = counts.get(kind, 0) + int(rows["counts"][kind])
    return counts


def _iter_stored_rows(home: Home) -> Iterator[Any]:
    for host in read_host_names(home):
        with suppress(*_READ_ERRORS), open(home.get_path(get_rows_filename(host)), "rb") as file:
            yield json.load(file)
