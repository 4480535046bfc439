"""`oko sessions agents --fleet` and `oko sessions attention --fleet`."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.ledger import call_or_read_ledger
from oko.cli.output import filter_ended_agents, format_read_errors, format_table, print_reply
from oko.cli.parser import Args
from oko.core.text import format_duration, truncate_to_line
lazy from oko.cli.ranking import format_ranked_agents
lazy from oko.io.ledger.database import get_ledger
lazy from oko.io.ledger.fleet import list_fleet_agents, read_fleet_ranking


def print_fleet_agents(args: Args) -> None:
    filters = {key: getattr(args, key) for key in ("hours", "harness", "role", "state")}
    filters["cwd"] = os.path.abspath(os.path.expanduser(args.cwd)) if args.cwd else None
    reply = call_or_read_ledger(
        args, "fleet.agents", lambda home: list_fleet_agents(get_ledger(home), **filters), **filters
    )
    print_reply(args, reply, lambda _: _format_agents(reply, bool(args.all or args.state or args.hours)))


def print_fleet_attention(args: Args) -> None:
    reply = call_or_read_ledger(args, "fleet.attention", lambda home: read_fleet_ranking(get_ledger(home)))
    print_reply(args, reply, _format_ranking)


def _format_agents(reply: Any, include_ended: bool) -> Iterator[str]:
    agents, notice = filter_ended_agents(reply["sessions"], include_ended=include_ended)
    rows = (
        (
            _format_machine_name(agent),
            agent["name"] or agent["session"],
            *(agent[key] for key in ("harness", "state", "role", "model")),
            format_duration(agent["silentSeconds"]),
            agent["cwd"],
            truncate_to_line(agent["title"] or "", 50),
        )
        for agent in agents
    )
    headings = ("machine", "agent", "harness", "state", "role", "model", "silent", "directory", "title")
    yield from format_table(headings, rows, "no agents")
    yield from notice
    yield from _format_machines(reply)


def _format_ranking(reply: Any) -> Iterator[str]:
    yield (
        f"Needing attention: {len(reply['agents'])} of {reply['examined']} agents. "
        "Run an action on its agent's machine."
    )
    yield from format_ranked_agents(
        agent | {"name": f"{_format_machine_name(agent)}: {agent.get('name') or ''}".strip()}
        for agent in reply["agents"]
    )
    yield from _format_machines(reply)


def _format_machine_name(agent: Any) -> str:
    return f"{agent['machine']} (quiet)" if agent["quiet"] else str(agent["machine"])


def _format_machines(reply: Any) -> Iterator[str]:
    active_machines = [machine["machine"] for machine in reply["machines"] if not machine["quiet"]]
    yield f"\nmachines online: {', '.join(active_machines) or 'none; `oko up` publishes this one'}"
    for machine in reply["machines"]:
        if machine["quiet"]:
            yield (
                f"quiet: {machine['machine']}, for {format_duration(machine['silentSeconds'])}; its rows "
                f"are from {machine['heardAt']}"
            )
    yield from format_read_errors(reply["unread"])
