"""Review each supervisor's record."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.output import format_read_errors


@renders("reflection report")
def format_report(reply: Any) -> Iterator[str]:
    yield f"Since {reply['since']}" + ("" if reply["supervisors"] else ", no session has been a supervisor.")
    for record in reply["supervisors"]:
        label = f"{record['name']} ({record['supervisor']})" if record["name"] else record["supervisor"]
        yield f"\n{label}"
        yield f"  executors: {len(record['executors'])}"
        yield from _format_record(record)
    if any((unattributed_record := reply["unattributed"]).values()):
        yield "\nUnder no supervisor"
        yield from _format_record(unattributed_record)
    yield from format_read_errors(reply["unread"])


def _format_record(record: Any) -> Iterator[str]:
    yield f"  commits: {record['commits']}" + (
        f", and {own_commits} of its own" if (own_commits := record["ownCommits"]) else ""
    )
    states = ", ".join(
        f"{record[state]} {state}" for state in ("acted", "ignored", "pending", "retracted") if record[state]
    )
    yield f"  instructions: {record['instructions']}" + (f" ({states})" if states else "")
    if record["actedRate"] is not None:
        yield f"  acted rate: {record['actedRate']:.0%} of those judged"
    yield f"  signs: {_format_sign_counts(record['signs']) or 'none'}"
    if record["ownSigns"]:
        yield f"  its own signs: {_format_sign_counts(record['ownSigns'])}"


def _format_sign_counts(signs: Any) -> str:
    return ", ".join(f"{sign} ({count})" for sign, count in signs.items())
