"""Continue an agent's session in a new process."""

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.launching import format_start_reply, get_inherited_settings
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import resolve_name


@runs("restart")
def restart_agent(args: Args) -> None:
    reply = call_operation(args, id=resolve_name(args, args.name), **get_inherited_settings())
    print_reply(args, reply, format_start_reply)
