"""Send a message to agents."""

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.sending import format_send_report, read_message_text, require_no_failures
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import resolve_names


@runs("send")
def send_to_agents(args: Args) -> None:
    names = resolve_names(args, [] if args.names is None else [args.names])
    report = call_operation(args, ids=names, text=read_message_text(args))
    print_reply(args, report, format_send_report)
    require_no_failures(report)
