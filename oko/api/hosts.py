"""The other machines whose agents this one reaches over SSH."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.host_link import HostLinkOperations
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires


@frozen(kw_only=True)
class AddHostRequest:
    name: str
    destination: str | None = None  # defaults to `name`
    command: str | None = None


@frozen
class HostNameRequest:
    name: str


@frozen(kw_only=True)
class HostView:
    name: str
    destination: str
    command: str | None
    connected: bool
    cause: str | None  # why it is not connected
    version: str | None  # of its service, while it is connected
    agents: int  # its live agents


@frozen
class ListHostsResponse:
    hosts: list[HostView]


_NAME_ARGUMENT = Argument("name", "the host's name, as in AGENT@NAME", metavar="NAME")


class Hosts[T](HostLinkOperations[T], Namespace[T]):
    add = Operation("hosts.add", AddHostRequest, HostView, Access.NO_SESSION, Requires.SERVICE)
    add.add_command(
        "Log in to a machine with ssh, check its Oko, and list its agents with yours.",
        _NAME_ARGUMENT,
        Argument("destination", "whatever your ssh takes; by default NAME", metavar="DESTINATION"),
        Argument("--command", "the path of oko there, if it is not on the PATH", metavar="CMD"),
        example="dev me@dev.example",
    )

    list = Operation("hosts.list", NoParameters, ListHostsResponse, Access.NO_SESSION, is_read_only=True)
    list.add_command("List the hosts, and why any is not connected.")

    connect = Operation("hosts.connect", HostNameRequest, HostView, Access.NO_SESSION, Requires.SERVICE)
    connect.add_command(
        "Connect to a host now, with any prompt that its login needs.", _NAME_ARGUMENT, example="dev"
    )

    remove = Operation("hosts.remove", HostNameRequest, HostView, Access.NO_SESSION, Requires.SERVICE)
    remove.add_command(
        "Disconnect from a host, and forget it. Its agents keep running.", _NAME_ARGUMENT, example="dev"
    )
