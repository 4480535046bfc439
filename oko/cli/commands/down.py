"""Stop the service. The agents keep running."""

import time
from contextlib import closing, suppress
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import declare_local_command
from oko.cli.dispatch import call_method, connect_to_service
from oko.cli.output import print_reply
from oko.cli.parser import Args, build_flag
from oko.core.errors import Refusal
from oko.io.rpc.connection import NoService, OutcomeUnknown
from oko.io.system.files import is_locked
from oko.io.system.home import Home
lazy from oko.io.keeper.port_lease import release_held_ports
lazy from oko.io.system.daemon import start_daemon

_EXIT_TIMEOUT_SECONDS = 15.0


@declare_local_command(
    "down", build_flag("--all", "end the agents too, and sign every dashboard out"), example="oko down"
)
def shut_down_service(args: Args) -> None:
    """Stop the service. The agents keep running."""
    ended_agents = call_method(args, "service.end_agents")["ended"] if args.all else []
    reply = stop_service(args)
    if args.all and not args.socket:
        release_held_ports(Home.from_environment())

    def format_lines(_: object) -> Iterator[str]:
        if ended_agents:
            yield f"Ended {', '.join(ended_agents)}."
        yield "Oko is down." if reply["pid"] else "No service was running."
        if reply["terminals"]:
            yield (
                f"Agents still running: {reply['terminals']}. `oko up` takes them back; "
                "`oko down --all` ends them."
            )

    report = {"stopped": reply["pid"] is not None, "running": reply["terminals"], "ended": ended_agents}
    print_reply(args, report, format_lines)


def stop_service(args: Args) -> Any:
    _wait_for_locks(args, "service.lock")
    replace_dead_keeper(args)
    reply = call_method(args, "service.stop")
    if reply["pid"]:
        # The service holds its lock until it exits, and a keeper with no agents releases its own then.
        _wait_for_locks(
            args, "service.lock", *([] if reply["terminals"] else ["keeper.lock"]), stopped_pid=reply["pid"]
        )
    return reply


def replace_dead_keeper(args: Args) -> None:
    """A service whose installation has moved cannot start a keeper, and this command can.

    An older service would stop without one and end its agents, so this also waits until it has one.
    """
    if args.socket or is_locked((home := Home.from_environment()).get_path("keeper.lock")):
        return
    with suppress(NoService), closing(connect_to_service(args)) as connection:
        if not connection.call("service.status", {})["terminals"]:
            return
        connection.call("service.may_stop", {})
        reason = f"none was attached within {_EXIT_TIMEOUT_SECONDS:g} s"
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while not connection.call("service.status", {})["keeper"]["pid"]:
            if time.monotonic() > deadline:
                raise Refusal(
                    f"the service was not stopped, because that would end its agents: their keeper has died, "
                    f"and no other has started ({reason}). `oko down --all` ends the agents too"
                )
            try:
                if not is_locked(home.get_path("keeper.lock")):
                    start_daemon("oko.io.keeper", home, "keeper.log")
            except Refusal as refusal:
                reason = str(refusal)
            time.sleep(0.05)


def _wait_for_locks(args: Args, *lock_names: str, stopped_pid: int | None = None) -> None:
    """Waits until `lock_names` are released or a service other than `stopped_pid` responds."""
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while not args.socket and (
        held_locks := [path for path in map(Home.from_environment().get_path, lock_names) if is_locked(path)]
    ):
        with suppress(NoService, OutcomeUnknown), closing(connect_to_service(args)) as connection:
            if not stopped_pid or connection.call("service.status", {})["service"]["pid"] != stopped_pid:
                return
        if time.monotonic() > deadline:
            raise Refusal(f"{held_locks[0]} is still held, by a process that neither responds nor exits")
        time.sleep(0.005)
