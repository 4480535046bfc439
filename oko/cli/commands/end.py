"""End agents."""

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.terminals import format_ended_agent
from oko.cli.dispatch import call_operation
from oko.cli.output import print_json, print_lines
from oko.cli.parser import Args
from oko.cli.targets import call_for_each, resolve_names
from oko.core.errors import Refusal


@runs("end")
def end_agents(args: Args) -> None:
    names = resolve_names(args, args.names)
    results = call_for_each(args, names, lambda name: call_operation(args, id=name))
    if len(names) == 1 and isinstance(results[0], Refusal):
        raise results[0]
    ended_agents = [result for result in results if not isinstance(result, Refusal)]
    failures = [
        {"name": name, "cause": str(result)}
        for name, result in zip(names, results, strict=True)
        if isinstance(result, Refusal)
    ]
    if args.json:  # for one name, a superset of the reply of `sessions end`
        print_json((results[0] if len(names) == 1 else {}) | {"ended": ended_agents, "failed": failures})
    else:
        print_lines(line for reply in ended_agents for line in format_ended_agent(reply, reply["name"]))
    if failures:
        raise Refusal("\n".join(f"{row['name']} was not ended: {row['cause']}" for row in failures))
