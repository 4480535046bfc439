"""List the live agents, those that need you first."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.ledger import get_root_variables
from oko.cli.output import format_read_errors, format_table, print_reply
from oko.cli.parser import Args
from oko.core.text import format_agent_state, format_percent, format_record_cost, truncate_to_line
lazy from oko.cli.agent_table import shorten_ids

_MAX_WORK_CHARACTERS = 40


@runs("ls")
def list_live_agents(args: Args) -> None:
    print_reply(args, call_operation(args, env=get_root_variables()), _format_agents)


def _format_agents(reply: Any) -> Iterator[str]:
    agents = reply["sessions"]
    rows = (
        (
            agent["name"] or short_id,
            agent["harness"],
            format_agent_state(agent),
            agent["inbox"],
            format_percent(agent.get("contextPercent")),  # an older service omits both keys
            format_record_cost(agent),
            agent["branch"],
            truncate_to_line(
                f"{agent['work']} {agent['workTitle']}" if agent["work"] else agent["title"] or "",
                _MAX_WORK_CHARACTERS,
            ),
        )
        for agent, short_id in zip(agents, shorten_ids(agents), strict=True)
    )
    headings = ("agent", "harness", "state", "needs you", "context", "cost", "branch", "work")
    yield from format_table(headings, rows, "no live agents; `oko new` starts one", ("context", "cost"))
    yield from format_read_errors(reply["unread"])
