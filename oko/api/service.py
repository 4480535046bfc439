"""The service itself."""

from attrs import frozen

from oko.api.command_line import build_local_flag
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires
from oko.core.inbox.push import PushStatus


@frozen
class ActorStatus:
    name: str
    mailbox: int
    dropped: int
    restarts: int
    last_crash: str | None


@frozen
class ProcessReference:
    pid: int | None


@frozen
class PublicEndpointStatus:
    url: str | None  # None while `problem` prevents it
    port: int | None  # on loopback, to which the proxy forwards
    problem: str | None


@frozen(kw_only=True)
class ServiceStatus:
    version: str
    service: ProcessReference
    keeper: ProcessReference
    socket: str
    dashboard: str | None  # this and `feed` contain the token, so a session or a device gets None
    feed: str | None
    shared_database: bool
    terminals: int
    actors: list[ActorStatus]
    push: PushStatus | None = None  # None without `notifyUrls`, and for a session
    public: PublicEndpointStatus | None = None  # None without `publicUrl`, and for a session


@frozen
class DashboardLinks:
    dashboard: str
    once: str  # opens the dashboard once, within two minutes, and does not contain the token
    port: int


@frozen
class StopServiceResponse:
    pid: int | None  # None if there was no service
    terminals: int  # how many keep running


@frozen
class EndAgentsResponse:
    ended: list[str]


class Service[T](Namespace[T]):
    status = Operation("service.status", NoParameters, ServiceStatus, Access.ANY_SESSION, is_read_only=True)
    status.add_command(
        "Show whether the service runs, with its processes, its actors and the dashboard's and feed's URLs.",
        build_local_flag("--line", "only the inbox's counts, for a status bar; nothing if it is empty"),
        words="status",
        example="--json",
    )

    dashboard = Operation(
        "service.dashboard",
        NoParameters,
        DashboardLinks,
        Access.NO_SESSION,
        Requires.SERVICE,
        is_local_only=True,
    )
    dashboard.add_command(
        "Open the dashboard in your browser, starting the service if necessary.",
        build_local_flag("--no-open", "print a single-use link, and open no browser"),
        build_local_flag("--pair", "print a single-use QR code that signs a phone in at publicUrl"),
        build_local_flag("--read-only", "with --pair: that device can look, and cannot act"),
        words="dashboard",
    )

    stop = Operation("service.stop", NoParameters, StopServiceResponse, Access.NO_SESSION)

    may_stop = Operation("service.may_stop", NoParameters, NoParameters, Access.NO_SESSION)

    end_agents = Operation(
        "service.end_agents", NoParameters, EndAgentsResponse, Access.NO_SESSION, Requires.TERMINALS
    )
