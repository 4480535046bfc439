"""Run a command in an agent's worktree."""

import os
import signal

from oko.cli.command_registry import runs
from oko.cli.output import print_json
from oko.cli.parser import Args
from oko.cli.work_requests import call_with_context
from oko.core.errors import Refusal, UsageError
from oko.io.system.environment import strip_repository_variables
lazy from oko.cli import remote
lazy from oko.core.shell import escape_leading_dash


@runs("exec")
def run_in_worktree(args: Args) -> int | None:
    if not (args.passthrough or args.json):
        raise UsageError("oko exec requires a command after `--`, as in `oko exec parser -- npm test`")
    name, host = remote.split_remote_target(args.name) if "@" in (args.name or "") else ("", None)
    if host:  # a host's directory and variables must never apply to a local process
        arguments = ["--", *args.passthrough] if args.passthrough else ["--json"]
        return remote.run_on_host(args, host, ["exec", escape_leading_dash(name), *arguments])
    checkout = call_with_context(args)
    if not args.passthrough:
        print_json(checkout)
        return None
    env = strip_repository_variables(os.environ) | checkout["variables"] | {"PWD": checkout["path"]}
    try:
        os.chdir(checkout["path"])
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
            signal.signal(signal_number, signal.SIG_DFL)
        os.execvpe(args.passthrough[0], args.passthrough, env)
    except (OSError, ValueError) as error:
        raise Refusal(f"{args.passthrough[0]} cannot be run in {checkout['path']}: {error}") from error
