"""Start and end the agents that a project file declares."""

lazy from collections.abc import Iterable, Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.launching import format_start_reply, get_inherited_settings
from oko.cli.commands.sessions.terminals import format_ended_agent
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.work_requests import call_with_context, prompt_for_trust
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal


@runs("team up")
def start_team(args: Args) -> None:
    if args.file is None:
        prompt_for_trust(args, None)
    reply = call_with_context(args, **get_inherited_settings(), cwd=get_working_directory())
    print_reply(args, reply, _format_started_team)
    _require_no_failures(reply["failed"])


def _format_started_team(reply: Any) -> Iterator[str]:
    yield from (*format_start_reply(agent) for agent in reply["started"])
    yield from (f"{name} is already running" for name in reply["running"])


@runs("team down")
def end_team(args: Args) -> None:
    reply = call_with_context(args, cwd=get_working_directory())
    print_reply(args, reply, _format_ended_team)
    _require_no_failures(reply["failed"])


def _format_ended_team(reply: Any) -> Iterator[str]:
    yield from (*format_ended_agent(agent, agent["name"]) for agent in reply["ended"])
    if not (reply["ended"] or reply["failed"]):
        yield "no agent of the team is running"


def _require_no_failures(failures: Iterable[Any]) -> None:
    if lines := [f"{failure['name']}: {failure['cause']}" for failure in failures]:
        raise Refusal("\n".join(lines))
