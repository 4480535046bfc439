"""Run a command, and show a sign when it is overdue."""

from oko.cli.command_registry import declare_local_command
from oko.cli.output import print_json
from oko.cli.parser import Args, build_argument
from oko.core.errors import UsageError
from oko.core.limits import MAX_DUE_SECONDS
from oko.io.system.home import Home
lazy from oko.io.system.timed_run import TimedRun


@declare_local_command(
    "wait",
    build_argument(
        "--due",
        "its expected duration, such as 10m; by default, based on its earlier runs",
        type="seconds",
        metavar="TIME",
    ),
    passthrough_metavar="COMMAND",
    extra_argument_message="oko wait takes its command after `--`, as in `oko wait -- {word}`",
    example="oko wait --due 10m -- make test",
)
def run_timed_command(args: Args) -> int:
    """Run a command as a wait, which shows as a sign once it is overdue.

    The command keeps its input, its output and its exit status, and is not stopped when overdue.
    """
    if not (args.passthrough and args.passthrough[0]):
        raise UsageError("oko wait requires a command after `--`, as in `oko wait -- make test`")
    if (args.due or 0) > MAX_DUE_SECONDS:
        raise UsageError("oko wait --due takes a duration of at most 366d")
    run = TimedRun(Home.from_environment(), args.passthrough, args.due)
    status = run.run()
    if args.json:
        seconds = round(run.elapsed_seconds, 3)
        print_json({"id": run.id, "status": status, "seconds": seconds, "dueSeconds": run.due_in_seconds})
    return status
