"""Run a one-minute demo, on scripted agents in a temporary home."""

from oko.cli.command_registry import declare_local_command
from oko.cli.parser import Args, build_flag
lazy from oko.cli.demo_script import run_demo_script


@declare_local_command("demo", build_flag("--once", "run the script, clean up and exit"), example="oko demo")
def run_demo(args: Args) -> None:
    """Run a one-minute demo on scripted agents: the inbox, three tasks to a merge, and a supervised team.

    It requires no account, and modifies none of your files.
    """
    run_demo_script(run_once=args.once, as_json=args.json)
