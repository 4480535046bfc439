"""`oko sessions names`, which the shells' completion scripts run."""

from oko.cli.command_registry import declare_local_command
from oko.cli.output import print_reply
from oko.cli.parser import Args, build_argument, build_flag
from oko.io.hosts.summaries import read_remote_names
from oko.io.registers.names import read_agent_names, read_worktree_names
from oko.io.system.home import Home
lazy from oko.core.program_summary import COMMAND_HARNESS
lazy from oko.io.storage.config import load_config


@declare_local_command(
    "sessions names",
    build_argument(
        "prefix", "only the completions of this text, which may be a comma-separated list", nargs="?"
    ),
    build_flag("--all", "also the agents that ended most recently"),
    build_flag("--worktrees", "also the worktrees"),
    build_flag("--harnesses", "the names that --harness takes, instead"),
    example="oko sessions names par",
)
def print_agent_names(args: Args) -> None:
    """Print the running agents' names, one on each line. It needs no service, and starts none."""
    preceding_text, separator, prefix = (args.prefix or "").rpartition(",")
    home = Home.from_environment()
    if args.harnesses:
        known_names = [*load_config(home).resolve_harnesses(home), COMMAND_HARNESS]
    else:
        known_names = read_agent_names(home, include_ended=args.all)
    if args.worktrees:
        known_names = sorted({*known_names, *read_worktree_names(home)})
    remote_names = read_remote_names(home, include_ended=args.all, include_worktrees=args.worktrees)
    known_names += sorted(remote_names)
    names = [
        f"{preceding_text}{separator}{name}"
        for name in known_names
        if name.startswith(prefix) and name not in preceding_text.split(",")
    ]
    print_reply(args, {"names": names}, lambda _: names)
