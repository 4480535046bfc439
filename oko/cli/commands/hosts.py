"""Add, list, connect and remove hosts; and the commands that another machine runs here through ssh."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import declare_local_command, renders, runs
from oko.cli.dispatch import call_operation, try_connect_service
from oko.cli.output import format_table, print_reply
from oko.cli.parser import Args
from oko.core.errors import Refusal
from oko.core.text import format_count
from oko.io.rpc.connection import start_service
from oko.io.system.home import Home
lazy from oko.cli import remote
lazy from oko.core.hosts.addresses import normalize_host_name, validate_login
lazy from oko.io.hosts.login_environment import read_login_environment
lazy from oko.io.hosts.relay import relay_stdio
lazy from oko.io.hosts.ssh import SshTarget
lazy from oko.io.system.own_program import build_module_command


@runs("hosts add")
def add_host(args: Args) -> None:
    name = normalize_host_name(args.name)
    destination = args.name if args.destination is None else args.destination
    validate_login(destination, args.command)
    if all(host["name"] != name for host in remote.list_hosts(args)):  # otherwise the service refuses
        remote.log_in(SshTarget(Home.from_environment(), name, destination, args.command))
    print_reply(args, call_operation(args), _format_host)


@runs("hosts connect")
def connect_host(args: Args) -> None:
    remote.log_in(remote.build_target(remote.find_host(args, args.name)))
    print_reply(args, call_operation(args), _format_host)


def _format_host(host: Any) -> Iterator[str]:
    if host["connected"]:
        agent_count = format_count(host["agents"], "live agent")
        yield f"{host['name']} is connected: Oko {host['version']}, with {agent_count}"
    else:
        yield f"{host['name']} is not connected: {host['cause']}"


@renders("hosts list")
def format_hosts(reply: Any) -> Iterator[str]:
    rows = (
        (
            host["name"],
            host["destination"],
            "connected" if host["connected"] else "quiet",
            host["version"],
            host["agents"],
        )
        for host in reply["hosts"]
    )
    headings = ("host", "destination", "state", "oko", "agents")
    yield from format_table(headings, rows, "no hosts; `oko hosts add NAME` adds one")
    yield from (f"{host['name']}: {host['cause']}" for host in reply["hosts"] if host["cause"])


@renders("hosts remove")
def format_removed_host(host: Any) -> Iterator[str]:
    yield f"{host['name']} is removed; its agents keep running"


@declare_local_command("hosts relay", example="oko hosts relay")
def relay_to_service(args: Args) -> None:
    """Connect stdio to this machine's service, starting it if necessary. Another machine's Oko runs this."""
    if not (connection := try_connect_service(args)):
        os.environ.update(read_login_environment(os.environ))
        connection = start_service(Home.from_environment())
    relay_stdio(connection.socket.fileno())


@declare_local_command("hosts run", example="oko hosts run -- ls", passthrough_metavar="ARGS")
def run_with_login_environment(args: Args) -> None:
    """Run an oko command with a login shell's environment. Another machine's `oko --host` runs this."""
    argv = [*build_module_command("oko"), *args.passthrough]
    try:
        os.execve(argv[0], argv, read_login_environment(os.environ))
    except OSError as error:
        raise Refusal(f"{argv[0]} cannot be run: {error}") from error
