"""Start the service."""

from oko.cli.command_registry import declare_local_command
from oko.cli.commands.status import format_status
from oko.cli.dispatch import start_service_with_notice, try_connect_service
from oko.cli.output import print_reply
from oko.cli.parser import Args, build_argument, build_flag
from oko.core.errors import Refusal, UsageError
from oko.io.system.home import Home
lazy from oko.cli.upload_notice import print_upload_notice
lazy from oko.service.main import run_service


@declare_local_command(
    "up",
    build_flag("--foreground", "serve in this process, until it is interrupted"),
    build_argument(
        "--port",
        "the port of the dashboard and the feed, on loopback; by default the one that the keeper holds",
        type="int",
    ),
    example="oko up",
)
def ensure_service_running(args: Args) -> None:
    """Start the service, unless one is running."""
    if args.port is not None and not 0 <= args.port < 1 << 16:
        raise UsageError(f"oko up --port takes a number from 0 to 65535; got {args.port}")
    if args.foreground:
        print_upload_notice()
        run_service(
            Home.from_environment(), args.port, lambda: print("Oko is serving; Ctrl+C stops it.", flush=True)
        )
    connection = try_connect_service(args)
    was_started = connection is None
    connection = connection or start_service_with_notice(Home.from_environment(), args.port)
    reply = connection.call("service.status", {})
    if args.port and reply["feed"] and f":{args.port}/" not in reply["feed"]:
        raise Refusal(
            f"the service already runs on another port; run `oko down`, then `oko up --port {args.port}`"
        )
    status_line = "Oko is up." if was_started else "Oko is already up."
    print_reply(args, reply | {"started": was_started}, lambda status: (status_line, *format_status(status)))
