"""Show tokens, their estimated cost, and the usage limits."""

import os
import time
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation, is_service_running
from oko.cli.ledger import get_root_variables
from oko.cli.output import format_read_errors, format_table, print_reply
from oko.cli.parser import Args
from oko.core.text import format_cost, format_duration, truncate_to_line
from oko.io.system.home import Home
lazy from oko.core.times import parse_time
lazy from oko.io.hosts.summaries import read_host_names
lazy from oko.io.usage.report import read_usage

_TOKEN_HEADINGS = {
    "input": "input",
    "output": "output",
    "cacheRead": "cache read",
    "cacheWrite": "cache write",
}
_MAX_NAME_CHARACTERS = 40


@runs("usage")
def report_usage(args: Args) -> None:
    by, time_zone, reply = args.by or "day", os.environ.get("TZ"), None
    home = Home.from_environment()
    # Starting the actors takes several times as long as the report, but only they reach the hosts.
    if not is_service_running(args) and (args.local or not read_host_names(home)):
        reply = read_usage(home, os.environ, by, args.since, time_zone)
    reply = reply or call_operation(args, env=get_root_variables(), timeZone=time_zone)
    print_reply(args, reply, lambda _: _format_report(reply, by))


def _format_report(reply: Any, key_heading: str) -> Iterator[str]:
    rows = [_build_cells(_format_label(row), row, row["unpriced"]) for row in reply["rows"]]
    if rows:
        rows.append(_build_cells("total", reply["total"], reply["unpriced"]))
    number_headings = (*_TOKEN_HEADINGS.values(), "cost")
    yield from format_table((key_heading, *number_headings), rows, "no usage", right_aligned=number_headings)
    if rows:
        yield "Costs are estimates at list prices, in US dollars."
    if reply["unpriced"]:
        yield (
            f"No price for {', '.join(reply['unpriced'])}; set one under "
            '[models."NAME"] in ~/.oko/config.toml. Costs omit these models.'
        )
    if reply["limits"]:
        yield ""
        yield from format_table(
            ("limit", "used", "resets", "reported"), map(_format_limit, reply["limits"]), ""
        )
    yield from format_read_errors(reply["unread"])


def _format_label(row: Any) -> str:
    key = row["key"] or "no work item"
    key += f" on {row['host']}" if row.get("host") and "@" not in key else ""
    return f"{key} {truncate_to_line(row['name'] or '', _MAX_NAME_CHARACTERS)}"


def _build_cells(label: str, usage: Any, unpriced_models: list[str]) -> tuple[str | None, ...]:
    token_cells = (f"{usage['tokens'][key]:,}" for key in _TOKEN_HEADINGS)
    return label, *token_cells, format_cost(usage["cost"], has_unpriced=bool(unpriced_models))


def _format_limit(limit: Any) -> tuple[str | None, ...]:
    now, reset_cell = time.time(), None
    if limit["resetsAt"]:
        resets_at = parse_time(limit["resetsAt"])
        local_time = time.strftime("%a %H:%M", time.localtime(resets_at))
        reset_cell = f"{local_time}, in {format_duration(max(resets_at - now, 0))}"
    age_text = format_duration(max(now - parse_time(limit["reportedAt"]), 0))
    return (
        f"{limit['harness']} {limit['window']}" + (f" on {limit['host']}" if limit.get("host") else ""),
        f"{limit['usedPercent']:g}%",
        reset_cell,
        f"{age_text} ago",
    )
