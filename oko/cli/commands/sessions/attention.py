"""`oko sessions attention` and `oko sessions policy run`."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_method, call_operation, connect_to_service
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.ranking import format_ranked_agents, format_ranking
from oko.io.agent_state.staleness import is_ranking_stale
from oko.io.rpc.connection import NoService
from oko.io.storage.ranking_file import get_ranking_path, load_ranking
from oko.io.system.home import Home
lazy from oko.cli.fleet import print_fleet_attention
lazy from oko.harness import load_harnesses
lazy from oko.io.system.files import is_locked


@runs("sessions attention")
def show_attention(args: Args) -> None:
    if args.fleet:
        print_fleet_attention(args)
        return
    path_override = os.environ.get("OKO_ATTENTION")
    try:
        ranking = connect_to_service(args).call(
            "sessions.attention", {"file": os.path.abspath(path_override)} if path_override else {}
        )
        note_lines = []
    except NoService:
        if args.socket:
            raise
        path = get_ranking_path(home := Home.from_environment())
        if is_ranking_stale(home, path):
            ranking = call_method(args, "sessions.policy_run")
        elif _may_be_session(home):
            ranking = call_method(args, "sessions.attention")
        else:
            ranking = load_ranking(path)
        note_lines = [
            "\nThe service is down, so this is not updated: `oko sessions policy run` ranks once, and "
            "`oko up` on every change."
        ]
    print_reply(args, ranking, lambda reply: (*format_ranking(reply), *note_lines))


def _may_be_session(home: Home) -> bool:
    """A cheap precheck: identifying the caller, on which the actions depend, imports the actors."""
    return is_locked(home.get_path("keeper.lock")) or any(
        harness.traits.has_session_variables(os.environ) for harness in load_harnesses().values()
    )


@renders("sessions attention snooze")
def format_snoozed_agents(reply: Any) -> Iterator[str]:
    return format_ranked_agents(reply["agents"])


@runs("sessions policy run")
def run_policy(args: Args) -> None:
    print_reply(args, call_operation(args), format_ranking)
