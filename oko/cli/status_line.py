"""`oko status --line`: the inbox's counts for a status bar or a prompt. It starts nothing."""

import json

from oko.cli.dispatch import try_connect_service
from oko.cli.output import print_json, print_lines
from oko.cli.parser import Args
from oko.io.system.home import Home
lazy from oko.io.hosts.summaries import add_remote_counts


def print_status_line(args: Args) -> None:
    if connection := try_connect_service(args):
        try:
            counts = connection.call("inbox.count", {})["counts"]
        finally:
            connection.close()
    else:
        counts = add_remote_counts(Home.from_environment(), _read_stored_counts())
    line = format_status_line(counts, is_stale=connection is None)
    if args.json:
        print_json({"line": line, "counts": counts, "stale": connection is None})
    elif line:
        print_lines([line])


def format_status_line(counts: dict[str, int], *, is_stale: bool) -> str:
    """Has no text of an agent's, which a status bar could interpret as a format."""
    line = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return line and f"oko: {line}{' (no service)' * is_stale}"


def _read_stored_counts() -> dict[str, int]:
    try:
        with open(Home.from_environment().get_path("inbox.json"), "rb") as file:
            return {kind: int(count) for kind, count in json.load(file)["counts"].items() if kind.isalpha()}
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return {}
