"""Show the service, the keeper, the URLs and the actors."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko import __version__
from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
lazy from oko.cli.status_line import print_status_line
lazy from oko.io.rpc.versions import format_version_mismatch


@runs("status")
def show_status(args: Args) -> None:
    if args.line:
        print_status_line(args)
    else:
        print_reply(args, call_operation(args), format_status)


def format_status(status: Any) -> Iterator[str]:
    yield f"service    pid {status['service']['pid']}, Oko {status['version']}"
    if status["version"] != __version__:
        yield f"           {format_version_mismatch(service=status['version'], caller=__version__)}"
    yield f"keeper     pid {status['keeper']['pid']}, terminals: {status['terminals']}"
    if status["feed"]:
        # Without the token, which would stay in the scrollback.
        yield f"dashboard  {status['dashboard'].partition('?')[0]}  (`oko dashboard` signs in)"
        yield f"feed       {status['feed'].partition('?')[0]}  (`oko status --json` has its token)"
    if public := status.get("public"):
        route = f"{public['url']}, whose proxy must forward to 127.0.0.1:{public['port']}"
        yield f"publicUrl  {public['problem'] or route}"
    if push := status.get("push"):  # an older service has no such key
        failures = [f"{failure['url']} failed: {failure['cause']}" for failure in push["failures"]]
        yield f"push       URLs: {push['urls'] or 'unknown'}"
        yield from (f"           {problem}" for problem in (*push["problems"], *failures))
    yield f"actors     {len(status['actors'])}"
    for actor in status["actors"]:
        if actor["restarts"]:
            yield (
                f"           {actor['name']}: restarts: {actor['restarts']}, last after {actor['lastCrash']}"
            )
