"""Attach this terminal to an agent's."""

from oko.cli.attach_target import attach_to_target
from oko.cli.command_registry import runs
from oko.cli.parser import Args
from oko.cli.targets import resolve_name


@runs("attach")
def attach_to_agent(args: Args) -> int:
    target = resolve_name(args, args.name)
    return attach_to_target(args, target, read_only=args.read_only, detach_key=args.detach_key)
