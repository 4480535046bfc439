"""Rename an agent."""

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import resolve_name


@runs("rename")
def rename_agent(args: Args) -> None:
    reply = call_operation(args, id=resolve_name(args, args.name))
    print_reply(args, reply, lambda _: [f"{reply['previousName']} is now {reply['name']}"])
