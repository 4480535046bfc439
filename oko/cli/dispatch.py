"""Dispatches an API call to the running service, or else in-process or to a newly started service."""

lazy from collections.abc import Callable
lazy from typing import Any

from oko.cli.parser import Args
from oko.io.rpc.connection import Connection, NoService, start_service
from oko.io.system.home import Home
lazy from oko.cli.upload_notice import print_upload_notice
lazy from oko.service.in_process import call_in_process, needs_service


def call_operation(args: Args, /, **overrides: Any) -> Any:
    """Calls the command's own operation, with the parameters that its arguments set."""
    return call_method(args, args.method, **args.params | overrides)


def call_method(args: Args, method: str, /, **params: Any) -> Any:
    """Parameters that are None are omitted, so their defaults apply."""
    params = {name: value for name, value in params.items() if value is not None}
    if not isinstance(transport := open_transport(args, method, params), Connection):
        return transport(method, params)
    try:
        return transport.call(method, params)
    finally:
        transport.close()


def open_transport(
    args: Args, method: str, params: dict[str, Any]
) -> Connection | Callable[[str, dict[str, Any]], Any]:
    """Returns a service connection, or an in-process caller if no service runs and `method` needs none."""
    if connection := try_connect_service(args):
        return connection
    home = Home.from_environment()
    # The table's answer saves loading the actors, which takes as long as the service's start.
    if (method == args.method and args.requires_service) or needs_service(home, method, params):
        return start_service_with_notice(home)
    return lambda name, params: call_in_process(home, name, params)


def connect_to_service(args: Args) -> Connection:
    return Connection(args.socket or Home.from_environment().socket_path)


def try_connect_service(args: Args) -> Connection | None:
    """Returns None if no service is running. An explicit --socket must accept the connection."""
    try:
        return connect_to_service(args)
    except NoService:
        if args.socket:
            raise
        return None


def is_service_running(args: Args) -> bool:
    if connection := try_connect_service(args):
        connection.close()
    return connection is not None


def start_service_with_notice(home: Home, port: int | None = None) -> Connection:
    print_upload_notice()
    return start_service(home, port)
