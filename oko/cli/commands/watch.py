"""Follow the ranking live."""

import json
import sys
import time
from contextlib import closing, suppress
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import declare_local_command
from oko.cli.dispatch import call_method, connect_to_service
from oko.cli.output import print_lines
from oko.cli.parser import Args
from oko.cli.ranking import format_ranking
from oko.core.errors import Refusal
from oko.io.rpc.connection import RECONNECT_INTERVAL_SECONDS, NoService, OutcomeUnknown
lazy from oko.cli.live_ranking import draw_rankings

_REDRAW_INTERVAL_SECONDS = 1.0  # the durations in the evidence grow
_STALE_NOTICE = "stale: the service is not running, and `oko up` starts it; reconnecting"


@declare_local_command("watch", example="oko watch")
def watch_ranking(args: Args) -> None:
    """Show who needs attention, live, until Ctrl-C.

    In a pipe it prints the ranking whenever it changes; with --json, on one line.
    While no service runs it says that it is stale, in a pipe on stderr, and then reconnects.
    """
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not args.json:
            draw_rankings(_stream_rankings(args, _REDRAW_INTERVAL_SECONDS), _STALE_NOTICE)
            return
        previous_key = None
        for ranking in _stream_rankings(args, 3600.0):
            if ranking is None:
                previous_key = None
                print(_STALE_NOTICE, file=sys.stderr)
            elif (comparison_key := _build_comparison_key(ranking)) != previous_key:
                previous_key = comparison_key
                print(json.dumps(ranking)) if args.json else print_lines([*format_ranking(ranking), ""])
                sys.stdout.flush()


def _stream_rankings(args: Args, timeout_seconds: float) -> Iterator[Any]:
    """Yields None once for each time that the service is lost."""
    yield (ranking := call_method(args, "sessions.watch"))
    while True:
        try:
            # Unlike `call_method`, it never restarts a service that was stopped.
            with closing(connect_to_service(args)) as connection:
                while True:
                    params = {"shown": ranking["at"], "seconds": timeout_seconds} if ranking else {}
                    yield (ranking := connection.call("sessions.watch", params))
        except NoService, OutcomeUnknown:
            if ranking is not None:
                yield (ranking := None)
            time.sleep(RECONNECT_INTERVAL_SECONDS)
        except Refusal as refusal:
            raise Refusal(f"oko watch has stopped: {refusal}") from refusal


def _build_comparison_key(ranking: Any) -> object:
    signs = [
        (agent["session"] or agent["terminal"], sign["sign"], sign["occasion"], sign["snoozedUntil"])
        for agent in ranking["agents"]
        for sign in agent["signs"]
    ]
    return signs, ranking["unread"], ranking["activityUnread"]
