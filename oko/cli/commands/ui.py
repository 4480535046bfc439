"""Open the terminal UI: the inbox, every agent, and answers in one key."""

import os
from contextlib import closing

from oko.cli.command_registry import declare_local_command
from oko.cli.dispatch import connect_to_service, start_service_with_notice, try_connect_service
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Forbidden, UsageError
from oko.io.rpc.connection import Connection
from oko.io.system.home import Home
lazy from oko.cli.commands.sessions.launching import get_inherited_settings
lazy from oko.tui.main import run_ui


@declare_local_command("ui", example="oko ui")
def open_ui(args: Args) -> int:
    """Open the terminal UI, as a bare `oko` does. It starts the service, and `?` lists its keys."""
    if args.json or not (os.isatty(0) and os.isatty(1)):
        raise UsageError(
            "oko ui requires a terminal on stdin and stdout, and has no JSON; `oko inbox` prints the inbox"
        )
    # A refusal must be printed before the UI takes the terminal.
    _fetch_feed_url(try_connect_service(args) or start_service_with_notice(Home.from_environment()))
    launch_settings = get_inherited_settings() | {"cwd": get_working_directory()}
    return run_ui(lambda: _fetch_feed_url(connect_to_service(args)), launch_settings, args.socket)


def _fetch_feed_url(connection: Connection) -> str:
    with closing(connection):
        if url := connection.call("service.status", {})["feed"]:
            return str(url)
    raise Forbidden("oko ui needs the feed, which only the operator may read; `oko status` shows its URL")
