"""Ledger access for commands."""

import os
lazy from collections.abc import Callable
lazy from typing import Any

from oko.cli.dispatch import call_method, is_service_running
from oko.cli.parser import Args
from oko.io.system.home import Home
lazy from oko.cli.upload_notice import get_database_url, print_upload_notice
lazy from oko.cli.working_directory import get_working_directory


def get_root_variables() -> dict[str, str]:
    """Returns the variables that may relocate transcript roots; the service may have started without them."""
    return {
        name: os.path.abspath(value) if os.path.isdir(value) and not name.endswith("_PROFILE") else value
        for name, value in os.environ.items()
        if name.endswith(("_DIR", "_HOME", "_PROFILE", "OPENCODE_DB")) or os.path.isdir(value)
    }


def describe_scope(rule: Any) -> str:
    if rule["scope"] == "global":
        return "global"
    return f"repository {rule['repository']['remote'] or rule['repository']['path']}"


def call_ledger(args: Args, method: str, /, **params: Any) -> Any:
    print_upload_notice()
    return call_method(args, method, database=get_database_url(), **params)


def call_ledger_operation(args: Args) -> Any:
    """Like `call_operation`, with this process's ledger and transcript roots."""
    return call_ledger(args, args.method, **resolve_directory_flags(args), env=get_root_variables())


def resolve_directory_flags(args: Args) -> dict[str, Any]:
    """Returns the request parameters, with the working directory as the value of each directory flag."""
    return args.params | {key: get_working_directory() for key in args.params.keys() & {"here", "applicable"}}


def call_or_read_ledger(
    args: Args, method: str, read_from_home: Callable[[Home], Any], /, **params: Any
) -> Any:
    """With no service, `read_from_home` returns the same reply, faster than starting the actors."""
    if is_service_running(args):
        return call_ledger(args, method, **params)
    print_upload_notice()
    return read_from_home(Home.from_environment())
