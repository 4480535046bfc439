"""Attach to the first agent that needs you."""

from oko.cli.command_registry import declare_local_command
from oko.cli.dispatch import call_method
from oko.cli.inbox_cycle import list_inbox_terminals
from oko.cli.output import print_json
from oko.cli.parser import Args
lazy from oko.cli.attach_target import attach_to_target


@declare_local_command("next", example="oko next")
def attach_to_next_agent(args: Args) -> int:
    """Attach to the agent of the first inbox item. Ctrl+] goes on to the next, and Ctrl+\\ detaches.

    It skips an agent that has ended or runs outside Oko. With --json it prints the item, and does not attach.
    """
    candidates = list_inbox_terminals(lambda method: call_method(args, method))
    terminal_id, item = next(iter(candidates), ("", None))
    if args.json:
        print_json({"item": item})
    elif item:
        return attach_to_target(args, terminal_id)
    elif call_method(args, "inbox.list")["items"]:
        print("the agents that need you have ended or run outside Oko; `oko inbox` lists them")
    else:
        print("nobody needs you")
    return 0
