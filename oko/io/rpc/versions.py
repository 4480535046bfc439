"""An upgrade leaves the old service running, so a caller may be of another version."""

from contextlib import closing, suppress

from oko import __version__
from oko.core.errors import Refusal
from oko.io.rpc.connection import Connection
from oko.io.system.home import Home


def format_version_mismatch(*, service: object, caller: object) -> str:
    return (
        f"The service is Oko {service!s:.40} and this is Oko {caller!s:.40}; `oko down` and `oko up` switch "
        "the service to the installed version, and spare the agents"
    )


def get_mismatched_version(socket: str | None) -> str | None:
    """The version of the service at `socket`, if it responds and its version differs from this one."""
    with (
        suppress(Refusal, OSError, LookupError, TypeError),
        closing(Connection(socket or Home.from_environment().socket_path)) as connection,
    ):
        if (version := connection.call("service.status", {})["version"]) != __version__:
            return str(version)
    return None


def diagnose_reply_error(socket: str | None) -> str | None:
    """The message for an unreadable reply, if the service at `socket` is of another version."""
    if (version := get_mismatched_version(socket)) is None:
        return None
    return (
        "the service's reply cannot be read, and the request may have been carried out. "
        f"{format_version_mismatch(service=version, caller=__version__)}"
    )
